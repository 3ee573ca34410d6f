"""All or nothing: across a crash, a full disk and other programs' writes."""

import errno
import itertools
import os
import shutil
import sqlite3
import threading
from functools import partial

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import SqlStore
from sergent.stores.database import database
from sergent.stores.folder.journal import Journal
from tests.folder.crashing import ALL, NONE, START, TEXTS, before_each_step, commit, is_killed
from tests.folder.disk import change, fill, on_disk, opened


def crashes(tmp_path, work=commit, source=None):
    """A folder for each step, as a kill ahead of that step has left it."""
    for step in itertools.count():
        root = tmp_path / f"killed-{step}"
        shutil.copytree(source, root) if source else fill(root, START)
        if not is_killed(step, partial(work, root)):
            return
        yield root


@pytest.mark.slow
def test_a_commit_that_is_killed_at_any_step_leaves_all_or_none(tmp_path):
    outcomes, torn = [], 0
    for root in crashes(tmp_path):
        torn += on_disk(root) not in (ALL, NONE)
        notes = opened(root)
        outcomes.append(on_disk(root) == ALL)
        assert on_disk(root) == (ALL if notes.history() else NONE)
        assert change(notes, {"next": ""}) and not os.listdir(root / ".sergent/journal")
    assert torn >= 20 and outcomes == sorted(outcomes) and outcomes[-1] and not outcomes[0]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["in place", "deleted"])
def test_and_never_overwrites_an_edit_made_in_between(tmp_path, how):
    theirs = ["edited/0.md", "edited/9.md", "gone/2/a.md", "made/3/a.md"]
    for root in crashes(tmp_path):
        if how == "in place":
            fill(root, edits := dict.fromkeys(theirs, b"theirs"))
        else:
            edits = dict.fromkeys(path for path in theirs if (root / path).exists())
            for path in edits:
                (root / path).unlink()
        wanted = (ALL if opened(root).history() else NONE) | edits
        found = {path: data for path, data in on_disk(root).items() if data is not None}
        assert found == {path: data for path, data in wanted.items() if data is not None}


def torn(root, **options):
    """Killed with all its files in place, and nothing in the log."""

    def work():
        apply = Journal.apply
        Journal.apply = lambda *arguments: apply(*arguments) or os.kill(os.getpid(), 9)
        commit(root, **options)

    fill(root, START)
    assert is_killed(-1, work) and on_disk(root) == ALL


@pytest.mark.slow
def test_the_recovery_may_be_killed_too(tmp_path, root):
    torn(root)
    folders = list(crashes(tmp_path, opened, root))
    for each in folders:
        assert not opened(each).history() and on_disk(each) == NONE
    assert len(folders) > 20


def test_what_an_edited_file_held_before_is_kept(root, caplog):
    torn(root)
    fill(root, {"edited/3.md": "theirs"})
    opened(root)
    [kept] = root.glob(".sergent/kept-*")
    assert kept.read_text() == "old 3\n" and str(kept) in caplog.text


def test_an_authority_that_was_open_recovers_at_its_next_read(root):
    notes = opened(root)
    torn(root)
    assert notes.read().scene.files["edited/3.md"] == "old 3\n" and on_disk(root) == NONE


def test_only_the_store_that_has_the_history_can_settle_a_crash(root, store):
    torn(root, name="notes", store=store)
    with pytest.raises(sg.Failure, match="in another store"):
        opened(root)
    assert not opened(root, name="notes", store=store).history() and on_disk(root) == NONE


def test_but_any_takes_back_one_that_had_not_placed_all_its_files(root, sqlite_url):
    fill(root, START)
    assert is_killed(60, lambda: commit(root, name="notes", store=SqlStore(sqlite_url)))
    assert on_disk(root) not in (ALL, NONE)
    assert opened(root) and on_disk(root) == NONE


def test_a_damaged_journal_is_told(root):
    torn(root)
    fill(root, {".sergent/journal/plan.json": ""})
    with pytest.raises(sg.Failure, match="is damaged"):
        opened(root)


@pytest.mark.slow
def test_a_disk_that_fails_at_any_step_leaves_all_or_none(root, monkeypatch):
    notes = opened(root, START)
    for step in itertools.count():
        steps = itertools.count()

        def fail(steps=steps, step=step):
            if next(steps) == step:
                raise OSError(errno.ENOSPC, "No space left on device")

        before_each_step(fail, monkeypatch.setattr)
        try:
            change(notes, TEXTS)
        except sg.Failure as failure:
            assert failure.kind == "store_unavailable" and "No space left" in failure.message
            assert on_disk(root) == NONE
        else:  # it can do without some steps, such as a hard link
            assert {path: data for path, data in on_disk(root).items() if data} == ALL
            if next(steps) <= step:
                break
            monkeypatch.undo()
            notes.undo(notes.read().revision)
    assert step > 80


@pytest.mark.parametrize("stands", [False, True])
def test_the_log_says_whether_a_commit_whose_end_failed_stands(root, monkeypatch, stands):
    notes = opened(root, START)
    change(notes, {"edited/0.md": START["edited/0.md"]})
    real = database._COMMIT

    class Failing:
        def run(self, connection, values):
            monkeypatch.undo()
            if stands:
                real.run(connection, values)
            cause = sqlite3.OperationalError("database or disk is full")
            raise sa.exc.OperationalError("COMMIT", None, cause)

    monkeypatch.setattr(database, "_COMMIT", Failing())
    if stands:
        assert change(notes, TEXTS) == 2
    else:
        with pytest.raises(sg.Failure, match=r"disk is full.*nothing was changed"):
            change(notes, TEXTS)
    assert on_disk(root) == (ALL if stands else NONE)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["edited/5.md", "gone/2/a.md"])
def test_a_write_by_another_program_at_any_step_is_not_lost(tmp_path, monkeypatch, path):
    """It has the file open, and appends to it, until the commit has put its last file in place."""
    for step in itertools.count(0, 3):
        root, steps = tmp_path / str(step), itertools.count()
        notes, wrote = opened(root, START), []
        with open(root / path, "ab", buffering=0) as theirs:

            def write(steps=steps, step=step, root=root, wrote=wrote, theirs=theirs):
                if next(steps) == step and not (root / "made/4/a.md").exists():
                    wrote.append(theirs.write(b"theirs"))

            before_each_step(write, monkeypatch.setattr)
            try:
                change(notes, TEXTS)
            except sg.Conflict:
                assert on_disk(root) == NONE | {path: NONE[path] + b"theirs"}
            else:
                assert not wrote and step > 60
                break


def test_a_guard_that_refuses_leaves_the_files_alone(root):
    with pytest.raises(sg.Reject, match="No"):
        commit(root, files=START, guards=[lambda commit: "No"])
    assert on_disk(root) == NONE


def test_authorities_take_turns_even_with_other_stores(root, sqlite_url):
    fill(root, {"count": "0"})

    class Add(sg.Operation, commutes=True):
        """Count."""

        def apply(self, scene, context):
            scene.files["count"] = str(int(scene.files["count"]) + 1)

    def add(notes):
        kit = sg.configure_toolkit(object, operations=[Add])
        for _ in range(10):
            sg.apply_blocking(kit, notes, [Add()])

    with SqlStore(sqlite_url) as store:
        authorities = [opened(root), opened(root), opened(root, name="n", store=store)]
        threads = [threading.Thread(target=add, args=[each]) for each in authorities]
        [each.start() for each in threads]
        [each.join() for each in threads]
    assert on_disk(root) == {"count": b"30"}
