import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio
import pyrsistent
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.review import Proposals
from sergent.stores import Dispatcher
from sergent.stores.log import pruning
from sergent.stores.log.statements import Log
from tests.stores.stored_scene import Add, Board, add, adding, open_board, retitle
from tests.stores.test_values import open_zoo
from tests.stores.zoo import TYPES, anatomy, animals
from tests.upkeep.looking import rows_of

pytestmark = pytest.mark.slow_on_postgres

KIT = sg.configure_toolkit(Board, operations=[Add])


def aged(store, commits=6):
    authority = open_board(store, "aged")
    for number in range(1, commits + 1):
        retitle(authority, f"<{number}>", run_id=sg.run_id_from(str(number)))
    return authority


def test_older_history_goes_and_the_rest_reads_in_every_process(process, small_pieces):
    idle = open_board(process(), "aged")
    idle.read()
    writer = aged(store := process())
    assert process().prune("aged", before=4) == 4
    assert not any(f"<{number}>" in str(rows_of(store)) for number in (1, 2, 3))
    for authority in (writer, idle, open_board(process(), "aged")):
        for attempt in (
            lambda a=authority: a.history(after=3),
            lambda a=authority: a.read(revision=3),
            lambda a=authority: a.undo(4),
        ):
            with pytest.raises(sg.HistoryExpired, match="starts at 4"):
                attempt()
        assert [commit.revision for commit in authority.history()] == [5, 6]
        assert authority.read(revision=4).scene.cards["c0"].title == "<4>"
    assert (idle.undo(6), writer.undo(5)) == (7, 8)
    assert [store.prune("aged", before=number) for number in (2, 4, 99)] == [4, 4, 8]
    assert (writer.history(), retitle(idle, "on")) == ([], 9)


def test_by_time(process):
    commits = aged(store := process()).history()
    assert store.prune("aged", before=datetime.now(UTC) - timedelta(days=1)) == 0
    assert store.prune("aged", before=commits[3].committed_at) == 3
    assert store.prune("aged", before=datetime.now(UTC) + timedelta(days=1)) == 6


def test_what_the_release_wrote(released):
    scenes = [open_board(released()).read(revision=number).scene for number in range(17, 31)]
    assert released().prune("board", before=17) == 17
    authority, delivered = open_board(store := released(outbox=True)), []
    assert [authority.read(revision=number).scene for number in range(17, 31)] == scenes
    assert add(authority, 5, run_id=sg.run_id_from("first")).revision == 1
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [each.data for each in delivered] == [{"added": 5}]


def test_a_pruned_run_id_still_commits_once_by_every_way_in(process):
    authority, ids = open_board(store := process(), "aged"), map(sg.run_id_from, "abc")
    run, plan, edit = ids
    patch = add(authority, 100, commit=False).patch
    waiting = add(authority, 1000, commit=False).patch.to_json()

    def commit(text):
        return anyio.run(sg.commit_patch, adding(), authority, adding().load_patch(text))

    def each_way():
        return [
            add(authority, 1, run_id=run).revision,
            sg.apply_blocking(KIT, authority, [Add(amount=10)], run_id=plan).revision,
            commit(patch.to_json()).revision,
            retitle(authority, "edited", run_id=edit),
        ]

    assert each_way() == [1, 2, 3, 4]
    store.prune("aged", before=4)
    assert each_way() == [1, 2, 3, 4]
    assert (commit(waiting).revision, authority.read().scene.total) == (5, 1111)


def test_while_others_write_and_read(process, small_pieces):
    aged(process())
    pruned = threading.Event()

    def write(_):
        authority, made = open_board(process(), "aged"), 0
        while not pruned.is_set() or made < 5:
            add(authority, 1).unwrap()
            made += 1
            revisions = [commit.revision for commit in authority.history()]
            assert revisions == sorted(set(revisions))
        return made

    with ThreadPoolExecutor(2) as pool:
        counts, store = pool.map(write, range(2)), process()
        try:
            for _ in range(12):
                store.prune("aged", before=datetime.now(UTC))
        finally:
            pruned.set()
        assert sum(counts) == open_board(process(), "aged").read().scene.total


