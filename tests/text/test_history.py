"""Splices in history, the log and records, and `unified_diff`."""

import gzip
import json
import random
import subprocess
import tracemalloc

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sergent as sg
from benchmarks.editing_trace import check_past, replayed
from sergent.review.diff import changes_diff
from sergent.scene.changes import brief_json
from sergent.scene.text.unified import unified_diff
from sergent.stores import SqlStore
from sergent_harness import RecordFile, read_runs, replay
from sergent_harness.cli import terminal
from tests.needs import shared_data
from tests.text.docs import LONG, Doc, Replace, opened, planning, put


def typing(text, count):
    chance = random.Random(0)
    for _ in range(count):
        for _ in range(chance.choice([1, 1, 3])):
            at = chance.randrange(len(text))
            text = (
                text[:at]
                + chance.choice(["x", "", "\n", "é", "\ud83d", "\ude00", "\0"])
                + text[at + chance.randrange(3) :]
            )
        yield text


def test_memory_keeps_splices_and_gives_whole_values():
    authority, texts = opened(LONG), [LONG, *typing(LONG, 100)]
    put(opened(LONG), f"a{LONG}z")  # imports are not to be counted
    tracemalloc.start()
    for text in texts[1:]:
        put(authority, (text + "!")[:-1])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2 * len(LONG) + 100 * 3000
    for revision in (0, 1, 50, 99):
        assert authority.read(revision=revision).scene.text == texts[revision]
    for commit in authority.history():
        was, now = texts[commit.revision - 1 : commit.revision + 1]
        assert commit.changes == [sg.Change(("text",), was, now)] * (was != now)


def test_the_log_keeps_splices_and_another_process_reads_them(database_url):
    texts = [LONG, *typing(LONG, 60)]
    with SqlStore(database_url) as store:
        authority = opened(LONG, name="doc", store=store)
        for text in texts[1:]:
            put(authority, text)
        sizes = "SELECT max(length(changes)) FROM sergent_commits"
        assert store._database.read(lambda c: c.exec_driver_sql(sizes).scalar()) < 300
    with SqlStore(database_url) as store:
        authority = opened("", name="doc", store=store)
        assert [authority.read(revision=n).scene.text for n in range(61)] == texts
        assert authority.history()[-1].changes[0].before == texts[-2]
        authority.undo(60)
        assert authority.read().scene.text == texts[-2]


def test_a_real_editing_trace_reads_back():
    packed = (shared_data("editing-trace") / "sveltecomponent.json.gz").read_bytes()
    trace = json.loads(gzip.decompress(packed))
    check_past(replayed(trace, history_limit=20_000), trace, every=2000)


def test_splices_follow_a_string_that_moves_within_a_list():
    authority = sg.SharedSceneAuthority({"pages": ["first", LONG]})
    with authority.edit() as draft:
        draft.scene["pages"] = ["new", "first", f"{LONG}!"]
    [commit] = authority.history()
    assert commit.changes[1] == sg.Change(("pages", 2), LONG, f"{LONG}!")
    before = authority.read(revision=0).scene
    assert before == {"pages": ["first", LONG]}
    assert jsonpatch.apply_patch(before, commit.changes.json_patch()) == authority.read().scene


def test_a_record_keeps_splices_and_replays(tmp_path):
    run = planning(Replace(old="Line 70 ", new="Row 70 "), view=lambda scene, context: "A text.")
    with RecordFile(tmp_path, capture="full") as file:
        sg.run_blocking(run, opened(LONG), "Go", observers=[file])
    [path] = tmp_path.iterdir()
    assert path.read_text().count("Line 4000 ") == 1  # the base, for a replay
    [recorded] = read_runs(path)
    [splice] = recorded.changes[0]["after"]["splices"]
    assert (splice["line"], splice["at"]) == (68, LONG.index("Line 67 "))
    assert not replay(run, recorded).differences

    class Shouting(Replace, call="replace"):
        """Replace a passage everywhere."""

        def apply(self, scene, context):
            scene.text = scene.text.replace(self.old, self.new.upper())

    other = replay(run.evolve(operations=[Shouting]), recorded, ignore_prompts=True)
    assert other.divergence.aspect == "changes" and "ROW 70" in str(other.divergence)


def changes_between(old, new):
    authority = opened(old)
    put(authority, new)
    return authority.history()[0].changes


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c\r\n", "\f\n", "-- d\n", "e"]), max_size=25)


@settings(max_examples=60)
@given(LINES.map("".join), LINES.map("".join))
def test_git_applies_a_unified_diff(tmp_path_factory, old, new):
    folder = tmp_path_factory.mktemp("diff")
    (folder / "text").write_bytes(old.encode())
    diff = changes_between(old, new).unified_diff()
    subprocess.run(
        ["git", "apply", "--allow-empty"],
        input=diff.encode(),
        cwd=folder,
        check=True,
        capture_output=True,
    )
    assert (folder / "text").read_bytes() == new.encode()


def test_the_splices_alone_give_the_same_unified_diff():
    old = LONG[:3000]
    for new in [*typing(old, 30), old[1:], old[:-1], f"{old}\n"]:
        changes = changes_between(old, new)
        assert unified_diff(brief_json(changes)) == changes.unified_diff()


def test_a_very_long_line_is_shown_only_around_its_change():
    old = "word " * 50_000
    changes = changes_between(old, f"{old[:100_000]}\x1b[2J{old[100_000:]}")
    shown, from_splices = changes_diff(changes), unified_diff(brief_json(changes))
    assert len(shown) < 200 and "word \\u001b[2Jword" in shown
    assert len(from_splices) < 1500 and "\n+…word" in from_splices


def test_the_command_shows_a_long_text_where_it_changes():
    shown = terminal.diff(changes_between(LONG, LONG.replace("Line 70 ", "Row 70 "))).plain
    assert "  -Line 70 of the text.\n  +Row 70 of the text.\n" in shown and len(shown) < 300


def test_data_that_looks_like_splices_is_shown_as_data():
    change = {"path": ["a"], "before": {"splices": [1]}, "after": {"splices": [2]}}
    assert "-    1\n+    2\n" in unified_diff([change])


def test_a_unified_diff_hides_no_other_change():
    authority = sg.SharedSceneAuthority(Doc(text="a\n"))
    with authority.edit() as draft:
        draft.scene.text, draft.scene.words = "b\n", 1
        draft.scene.pages.append("new\n")
    assert authority.history()[0].changes.unified_diff() == (
        "--- a/text\n+++ b/text\n@@ -1 +1 @@\n-a\n+b\n"
        "--- a/words\n+++ b/words\n@@ -1 +1 @@\n-0\n+1\n"
        "--- /dev/null\n+++ b/pages/0\n@@ -0,0 +1 @@\n+new\n"
    )


@pytest.mark.parametrize(("key", "header"), [("a b", "b/a b\t"), ("a\n+b", '"b/a\\012+b"')])
def test_no_key_adds_a_line_to_a_unified_diff(key, header):
    authority = sg.SharedSceneAuthority({})
    with authority.edit() as draft:
        draft.scene[key] = json.dumps(key)
    assert authority.history()[0].changes.unified_diff().split("\n")[1] == f"+++ {header}"
