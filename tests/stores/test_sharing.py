"""What several processes see of one database. Each store here stands for a process."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

import sergent as sg
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import Schema
from sergent.stores.log.schema import commits, snapshots
from sergent.stores.store import database_of
from tests.stores.stored_scene import Board, Card, add, adding, board, open_board, retitle

_tables = sa.MetaData()
notes = sa.Table("notes", _tables, sa.Column("revision", sa.Integer))
NOTES = Schema("notes", 1, _tables)


def rows(store, statement):
    return database_of(store).read(lambda connection: connection.execute(statement).all())


@pytest.fixture
def other(open_store, database_url):
    return open_store(database_url)


def test_initial_is_used_only_when_the_name_is_new(store, other):
    retitle(open_board(store), "kept")
    again = sg.SharedSceneAuthority(board(9), name="board", store=other, revision=40).read()
    assert (again.revision, len(again.scene.cards), again.scene.cards["c0"].title) == (1, 2, "kept")


def test_scenes_in_one_database_never_see_each_other(store):
    names = ["a", "A", "a\0", "a\ud83d", "'; DROP TABLE sergent_scenes; --", ""]
    for amount, name in enumerate(names):
        assert add(open_board(store, name), amount, run_id=sg.run_id_from("same")).revision == 1
    assert [open_board(store, name).read().scene.total for name in names] == [0, 1, 2, 3, 4, 5]


def test_history_undo_and_the_past_work_in_another_process(store, other):
    first = open_board(store)
    result = add(first, 5, metadata={"user": ("u", 1)})
    retitle(first, "one")
    second = open_board(other)
    assert second.undo(1) == 3
    added, edited, undone = first.history()
    assert (added.run_id, added.effects) == (result.run_id, result.effects)
    assert added.metadata == {"user": ("u", 1)}
    assert list(added.operations) == [{"call": "add", "amount": 5}]
    assert edited.changes.json_patch() == [
        {"op": "replace", "path": "/cards/c0/title", "value": "one"}
    ]
    assert (undone.writer, undone.undoes) == ("undo", 1)
    assert [second.read(revision=number).scene.total for number in range(4)] == [0, 5, 5, 0]


def test_a_stored_patch_commits_once_from_any_process(store, other):
    text = add(open_board(store), 5, commit=False).patch.to_json()
    run = adding()
    first, second = (
        anyio.run(sg.commit_patch, run, open_board(each), run.load_patch(text))
        for each in (other, store)
    )
    assert (first.revision, second.revision, second.terminal_metadata["repeated"]) == (1, 1, True)
    assert second.scene.total == 5


@pytest.mark.anyio
async def test_a_watcher_sees_the_commits_of_another_process(store, other):
    watching, writing = open_board(store).watch(after=0), open_board(other)
    for revision in (1, 2):
        await raise_total(writing)
        assert (await anext(watching)).revision == revision
    await watching.aclose()


async def raise_total(authority):
    async with authority.aedit() as draft:
        draft.scene.total += 1


def test_processes_that_start_at_once_agree_and_lose_nothing(open_store, database_url):
    start = threading.Barrier(4)

    def work(number):
        authority = open_board(open_store(database_url))
        start.wait()
        shared = add(authority, 100, run_id=sg.run_id_from("everyone"))
        return [shared.revision] + [add(authority, 1).revision for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert {revisions[0] for revisions in results} == {1}
    assert sorted(r for revisions in results for r in revisions[1:]) == list(range(2, 42))
    assert open_board(open_store(database_url)).read().scene.total == 140


def test_every_revision_reads_the_same_across_snapshots(store, other):
    idle, writer, seen = open_board(other), open_board(store), [board()]
    idle.read()
    for number in range(120):
        with writer.edit() as draft:
            draft.scene.cards[f"n{number % 7}"] = Card(title=str(number))
            draft.scene.cards.pop(f"n{(number + 3) % 7}", None)
        seen.append(writer.read().scene)
    assert 3 < len(rows(store, sa.select(snapshots.c.revision))) < 20
    assert list(idle.read().scene.cards.items()) == list(seen[-1].cards.items())
    assert [idle.read(revision=number).scene for number in range(121)] == seen


def test_no_commit_waits_for_a_large_snapshot(store, other, monkeypatch):
    writer, release, dumps = open_board(store), threading.Event(), Codec.dump_pieces
    writer.read()

    def slow_for_a_scene(codec, value):
        assert not isinstance(value, Board) or release.wait(5)
        return dumps(codec, value)

    monkeypatch.setattr(Codec, "dump_pieces", slow_for_a_scene)
    assert [retitle(writer, "x" * 300_000), retitle(writer, "after", "c1")] == [1, 2]
    release.set()
    store.close()  # which waits for it
    assert sorted(rows(store, sa.select(snapshots.c.revision))) == [(0,), (1,)]
    assert open_board(other).read().scene == writer.read().scene


def test_a_commit_writes_its_change_and_not_the_scene(store):
    for size in (2, 2000):
        retitle(sg.SharedSceneAuthority(board(size), name=str(size), store=store), "new")
    small, large = rows(store, sa.select(commits.c.changes, commits.c.details))
    assert small.changes == large.changes
    assert len(large.changes + large.details) < 200
    assert len(rows(store, sa.select(snapshots.c.revision))) == 2


@pytest.mark.parametrize("repeated", ["revision", "run_id"])
def test_the_database_itself_refuses_a_second_revision_or_run_id(store, repeated):
    retitle(open_board(store), "one")
    [row] = rows(store, sa.select(commits))
    twin = {**row._asdict(), "revision": 2, "run_id": "other", repeated: getattr(row, repeated)}
    with pytest.raises(sa.exc.IntegrityError):
        database_of(store).write(lambda connection: connection.execute(commits.insert(), twin))


def test_a_guards_rows_stand_or_fall_with_the_commit(store):
    def note(commit):
        database_of(store).ensure(NOTES, commit.transaction)
        commit.transaction.execute(notes.insert().values(revision=commit.revision))

    def refuse(commit):
        return "no" if commit.metadata.get("refuse") else None

    authority = open_board(store, guards=[note, refuse])
    for _ in range(2):
        with pytest.raises(sg.Reject):
            retitle(authority, "refused", metadata={"refuse": True})
        retitle(authority, "allowed")
    assert rows(store, sa.select(notes)) == [(1,), (2,)]


@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_a_guard_cannot_end_the_transaction(store, ending):
    authority = open_board(store, guards=[lambda commit: getattr(commit.transaction, ending)()])
    assert add(authority, 1).error.kind == "internal_error"
    assert add(open_board(store), 2).revision == 1


def test_a_transaction_that_a_guard_loses_leaves_nothing(store):
    def give_up(commit):
        with Session(commit.transaction) as session:
            session.execute(sa.select(1))
            session.rollback()

    error = add(open_board(store, guards=[give_up]), 1).error
    assert add(open_board(store), 2).revision == 1
    assert "A guard ended" in error.message


def test_a_reader_does_not_wait_for_a_writer(store, other):
    entered, release = threading.Event(), threading.Event()

    def hold(commit):
        entered.set()
        assert release.wait(20)

    writer = open_board(store, guards=[hold])
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(retitle, writer, "held")
        assert entered.wait(20)
        during = [writer.read().revision, open_board(other).read().revision, len(writer.history())]
        release.set()
    assert (during, held.result()) == ([0, 0, 0], 1)


def test_a_writer_far_behind_catches_up(store, other):
    late, busy = open_board(store), open_board(other)
    with late.edit() as draft:
        draft.scene.total = 1
        for number in range(100):
            retitle(busy, str(number))
    assert (draft.revision, late.read().scene.cards["c0"].title) == (101, "99")


def test_a_forked_process_has_connections_of_its_own(store, other):
    authority = open_board(store)
    retitle(authority, "before")
    child = multiprocessing.get_context("fork").Process(target=count_up, args=(authority, "c1"))
    child.start()
    count_up(authority, "c0")
    store.close()
    child.join()
    assert (child.exitcode, open_board(other).read().revision) == (0, 41)


def count_up(authority, card):
    for number in range(20):
        retitle(authority, str(number), card)


def test_history_starts_at_the_initial_revision(store, other):
    assert retitle(open_board(store, revision=7), "x") == 8
    with pytest.raises(sg.HistoryExpired):
        open_board(other).read(revision=6)
    assert isinstance(open_board(other).read(revision=7).scene, Board)
