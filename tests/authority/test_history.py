import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import jsonpatch
import pytest

import sergent as sg
from tests.authority.two_boards import FINISH, Add, Assign, by_hand, commit, plain, typed_board


def revisions(commits):
    return [each.revision for each in commits]


def count_to(authority, number):
    for _ in range(number):
        by_hand(authority, Add(amount=1))
    return authority


def test_history_tells_who_committed_what(board):
    began = datetime.now(UTC)
    result = commit(board, FINISH, metadata={"user": "ann"})
    by_hand(board, Assign(card="c2", to="bo"), metadata={"user": "bo"})
    board.undo(1, metadata={"user": "cy"})

    run, edit, undo = commits = board.history()

    assert [(each.revision, each.writer, each.metadata["user"]) for each in commits] == [
        (1, "run", "ann"),
        (2, "edit", "bo"),
        (3, "undo", "cy"),
    ]
    assert (run.run_id, run.changes) == (result.run_id, result.changes)
    assert list(run.operations) == [{"call": "move", "card": "c1", "to": "done"}]
    assert undo.changes == [sg.Change(("cards", "c1", "column"), "done", "todo")]
    assert len({each.run_id for each in commits}) == 3
    assert began <= run.committed_at <= edit.committed_at <= datetime.now(UTC)


def test_history_is_read_in_pages(board):
    assert board.history() == []
    count_to(board, 5)

    assert revisions(board.history(limit=2)) == [4, 5]
    assert revisions(board.history(after=1, limit=2)) == [2, 3]
    assert revisions(board.history(after=3, limit=9)) == [4, 5]
    assert board.history(after=5) == board.history(limit=0) == []
    with pytest.raises(sg.Reject, match="no revision 6"):
        board.history(after=6)


def scramble(scene, chance):
    """One small change among few keys and indices, so that commits often meet."""
    items, rows, key = scene["items"], scene["rows"], chance.choice("ab")
    match chance.randrange(5):
        case 0:
            items.insert(0, [chance.randrange(99)])
        case 1 if items:
            del items[0]
        case 2 if items:
            items[0].append(chance.randrange(99))
        case 3 if key in rows:
            del rows[key]
        case _:
            rows.setdefault(key, []).insert(0, chance.randrange(99))


@pytest.mark.parametrize("mapping", [dict, sg.Table])
def test_the_past_is_rebuilt_exactly(share, mapping):
    authority, chance = share({"items": [], "rows": mapping()}), random.Random(1)
    past = [authority.read().scene]
    for _ in range(60):
        with authority.edit() as draft:
            scramble(draft.scene, chance)
        past.append(authority.read().scene)

    assert [authority.read(revision=number).scene for number in range(len(past))] == past
    commits = authority.history()
    chance.shuffle(commits)
    for each in commits:
        before, after = (
            scene | {"rows": dict(scene["rows"])} for scene in past[each.revision - 1 :][:2]
        )
        assert jsonpatch.apply_patch(before, each.changes.json_patch()) == after


def test_a_long_history_of_one_value_is_rebuilt():
    counter = count_to(sg.SharedSceneAuthority({"total": 0}), 3000)

    assert counter.read(revision=7).scene == {"total": 7}
    assert counter.history()[0].changes.json_patch() == [
        {"op": "replace", "path": "/total", "value": 1}
    ]


@pytest.mark.parametrize(
    "ask",
    [
        lambda board, revision: board.read(revision=revision),
        lambda board, revision: board.history(after=revision),
        lambda board, revision: by_hand(board, Add(amount=1), base=revision),
        lambda board, revision: board.undo(revision + 1),
    ],
    ids=["read", "history", "edit", "undo"],
)
def test_memory_keeps_the_last_commits_and_says_when_one_is_gone(ask):
    board = sg.SharedSceneAuthority(typed_board(), history_limit=3)
    for key in "123123":
        by_hand(board, Assign(card=f"c{key}", to=str(board.read().revision)))
    assert revisions(board.history()) == [4, 5, 6]

    with pytest.raises(sg.HistoryExpired, match=r"starts at 3.*history_limit"):
        ask(board, 2)
    assert board.read().revision == 6
    ask(board, 4)


def test_the_oldest_revision_in_memory_can_be_read():
    board = count_to(sg.SharedSceneAuthority(typed_board(), history_limit=3), 5)

    assert board.read(revision=2).scene.total == 2


def test_a_forgotten_commit_is_freed():
    alive = weakref.WeakSet()

    class Tracked:
        def __deepcopy__(self, memo):
            alive.add(twin := Tracked())
            return twin

    authority = sg.SharedSceneAuthority({"value": None}, history_limit=3)
    for _ in range(50):
        with authority.edit() as draft:
            draft.scene["value"] = Tracked()
    gc.collect()

    assert 1 <= len(alive) <= 4


@pytest.mark.usefixtures("eager_threads")
def test_the_latest_history_can_be_read_while_it_is_being_forgotten():
    counter = count_to(sg.SharedSceneAuthority({"total": 0}, history_limit=3), 3)
    done = threading.Event()

    def write():
        while not done.is_set():
            count_to(counter, 1)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            while counter.read().revision < 3000 and not writing.done():
                first, *_ = found = revisions(counter.history())
                assert found == list(range(first, first + len(found)))
        finally:
            done.set()
    writing.result()


def test_a_past_revision_has_the_identity_of_the_scene(any_board):
    initial = plain(any_board.read().scene)
    commit(any_board, FINISH)

    past = any_board.read(revision=0)

    assert (plain(past.scene), past.revision, past.scene_id) == (initial, 0, any_board.scene_id)
