"""Committing a Patch later, and each Run ID at most once."""

import asyncio

import anyio
import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from tests.authority.two_boards import (
    FINISH,
    Add,
    Notify,
    by_hand,
    commit,
    configure,
    outcome,
    planning,
    stored,
    typed_board,
)

PLAN = Add(amount=5), Notify(card="c1")
RUN = planning(*PLAN)
KEY = sg.run_id_from("order 17")


def commit_patch(authority, patch, run=RUN, **arguments):
    return asyncio.run(sg.commit_patch(run, authority, patch, **arguments))


def test_without_commit_a_run_succeeds_at_its_dry_run_and_hands_over_only_a_patch(board):
    result = commit(board, *PLAN, commit=False)

    assert (result.status, result.stage, result.committed) == ("success", "dry_run", False)
    assert (result.scene, result.revision, result.changes) == (typed_board(), 0, [])
    assert (result.effects, board.history()) == ((), [])
    assert result.patch.preview.changes == [sg.Change(("total",), 0, 5)]
    assert len(result.patch.preview.effects) == 1


@pytest.mark.parametrize("policy", ["strict", "rebase"])
def test_a_patch_commits_with_no_model_call_and_a_record_of_its_own(share, policy):
    board, model = share(typed_board(), policy=policy), ScriptedModel(PLAN)
    run = configure(model)
    patch = stored(board, run)

    result = commit_patch(board, patch, run)

    assert (result.unwrap().total, result.revision, len(model.requests)) == (5, 1, 1)
    assert result.effects == patch.preview.effects
    assert result.run_id != patch.run_id == board.history()[0].run_id
    record = result.run_record.to_dict()
    assert record["run_id"] == result.run_id
    assert record["steps"][-1]["output"]["value"] == {
        "commit_kind": "exact",
        "metadata": {"patch_run_id": patch.run_id},
    }


@pytest.mark.parametrize("policy", ["strict", "rebase"])
def test_a_repeat_succeeds_with_the_revision_and_effects_of_the_first_commit(share, policy):
    board = share(typed_board(), policy=policy)
    patch = stored(board, RUN)
    first = commit_patch(board, patch)
    by_hand(board, FINISH)
    board.undo(1)

    repeat = commit_patch(board, patch)

    assert (repeat.status, repeat.revision, repeat.effects) == ("success", 1, first.effects)
    assert (first.terminal_metadata, repeat.terminal_metadata) == ({}, {"repeated": True})
    assert (board.read().scene.total, board.read().revision) == (0, 3)


def test_the_patch_of_a_run_that_committed_is_a_repeat(board):
    patch = commit(board, *PLAN).patch

    assert commit_patch(board, patch).terminal_metadata == {"repeated": True}
    assert board.read().scene.total == 5


def test_a_retry_under_the_same_run_id_pays_no_model_and_asks_nobody(board):
    first, model = commit(board, *PLAN, run_id=KEY), ScriptedModel()

    retry = sg.run_blocking(configure(model), board, "Again", run_id=KEY, approve=lambda _: False)

    assert (retry.status, retry.revision, retry.effects) == ("success", 1, first.effects)
    assert (retry.terminal_metadata, model.requests) == ({"repeated": True}, [])
    assert board.read().scene.total == 5


def test_a_run_id_that_failed_may_try_again(board):
    assert outcome(commit(board, *PLAN, run_id=KEY, approve=lambda _: False)) == "declined"

    retry = commit(board, *PLAN, run_id=KEY)

    assert (retry.revision, retry.terminal_metadata) == (1, {})


@pytest.mark.anyio
async def test_runs_and_patches_that_race_under_one_run_id_commit_once(board):
    results = []

    async def by_patch():
        results.append(await sg.commit_patch(RUN, board, planned.patch))

    async def by_run():
        results.append(await sg.invoke_run(RUN, board, "Add", run_id=KEY, task_group=group))

    async with anyio.create_task_group() as group:
        planned = await sg.invoke_run(RUN, board, "Add", run_id=KEY, commit=False, task_group=group)
        for writer in [by_run, by_patch] * 5:
            group.start_soon(writer)

    assert [(each.status, each.revision) for each in results] == [("success", 1)] * 10
    assert sum(not each.terminal_metadata for each in results) == 1
    assert (await board.aread()).scene.total == 5


def test_a_patch_for_another_scene_is_refused(board, share):
    other = share(typed_board())

    for patch in (stored(other, RUN), stored(typed_board(), RUN)):
        result = commit_patch(board, patch)
        assert outcome(result) == "patch_validation"
        assert patch.scene_id in result.error.message
        assert board.scene_id in result.error.message
    assert board.read().revision == 0


def test_a_patch_from_another_instance_in_memory_has_expired():
    before_restart, board = (sg.SharedSceneAuthority(typed_board(), name="b") for _ in range(2))

    result = commit_patch(board, stored(before_restart, RUN))

    assert (outcome(result), board.read().revision) == ("patch_expired", 0)


def test_a_patch_expires_just_when_its_commit_could_have_been_forgotten():
    board = sg.SharedSceneAuthority(typed_board(), policy="rebase", history_limit=3)
    base = board.read()
    committed, waiting, late = (stored(board, RUN) for _ in range(3))
    commit_patch(board, committed)
    by_hand(board)
    by_hand(board)

    assert commit_patch(board, committed).terminal_metadata == {"repeated": True}
    assert commit_patch(board, waiting).revision == 4
    assert outcome(commit_patch(board, committed)) == "patch_expired"
    assert outcome(commit_patch(board, late)) == "patch_expired"
    assert outcome(commit(board, *PLAN, base=base, run_id=committed.run_id)) == "patch_expired"
    assert commit_patch(board, waiting).terminal_metadata == {"repeated": True}
    assert board.read().scene.total == 10


def test_a_patch_is_judged_by_the_run_that_commits_it_even_on_its_own_base(board):
    stricter = RUN.evolve(checks=[lambda transition: "Not any more."])

    result = commit_patch(board, stored(board, RUN), stricter)

    assert "Not any more." in result.error.message
    assert board.read().revision == 0


def test_wiring_mistakes_raise(board):
    patch = stored(board, RUN)

    with pytest.raises(TypeError, match="load_patch"):
        commit_patch(board, patch.to_json())
    with pytest.raises(TypeError, match="SharedSceneAuthority"):
        commit_patch(typed_board(), patch)
    with pytest.raises(ValueError, match="does not offer Add, Notify"):
        commit_patch(board, patch, planning(FINISH))
    with pytest.raises(ValueError, match="nothing to approve"):
        commit(board, *PLAN, commit=False, approve=lambda preview: True)
