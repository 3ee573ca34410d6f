import json

import pytest

from sergent_harness import InputError, find_run, read_lines, read_runs
from tests.harness.app import record
from tests.spec.schemas import valid_lines


@pytest.fixture
def path(tmp_path):
    return record(tmp_path, "c1 to a", "c1 to b\u2028")


def read(path, content):
    path.write_bytes(content)
    problems = []
    runs = list(read_runs(path, on_problem=problems.append))
    return [run.request for run in runs], [(each.kind, each.line) for each in problems]


def test_the_reference_implementations_file(reference):
    assert len(valid_lines(reference)) == len(list(read_lines(reference))) == 31
    runs = list(read_runs(reference))
    assert [run.error.kind if run.error else run.committed for run in runs] == [
        *(True, True, False, "no_target", "schema_validation_failed", "validation_error"),
        *("stale_patch", True, "merge_conflict", "cancelled"),
    ]
    assert runs[0].operations == [{"call": "move_card", "card": "c1", "to": "done"}]
    assert (runs[0].usage.input_tokens, runs[0].usage.cost, runs[0].changes) == (11, None, None)


def test_a_file_that_an_editor_has_saved(path):
    saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n").rstrip()
    assert read(path, saved.replace(b"b\\u2028", "b\u2028".encode())) == (
        ["c1 to a", "c1 to b\u2028"],
        [],
    )


@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"])
def test_a_torn_last_line(path, end):
    whole = path.read_bytes()
    assert read(path, whole[:-50] + end) == (
        ["c1 to a", None],
        [("torn_line", 6), ("unfinished_run", 4)],
    )
    assert read(path, whole[:5] + end) == ([], [("torn_line", 1)])


@pytest.mark.parametrize("damage", [b"{oops", b"[1]", b'"\xff"', b"\0" * 9, b"[" * 9999, b"NaN"])
def test_a_damaged_line_is_named_and_the_rest_is_kept(path, damage):
    lines = path.read_bytes().splitlines()
    requests, problems = read(path, b"\n".join([*lines[:3], damage, *lines[3:]]))
    assert (len(requests), problems) == (2, [("damaged_line", 4)])


def test_a_wrong_type_is_named_by_its_field(path):
    path.write_text(path.read_text().replace('"steps":[{"error"', '"steps":[7,{"error"', 1))
    with pytest.warns(UserWarning) as caught:
        list(read_runs(path))
    assert "line 3" in str(caught[0].message) and "run_record/steps/0" in str(caught[0].message)


def test_null_missing_and_unknown_fields_load_but_an_unknown_version_does_not(path):
    end = json.loads(path.read_text().splitlines()[2])
    old = end["payload"]["run_record"]
    old["timing"], old["steps"][2]["model_call"]["attempts"], old["mood"] = None, None, "fine"
    del old["cancellation"], old["scene"]
    assert read(path, json.dumps(end).encode()) == (["c1 to a"], [])
    with pytest.raises(InputError, match=r"line 1.*run_record\.v2.*Upgrade"):
        read(path, json.dumps(end | {"schema_version": "sergent.run_record.v2"}).encode())


def test_other_files_and_unclear_ids_are_refused(path):
    with pytest.raises(InputError, match="Give more of the ID"):
        find_run(path, "run_")
    with pytest.raises(InputError, match="has no Run"):
        find_run(path, "zz")
    for content in (b"a,b\n" * 99, b'{\n "a": 1\n}', path.read_text().encode("utf-16")):
        with pytest.raises(InputError, match="is not a record file"):
            read(path, content)


def test_a_whole_last_line_with_more_after_it_is_damaged_not_torn(tmp_path, endings):
    path, problems = tmp_path / "edited.jsonl", []
    path.write_text(endings[0].read_text().rstrip() + ",\n")
    list(read_runs(path, on_problem=problems.append))
    assert [each.kind for each in problems] == ["damaged_line", "unfinished_run"]
