"""A thousand Runs at once; on a store, where each commit is synced to disk, fewer."""

import asyncio
from collections import Counter

import pytest

import sergent as sg
from tests.authority.two_boards import Add, Move, configure, outcome, total_at_most, typed_board


@pytest.fixture
def crowd(store):
    return 1000 if store is None else 50


def all_at_once(authority, requests, plan_for):
    """The results, and the number of model calls. No call ends before all have begun."""
    calls = 0
    everyone_is_thinking = asyncio.Event()

    async def think(request):
        nonlocal calls
        calls += 1
        if calls == len(requests):
            everyone_is_thinking.set()
        await asyncio.sleep(0.05)
        await everyone_is_thinking.wait()
        return [plan_for(request.messages[-1].content.rpartition("Request: ")[2])]

    async def main():
        # The default view would put every card in every prompt, which only makes the test slow.
        run = configure(think, view=lambda scene, context: "")
        handles = [sg.invoke_run(run, authority, request) for request in requests]
        return [await handle for handle in handles]

    return asyncio.run(main()), calls


def test_runs_on_different_cards_all_commit_with_one_model_call_each(share, crowd):
    board = share(typed_board(crowd))
    keys = list(board.read().scene.cards)

    results, calls = all_at_once(board, keys, lambda key: Move(card=key, to=f"after {key}"))

    assert calls == crowd
    assert {result.base.revision for result in results} == {0}
    assert sorted(result.revision for result in results) == list(range(1, crowd + 1))
    columns = {key: card.column for key, card in board.read().scene.cards.items()}
    assert columns == {key: f"after {key}" for key in keys}


@pytest.mark.parametrize(
    ("policy", "refusal"), [("rebase", "merge_conflict"), ("strict", "stale_patch")]
)
def test_runs_that_set_one_card_from_one_base_commit_once(share, crowd, policy, refusal):
    board = share(typed_board(), policy=policy)

    results, _ = all_at_once(
        board, list(map(str, range(crowd))), lambda column: Move(card="c1", to=column)
    )

    assert Counter(map(outcome, results)) == {"success": 1, refusal: crowd - 1}
    [winner] = (result for result in results if result.committed)
    assert (board.read().revision, board.read().scene.cards["c1"].column) == (1, winner.request)


def test_commuting_increments_add_up(board, crowd):
    results, _ = all_at_once(board, ["add"] * crowd, lambda _: Add(amount=1))

    assert sorted(result.scene.total for result in results) == list(range(1, crowd + 1))
    assert board.read().scene.total == crowd


def test_a_check_caps_commuting_increments(share, crowd):
    cap = crowd // 2
    board = share(typed_board(), checks=[total_at_most(cap)])

    results, _ = all_at_once(board, ["add"] * crowd, lambda _: Add(amount=1))

    assert Counter(map(outcome, results)) == {"success": cap, "merge_conflict": crowd - cap}
    assert (board.read().scene.total, board.read().revision) == (cap, cap)
