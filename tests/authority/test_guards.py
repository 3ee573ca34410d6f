import asyncio

import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Notify,
    SetTotal,
    by_hand,
    commit,
    outcome,
    overtaken,
    planning,
    stored,
    total_at_most,
    typed_board,
)


def test_a_guard_sees_every_kind_of_writer(share, store):
    seen = []
    board = share(typed_board(), guards=[seen.append])
    run = planning(Assign(card="c2", to="bo"))

    commit(board, FINISH, Notify(card="c1"), metadata={"user": "ann"}, approve=lambda _: True)
    by_hand(board, Add(amount=1), metadata={"user": "bo"})
    board.undo(2, metadata={"user": "cy"})
    patch = stored(board, run, metadata={"user": "di", "team": "web"})
    asyncio.run(sg.commit_patch(run, board, patch, metadata={"user": "ed"}))

    assert [(each.writer, each.metadata, each.approved, each.undoes) for each in seen] == [
        ("run", {"user": "ann"}, True, None),
        ("edit", {"user": "bo"}, False, None),
        ("undo", {"user": "cy"}, False, 2),
        ("patch", {"user": "ed", "team": "web"}, False, None),
    ]
    assert [each.operations for each in seen] == [
        (FINISH, Notify(card="c1")),
        *((), ()),
        patch.operations,
    ]
    for pending, made in zip(seen, board.history(), strict=True):
        for fact in ("run_id", "revision", "changes", "effects"):
            assert getattr(pending, fact) == getattr(made, fact)
        assert (pending.transaction is None) == (store is None)
    assert seen[-1].run_id == patch.run_id


def raises(error):
    def guard(pending):
        raise error("Closed.")

    return guard


@pytest.mark.parametrize(
    ("refuse", "error", "kind"),
    [
        (lambda pending: "Closed.", sg.Reject, "validation_error"),
        (lambda pending: iter(["Closed.", "Really."]), sg.Reject, "validation_error"),
        (raises(sg.Reject), sg.Reject, "validation_error"),
        (raises(OSError), OSError, "internal_error"),
    ],
    ids=["returns", "yields", "rejects", "breaks"],
)
def test_a_refusal_binds_every_writer_and_frees_the_turn(share, refuse, error, kind):
    closed = False
    board = share(typed_board(), guards=[lambda pending: refuse(pending) if closed else None])
    by_hand(board, FINISH)
    run = planning(Add(amount=1), Notify(card="c1"))
    patch = stored(board, run)
    closed = True

    for result in (
        sg.run_blocking(run, board, ""),
        asyncio.run(sg.commit_patch(run, board, patch)),
    ):
        assert (outcome(result), result.stage, result.effects) == (kind, "commit", ())
        assert "Closed." in result.error.message
    with pytest.raises(error, match="Closed"):
        by_hand(board, Add(amount=1))
    with pytest.raises(error, match="Closed"):
        board.undo(1)

    closed = False
    assert asyncio.run(sg.commit_patch(run, board, patch)).revision == 2
    assert board.read().scene.total == 1


def test_a_guard_that_answers_false_lets_nothing_through(share):
    board = share(typed_board(), guards=[lambda pending: False])

    with pytest.raises(TypeError, match="each problem as a string"):
        by_hand(board, FINISH)
    assert board.read().revision == 0


def test_a_guard_hears_of_a_rollback_that_a_later_guard_causes(share):
    traces = []

    def audit(pending):
        pending.on_rollback(lambda: traces.append(pending.metadata["user"]))

    def only_ann(pending):
        return None if pending.metadata["user"] == "ann" else "Not you."

    board = share(typed_board(), guards=[audit, only_ann])
    for user in ("ann", "eve"):
        commit(board, Add(amount=1), metadata={"user": user})

    assert (traces, board.read().scene.total) == (["eve"], 1)


def test_guards_run_last_and_see_the_replay(share):
    seen = []

    def guard(pending):
        if pending.writer == "run":
            seen.append(pending.changes)

    board = share(typed_board(), checks=[total_at_most(5)], guards=[guard])
    run = planning(Add(amount=1))

    assert outcome(overtaken(board, run, SetTotal(to=3))) == "success"
    assert outcome(overtaken(board, run, SetTotal(to=5))) == "merge_conflict"
    assert seen == [[sg.Change(("total",), 3, 4)]]
