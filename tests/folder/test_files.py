"""What a commit does to files, and what it leaves alone."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sergent as sg
from sergent.stores import Folder, FolderScene, SqlStore
from sergent.stores.folder import files, reader, tree
from sergent.stores.log import file_versions as versions
from tests.folder.disk import change, fill, mode_of, on_disk, opened
from tests.text.docs import LONG

BOM = b"\xef\xbb\xbf"


def test_a_commit_writes_creates_and_deletes_and_undo_takes_it_all_back(root):
    notes = opened(root, {"a.md": "one\n", "old/deep/b.md": BOM + b"b\r\n", "kept/c.md": "c"})
    (root / "empty").mkdir()
    (root / "old").chmod(0o700)
    (root / "old/deep/b.md").chmod(0o600)
    start = on_disk(root)
    made = {"a.md": "two\n", "old/deep/b.md": None, "new/deep/d.md": "d", "empty/e.md": ""}
    assert change(notes, made) == 1
    after = {"a.md": b"two\n", "kept/c.md": b"c", "new/deep/d.md": b"d", "empty/e.md": b""}
    assert on_disk(root) == after
    notes = opened(root)
    assert notes.undo(1) == 2 and on_disk(root) == start
    assert (mode_of(root / "old"), mode_of(root / "old/deep/b.md")) == (0o700, 0o600)
    assert notes.undo(2) == 3 and on_disk(root) == after
    diff = notes.history()[0].changes.unified_diff()
    assert "--- a/a.md\n+++ b/a.md\n@@ -1 +1 @@\n-one\n+two\n" in diff


@pytest.mark.parametrize(
    ("saved", "wanted"),
    [
        (BOM + b"a\r\nb\r\nc", BOM + b"a\r\nB\r\nnew\r\nc"),
        (b"a\nb\nc", b"a\nB\nnew\nc"),
        (b"a\nb\r\nc\r\n", b"a\nB\r\nnew\r\nc\r\n"),
        (b"a\r\nb\nc\r\n", b"a\r\nB\nnew\r\nc\r\n"),
        (b"a\r\r\nb\r\nc\r", b"a\r\r\nB\r\nnew\r\nc\r"),
    ],
)
def test_the_bom_line_ends_and_mode_stay(root, saved, wanted):
    notes = opened(root, {"f": saved})
    (root / "f").chmod(0o751)
    text = notes.read().scene.files["f"]
    assert text.startswith("a") and "b\nc" in text
    change(notes, {"f": text.replace("b", "B\nnew")})
    assert (root / "f").read_bytes() == wanted and mode_of(root / "f") == 0o751
    notes.undo(1)
    assert (root / "f").read_bytes() == saved


@settings(max_examples=300)
@given(st.text("ab\r\n\ufeff", max_size=20), st.integers(0, 20))
def test_an_insertion_changes_no_other_byte(saved, at):
    file = files.File(saved)
    assert file.with_text(file.text) == file
    at = min(at, len(file.text))
    if file.text[at - 1 : at + 1] != "\r\n":  # which leaves a carriage return with another line end
        changed = file.with_text(f"{file.text[:at]}X{file.text[at:]}")
        assert changed.saved.replace("X", "") == saved


def test_a_new_text_is_saved_as_given_and_history_has_it_as_it_reads(root):
    notes = opened(root)
    change(notes, {"run.bat": "a\r\nb\r\n"})
    assert on_disk(root) == {"run.bat": b"a\r\nb\r\n"}
    assert notes.history()[0].changes[0].after == notes.read().scene.files["run.bat"] == "a\nb\n"


@pytest.mark.parametrize("more", ["", "five\n"], ids=["as it is", "and edited"])
def test_a_moved_file_keeps_its_mode_and_its_bytes(root, more):
    notes = opened(root, {"a/key": BOM + b"one two\r\nthree four\r\n"})
    (root / "a/key").chmod(0o600)
    change(notes, {"a/key": None, "b/moved": f"one two\nthree four\n{more}", "b/other": "x\n"})
    moved = BOM + b"one two\r\nthree four\r\n" + more.replace("\n", "\r\n").encode()
    assert on_disk(root) == {"b/moved": moved, "b/other": b"x\n"}
    assert mode_of(root / "b/moved") == 0o600 != mode_of(root / "b/other")


SCRIPT, NOTE = (b"#!/bin/sh\nexit 0\n", 0o755), (BOM + b"a note\r\n", 0o600)
TWIN = (b"#!/bin/sh\r\nexit 0\r\n", 0o644)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ({"a": SCRIPT, "b": NOTE}, {"b": SCRIPT}),
        ({"a": SCRIPT, "b": NOTE}, {"a": NOTE, "b": SCRIPT}),
        ({"a": SCRIPT, "b": NOTE}, {"b": SCRIPT, "c": NOTE}),
        ({"p/u/run": SCRIPT, "p/w/run": TWIN}, {"q/w/run": TWIN, "q/u/run": SCRIPT}),
    ],
    ids=["onto another", "swapped", "in a chain", "twins"],
)
def test_each_of_several_moved_files_stays_itself(root, start, end):
    def found():
        return {path: (data, mode_of(root / path)) for path, data in on_disk(root).items()}

    notes = opened(root, {path: data for path, (data, _) in start.items()})
    for path, (_, mode) in start.items():
        (root / path).chmod(mode)
    texts = {path: files.File(data.decode()).text for path, (data, _) in end.items()}
    change(notes, dict.fromkeys(start) | texts)
    assert found() == end
    notes.undo(1)
    assert found() == start


def test_an_unrelated_new_file_takes_nothing_from_a_deleted_one(root):
    notes = opened(root, {"hook": TWIN[0]})
    (root / "hook").chmod(0o4755)
    change(notes, {"hook": None, "faq": "Why does it exit with 0 at times?\n"})
    assert b"\r" not in on_disk(root)["faq"] and not mode_of(root / "faq") & 0o4111


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_the_owner_stays(root):
    notes = opened(root, {"a": "one", "gone/b": "b", "team/c": ""})
    for path in ("a", "gone", "team"):
        os.chown(root / path, 1234, 5678)
    (root / "team").chmod(0o2775)
    change(notes, {"gone/b": None})
    notes.undo(1)
    change(notes, {"a": "two", "team/new": ""})
    owners = [(root / path).stat()[4:6] for path in ("a", "gone", "team/new")]
    assert owners == [(1234, 5678), (1234, 5678), (0, 5678)]


@pytest.mark.parametrize(
    ("start", "end"),
    [("a/b", "a"), ("a", "a/b"), ("readme.md", "README.md"), ("docs/a", "Docs/a")],
)
def test_a_name_may_be_taken_over_in_one_commit(root, start, end):
    notes = opened(root, {start: "text"})
    change(notes, {end: "text", start: None})
    assert on_disk(root) == {end: b"text"}
    notes.undo(1)
    assert on_disk(root) == {start: b"text"}


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ({"readme.md": ""}, "differs only in case from 'README.md'"),
        ({"Docs/b.md": ""}, "differs only in case from 'docs'"),
        ({"cafe\u0301": ""}, "differs only in case from 'café'"),
        ({"x": "", "X": ""}, "differs only in case"),
        ({"docs": ""}, "'docs' is a directory"),
        ({"README.md/a": ""}, "'README.md' is a file"),
        ({"n": "", "n/a": ""}, "'n' is a file"),
        ({"a\\b": ""}, "backslash"),
        ({"x" * 256: ""}, "too long"),
        ({"README.md": "a\0b"}, "NUL"),
        ({"README.md": "\ud800"}, "surrogate"),
        ({"README.md": "x" * (files.MAX_BYTES + 1)}, "past the limit"),
        ({"logo.png": "text"}, "not UTF-8 text"),
        ({"latin.txt": None}, "not UTF-8 text"),
        ({"locked.md": "new"}, "is read-only"),
        ({"locked.md": None}, "is read-only"),
        ({"sealed/new.md": ""}, "read-only directory"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_refused_changes_nothing(root, texts, cause):
    start = {"README.md": "r", "docs/a.md": "a", "café": "", "locked.md": "l", "sealed/a": ""}
    notes = opened(root, start | {"logo.png": b"\x89PNG\0", "latin.txt": b"caf\xe9"})
    (root / "locked.md").chmod(0o444)
    (root / "sealed").chmod(0o555)
    before = on_disk(root)
    with pytest.raises(sg.Reject, match=cause):
        change(notes, {"docs/a.md": "changed"} | texts)
    assert on_disk(root) == before and not notes.history()


def test_a_namesake_is_found_whoever_made_it(root):
    notes = opened(root)
    change(notes, {"ours": ""})
    change(notes, {"second": ""})
    with pytest.raises(sg.Reject, match="only in case"):
        change(notes, {"SECOND": ""})
    fill(root, {"theirs": ""})
    os.utime(root, ns=(1, 1))  # the clock may not have moved on
    with pytest.raises(sg.Reject, match="only in case"):
        change(notes, {"THEIRS": ""})


def test_a_file_with_no_text_is_listed_and_cannot_be_copied(root):
    notes = opened(root, {"wide.txt": "a".encode("utf-16"), "large": ""})
    os.truncate(root / "large", files.MAX_BYTES + 1)
    os.mkfifo(root / "pipe")
    listed = dict(notes.read().scene.files)
    assert list(listed) == ["large", "wide.txt"] and "past the limit" in listed["large"]
    assert "pipe" not in notes.read().scene.files
    with pytest.raises(sg.Reject, match="only text"):
        change(notes, {"copy": listed["wide.txt"]})


def test_files_are_read_only_when_touched(root, monkeypatch):
    notes, read = opened(root, {f"d/{number}": "text" for number in range(20)}), set()
    for module in (tree, reader):
        monkeypatch.setattr(module, "read_file", lambda p: read.add(p) or files.read_file(p))
    scene = notes.read().scene
    assert len(list(scene.files)) == len(scene.files) == 20 and scene.files and not read
    change(notes, {"d/7": "new"})
    assert read == {str(root / "d/7")}


def test_queries_agree_with_a_table_in_memory(root):
    texts = {"a": "Oslo", "a.b": "", "a0/x": "oslo", "a-/y": "Rome", "b/c/d": "OSLO", "é": "x"}
    sides = opened(root, texts).read().scene.files, FolderScene(files=texts).files
    for side in sides:
        side["b/new"] = "Oslo too"
        del side["a"]
    for where in ({}, {"text": sg.Contains("oslo")}, {"key": sg.Range(min="a.", max="b/d")}):
        for options in ({}, {"limit": 2}, {"order_by": "-text", "limit": 3}):
            on_the_disk, in_memory = ([*side.find(where, **options).items()] for side in sides)
            assert on_the_disk == in_memory != []
        assert sides[0].count(where) == sides[1].count(where)
    with pytest.raises(ValueError, match="only 'key' and 'text'"):
        sides[0].find({"size": 1})


def test_another_programs_edit_is_merged_or_conflicts(root):
    notes = opened(root, {"a": b"one two three\r\n"})
    seen = notes.read()
    assert seen.scene.files["a"] == "one two three\n"
    fill(root, {"a": b"1 two three\r\n"})
    for texts in ({"a": "uno two three\n"}, {"a": None}, {"a": "one two 3\n", "b": "new"}):
        with pytest.raises(sg.Conflict):
            change(notes, texts, seen)
    change(notes, {"a": "one two 3\n"}, seen)
    assert on_disk(root) == {"a": b"1 two 3\r\n"}
    fill(root, {"a": b"I two 3\r\n"})
    notes.undo(1)
    assert on_disk(root) == {"a": b"I two three\r\n"}


def test_undo_does_not_delete_a_new_file_that_has_been_edited(root):
    notes = opened(root)
    change(notes, {"a": "one"})
    fill(root, {"a": "one two"})
    with pytest.raises(sg.Conflict):
        notes.undo(1)


def test_history_keeps_splices_across_other_programs_edits(root, monkeypatch):
    monkeypatch.setattr(versions, "_LONGEST_CHAIN", 25)
    notes, text, wanted = opened(root, {"a": LONG}), LONG, []
    for number in range(40):
        if number % 3 == 0:
            fill(root, {"a": (text := f"Theirs {number}\n{text}")})
        wanted.append([sg.Change(("files", "a"), text, text := f"{text}Ours {number}\n")])
        change(notes, {"a": text})
    assert [commit.changes for commit in opened(root).history()] == wanted
    assert notes.history(after=30, limit=1)[0].changes == wanted[30]
    with closing(sqlite3.connect(root / ".sergent/history.db")) as database:
        [(size,)] = database.execute("SELECT sum(length(body)) FROM sergent_file_versions")
    assert size < 4 * len(LONG)


def test_the_history_is_the_folders_own_and_moves_with_it(root):
    with opened(root, name="first").edit(run_id=sg.run_id_from("once")) as draft:
        draft.scene.files["a"] = "one"
    assert mode_of(root / ".sergent") == 0o700
    assert (root / ".sergent/.gitignore").read_text() == "*\n"
    moved = root.with_name("moved")
    shutil.copytree(root, moved)
    with opened(moved).edit(run_id=sg.run_id_from("once")) as draft:
        draft.scene.files["a"] = "two"
    assert draft.revision == 1 and on_disk(moved) == {"a": b"one"}


def test_the_history_may_be_in_a_store_of_the_applications(root, store):
    notes = opened(root, {"a": LONG}, name="notes", store=store)
    change(notes, {"a": f"{LONG}é"})
    opened(root, name="notes", store=store).undo(1)
    assert on_disk(root) == {"a": LONG.encode()} and not (root / ".sergent/history.db").exists()
    with pytest.raises(sg.Failure, match="belongs to a Source"):
        sg.SharedSceneAuthority({}, name="notes", store=store).read()


def test_a_wrong_path_or_a_store_without_a_name_is_refused(root, sqlite_url):
    with pytest.raises(ValueError, match="is no directory"):
        Folder(root / "missing")
    with pytest.raises(ValueError, match="Give name="):
        opened(root, store=SqlStore(sqlite_url))


@pytest.mark.anyio
async def test_no_file_is_read_on_the_event_loop(root):
    notes = opened(root, {"a": "one"})
    with pytest.raises(RuntimeError, match="aquery"):
        (await notes.aread()).scene.files["a"]
    assert await notes.aquery(lambda scene: scene.files["a"]) == "one"
