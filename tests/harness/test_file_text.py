"""The text of a Scene's file changes only where the Scene did."""

import json
import random
import re
from pathlib import Path
from typing import Any

import pytest

from sergent_harness import InputError
from sergent_harness.files import parse_json, read_json
from sergent_harness.scene_file import SceneFile
from tests.harness import app

RUN = "tests.harness.app:run"
NOTED = """[ // all
  // about a
  "a", // a

  // heading

  /* about b */ "b",
  "c" // c
  // the end
]"""


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("[1.10, 1e+5, 3]", lambda s: s.insert(2, 2), "[1.10, 1e+5, 2, 3]"),
        ("[3,1.10,2e0]", list.sort, "[1.10,2e0,3]"),
        ("[ 1, 2, ]", lambda s: s.append(3), "[ 1, 2, 3, ]"),
        ("[\r\n\t1\r\n]", lambda s: s.append([2]), "[\r\n\t1,\r\n\t[\r\n\t\t2\r\n\t]\r\n]"),
        ("[ 1\n, 2\n]", lambda s: s.insert(0, 0), "[ 0\n, 1\n, 2\n]"),
        ("[\n  1,\n  2,\n]", list.clear, "[]"),
        ("[\n  // none yet\n]", lambda s: s.append(1), "[\n  // none yet\n  1\n]"),
        ("[1 /* one */, 2 /* two */]", list.reverse, "[2 /* two */, 1 /* one */]"),
        ("[1, // one\n 2]", list.reverse, "[2,\n 1 // one\n]"),
        ('["\\u00e9"]', lambda s: s.append("ü"), '["\\u00e9", "\\u00fc"]'),
        ('["é", "\\/"]', lambda s: s.append("ü"), '["é", "\\/", "ü"]'),
        ('["// a", "/* b,]"]', list.reverse, '["/* b,]", "// a"]'),
        ('{"a":1}', lambda s: s.update(b={"c": [1, 2]}), '{"a":1,"b":{"c":[1,2]}}'),
        ('{"\\u0061" : 1}', lambda s: s.update(a=2, b=3), '{"\\u0061" : 2, "b" : 3}'),
        (
            '\ufeff// top\n{"a": 1} // end',
            lambda s: s.update(a=True),
            '\ufeff// top\n{"a": true} // end',
        ),
        (
            '[\n  { "a": [1, 2] }\n]',
            lambda s: s.append({"a": [3, 4]}),
            '[\n  { "a": [1, 2] },\n  { "a": [3, 4] }\n]',
        ),
        (
            '{\n  "a": 1.0, // one\n  "b": 2\n}',
            lambda s: s.update(a=s.pop("a")),
            '{\n  "b": 2,\n  "a": 1.0 // one\n}',
        ),
        (
            '{\n  "a": [\n    "x" // why\n  ],\n  "b": [\n    "y"\n  ]\n}',
            lambda s: s["b"].append(s["a"].pop()),
            '{\n  "a": [],\n  "b": [\n    "y",\n    "x" // why\n  ]\n}',
        ),
        (
            NOTED,
            lambda s: s.remove("a"),
            '[ // all\n  // heading\n\n  /* about b */ "b",\n  "c" // c\n  // the end\n]',
        ),
        (NOTED, lambda s: s.remove("b"), NOTED.replace('/* about b */ "b",\n  ', "")),
        (NOTED, lambda s: s.remove("c"), NOTED.replace(',\n  "c" // c', "")),
        (NOTED, lambda s: s.__setitem__(0, "z"), NOTED.replace('"a"', '"z"')),
        (NOTED, lambda s: s.append("d"), NOTED.replace('"c" // c', '"c", // c\n  "d"')),
    ],
)
def test_the_rest_of_the_text_stays(edit, before, change, after):
    assert edit(Any, before, change) == after