@pytest.mark.parametrize("change", ["prune", "erase"])
@pytest.mark.parametrize("statement", ["snapshot_before", "value_of", "commits"])
def test_one_that_comes_in_the_middle_of_an_opening(process, monkeypatch, change, statement):
    writer, real = aged(store := process()), getattr(Log, statement)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(Log, statement, real)
        retitle(writer, "later", "c1")
        store.prune("aged", before=7) if change == "prune" else writer.erase(("cards", "c0"))
        return real(*arguments, **options)

    monkeypatch.setattr(Log, statement, interrupted)
    assert open_board(process(), "aged").read().scene == writer.read().scene


def test_one_that_is_cut_short_is_ended_by_the_next(process, monkeypatch):
    authority = aged(store := process())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pruning, "_BATCH", 2)
        patch.setattr(pruning.time, "sleep", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        store.prune("aged", before=6)
    assert authority.history() == [] and "<4>" in str(rows_of(store))
    store.prune("aged", before=6)
    assert "<4>" not in str(rows_of(store))


def test_it_needs_no_class_and_changes_no_value(open_store, database_url):
    authority = open_zoo(open_store(database_url, types=TYPES), first=animals())
    with authority.edit() as draft:
        draft.scene.animals["second"] = animals()
    with authority.edit() as draft:
        account = draft.scene.animals["second"]["models"][0]
        account._token, account.level, account._note = "changed", 3, "an attribute"
    open_store(database_url).prune("zoo", before=2)
    again = open_zoo(open_store(database_url, types=TYPES))
    assert anatomy(again.read().scene) == anatomy(authority.read().scene)


class Numbers(pyrsistent.CheckedPSet):
    __type__ = int


class Holder(BaseModel):
    held: Any


def test_a_checked_set_is_stored_like_a_list_and_edited_like_a_set(store):
    def open_holder():
        return sg.SharedSceneAuthority(Holder(held=Numbers(range(100))), name="set", store=store)

    with open_holder().edit() as draft:
        draft.scene.held = draft.scene.held.add(100).remove(0)
    store.prune("set", before=1)
    assert open_holder().read().scene.held == Numbers(range(1, 101))


@pytest.mark.parametrize(
    ("name", "before", "error", "message"),
    [
        ("other", 1, sg.Reject, "no Scene named 'other'"),
        (None, 1, TypeError, "name is text"),
        ("aged", "1", TypeError, "must be an int"),
        ("aged", -1, ValueError, "negative"),
        ("aged", datetime(2030, 1, 1), ValueError, "time zone"),
    ],
)
def test_bad_input_prunes_nothing(store, name, before, error, message):
    authority = aged(store)
    with pytest.raises(error, match=message):
        store.prune(name, before=before)
    assert len(authority.history()) == 6


def test_listing_creates_and_migrates_nothing(process):
    before = rows_of(store := process())
    assert store.scenes() == (["board", "zoo"] if before else [])
    assert rows_of(store) == before


def test_a_deleted_scene_leaves_no_row_and_its_name_is_free(process, small_pieces):
    store = process(outbox=True)
    add(open_board(store, "kept é"), 1)
    anyio.run(Proposals(KIT, open_board(store, "kept é")).submit, kept_patch(store, "kept é"))
    before, running = rows_of(store), aged(store)
    add(running, 1)
    anyio.run(Proposals(KIT, running).submit, kept_patch(store, "aged"))
    assert store.scenes()[0] == "aged"
    store.delete("aged")
    assert "kept é" in store.scenes() and "aged" not in store.scenes()
    rows = rows_of(store)
    assert {n: t for n, t in rows.items() if n != "sqlite_sequence"}.items() <= before.items()
    assert open_board(store, "aged").read().revision == 0
    with pytest.raises(sg.Failure, match="was deleted"):
        retitle(running, "lost")
    with pytest.raises(sg.Reject, match="no Scene"):
        store.delete("never")


def kept_patch(store, name):
    return add(open_board(store, name), 1, commit=False).patch