def test_a_sets_members_stay_where_they_are(edit):
    def change(scene):
        scene["s"] ^= {5, 4, 3}

    before = '{"s": [9, "01", 5, 9, 5, 2]}'
    assert edit(dict[str, set[int]], before, change) == '{"s": [9, "01", 9, 2, 3, 4]}'


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b'{"a": {"a": 1},\n /* "b": */ "b": 1, "\\u0061": 2}', "line 2, column 21: .*'a' twice"),
        (b'// NaN\n["NaN", NaN]', "line 2, column 9: .*NaN is not a finite"),
        (b"[1e999]", "line 1, column 2: .*not a finite"),
        (b'[\n"caf\xe9"]', "not UTF-8, at line 2, column 5"),
        (b"/* a\nb */ [1,,]", "line 2, column 10"),
        (b"[,]", "line 1, column 2"),
        (b"[1] /* open", "line 1, column 5"),
        (b"[1/**/2]", "line 1, column 7"),
        (b"// nothing", "Expecting value"),
        (b"[" * 100_000, "cannot be used"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_reported_with_its_place(content, told):
    with pytest.raises(InputError, match=f"scene.json.*{told}"):
        parse_json(content, "scene.json")


def test_every_command_reads_comments_and_a_new_case_keeps_them(sergent):
    scene, cases = Path("scene.json"), Path("cases.json")
    text = f"// mine\n{app.board().model_dump_json()[:-1]},}}"
    scene.write_text(text)
    done = sergent("run", RUN, "--scene", scene, "c1 to done", "-y", "--record", "log", "--json")
    run_id = json.loads(done.stdout)["run_id"]
    scene.write_text(text)
    assert "1 same" in sergent("replay", RUN, "log", "--scene", scene).stdout
    mine = '{"name": "mine", "request": "c1 to done", "scene_file": "scene.json"}, // keep me'
    cases.write_text(f'{{"format": "sergent.eval_cases.v1", "cases": [\n  {mine}\n]}}')
    sergent("case", "log", run_id, "--to", cases, "--scene", scene)
    assert mine in cases.read_text()
    assert [case["name"] for case in read_json(cases)["cases"]] == ["mine", run_id]
    assert "2 of 2 passed" in sergent("eval", RUN, cases).stdout


def value(rng, depth=3):
    kind = rng.choice("[[{{." if depth else ".")
    if kind == ".":
        return rng.choice([None, True, 0, 1, 2.5, "", "a", "é", '//"', "/*,]", rng.random()])
    items = [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == "[" else {f"k{rng.randrange(9)}": item for item in items}


def containers(data):
    if isinstance(data, dict | list):
        yield data
        for part in data.values() if isinstance(data, dict) else data:
            yield from containers(part)


def shake(rng, data, *, removing=True):
    for _ in range(rng.randrange(1, 5)):
        holder = rng.choice(list(containers(data)))
        entries = list(holder.items() if isinstance(holder, dict) else enumerate(holder))
        step = rng.choice(["add", "sort", "remove", "replace"] if removing else ["add", "sort"])
        if step == "sort":
            rng.shuffle(entries)
        if entries and step in ("remove", "replace"):
            entries.pop(rng.randrange(len(entries)))
        if step in ("add", "replace"):
            entries.insert(rng.randint(0, len(entries)), (f"n{rng.random()}", value(rng, 2)))
        holder.clear()
        holder.update(entries) if isinstance(holder, dict) else holder.extend(v for _, v in entries)


def untidy(rng, data):
    def gap():
        note = f"#{rng.randrange(10**9)}#"
        return rng.choice(["", "", " ", "\n  ", "\r\n", f"/*{note},*/", f" //{note}]\n", "\n\n"])

    if not isinstance(data, dict | list):
        return json.dumps(data, ensure_ascii=rng.random() < 0.5)
    keyed = isinstance(data, dict)
    items = [
        (f'{gap()}"{key}"{gap()}:' if keyed else "") + gap() + untidy(rng, part) + gap() + gap()
        for key, part in (data.items() if keyed else enumerate(data))
    ]
    inside = ",".join(items) + ("," if items and rng.random() < 0.3 else "") + gap()
    return f"{{{inside}}}" if keyed else f"[{inside}]"


def saved(path, text, change):
    path.write_bytes(text.encode())
    file = SceneFile(path, Any)
    change(file.scene)
    return file.scene, file.text_for(file.scene)


@pytest.mark.parametrize("removing", [True, False])
def test_any_change_to_any_layout_reads_back_and_keeps_comments(tmp_path, removing):
    for seed in range(300):
        rng = random.Random(seed)
        before = untidy(rng, [value(rng), value(rng)])
        scene, after = saved(
            tmp_path / "f", before, lambda s, r=rng: shake(r, s, removing=removing)
        )
        assert json.dumps(parse_json(after.encode(), "f")) == json.dumps(scene), seed
        old, new = (sorted(re.findall(r"#\d+#", text)) for text in (before, after))
        assert (len(set(new)) == len(new) and set(new) <= set(old)) if removing else new == old, (
            seed
        )


@pytest.mark.parametrize("style", [{"indent": 2}, {"indent": "\t"}, {}, {"separators": (",", ":")}])
def test_a_tidy_file_stays_tidy(tmp_path, style):
    for seed in range(150):
        rng = random.Random(seed)
        before = json.dumps({"a": value(rng), "b": value(rng)}, ensure_ascii=False, **style)
        scene, after = saved(tmp_path / "f", before, lambda s, r=rng: shake(r, s))
        assert after == json.dumps(scene, ensure_ascii=False, **style), seed


def test_a_removed_key_leaves_its_group_and_what_is_commented_out(edit):
    heading = '{\n  "a": 1,\n\n  /* Modules */\n  // "x": 1,\n'
    text = heading + '  // about b\n  "b": 2,\n  "c": 3,\n\n  "d": 4,\n  "e": 5\n}'
    found = edit(dict[str, int], text, lambda s: (s.pop("b"), s.pop("d"), s.update(f=6)))
    assert found == heading + '  "c": 3,\n\n  "e": 5,\n  "f": 6\n}'


def test_a_rebuilt_row_keeps_its_comment_beside_a_new_one(edit):
    def change(rows):
        rows[:] = [{"a": 5, "b": 5}, {**rows[0], "b": 3}]

    found = edit(list[dict[str, int]], '[\n  {"a": 1, "b": 2} // mine\n]', change)
    assert found == '[\n  {"a": 5, "b": 5},\n  {"a": 1, "b": 3} // mine\n]'


@pytest.mark.parametrize("comment", ["// 8080,", '// "b"', "/* true */", "// -1.5, // old"])
def test_an_item_that_is_commented_out_outlives_the_one_below(edit, comment):
    found = edit(list[int], f"[\n  80,\n  {comment}\n  443,\n  22\n]", lambda s: s.remove(443))
    assert found == f"[\n  80,\n  {comment}\n  22\n]"


def test_a_members_comment_does_not_pass_to_an_item_that_happens_to_be_equal(edit):
    text = '{\n "ports": [80],\n "retries": 3 // times\n}'
    found = edit(dict, text, lambda s: (s.pop("retries"), s["ports"].append(3)))
    assert found == '{\n "ports": [80, 3]\n}'
