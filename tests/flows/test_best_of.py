from functools import partial

import pytest

import sergent as sg
from sergent.flows import best_of
from sergent.models import CachingModel
from sergent.policy import Grant, Policy, Principal
from sergent.testing import FunctionModel, ScriptedModel
from tests.flows.test_compose import TOO_MUCH
from tests.policy.bank import NOTE, PAY, Email, Pay, new_authority, new_bank, run_on, scripted

pytestmark = pytest.mark.anyio
in_order = partial(best_of, limit=1)


def paying(*amounts):
    return [[Pay(account="a", amount=amount)] for amount in amounts]


def balance(candidate):
    return candidate.scene.accounts["a"].balance


async def test_the_best_score_is_committed_and_nothing_else():
    bank = new_authority()
    plans = [[*plan, Email(to=str(index))] for index, plan in enumerate(paying(30, 10, 999, 10))]
    done = await in_order(scripted(*plans), bank, "Go", n=4, score=balance)
    assert (bank.read().revision, bank.read().scene.accounts["a"].balance) == (1, 90)
    assert [effect.data for run in done.runs for effect in run.effects] == [{"to": "1"}]
    assert done.usage.calls == 4


async def test_a_vote_counts_equal_plans_and_stops_but_no_failures():
    run = scripted([TOO_MUCH], [TOO_MUCH], [TOO_MUCH], [NOTE], [PAY], [PAY])
    assert (await in_order(run, new_bank(), "Go", n=6)).result.patch.operations == (PAY,)
    yes, no = sg.Decision(proceed=True), sg.Decision(proceed=False, message="Unwise.")
    run = scripted(yes, [PAY], no, no, intent=sg.model_intent_source())
    result = (await in_order(run, new_bank(), "Go")).result
    assert (result.committed, result.terminal_message) == (False, "Unwise.")


async def test_if_all_fail_the_first_failure_is_the_result():
    done = await in_order(scripted([TOO_MUCH], "{"), new_bank(), "Go", n=2, score=balance)
    assert done.result.error.kind == "validation_error"


async def test_a_cache_keeps_the_candidates_apart_and_can_replay_them():
    model = ScriptedModel(*paying(3, 1, 2))
    run = run_on(CachingModel(model))
    for _ in range(2):
        done = await in_order(run, new_bank(), "Go", score=balance)
        assert [each.proposed[0]["amount"] for each in done.runs] == [3, 1, 2, 1]
    assert len(model.requests) == 3


async def test_all_plan_on_one_snapshot_and_the_winner_is_checked_at_commit():
    bank = new_authority()

    def reply(request):
        with bank.edit() as draft:
            draft.scene.accounts["a"].balance -= 1
        return [PAY]

    done = await in_order(run_on(FunctionModel(reply)), bank, "Go")
    assert [run.base.revision for run in done.runs[:3]] == [0, 0, 0]
    assert done.result.error.kind == "merge_conflict"


@pytest.mark.parametrize("governed", [False, True])
@pytest.mark.parametrize("answer", [False, True])
async def test_only_the_winner_is_shown_for_approval(governed, answer):
    policy, shown = Policy(ceiling=Grant(operations="*"), default=Grant(operations="*")), []
    bank = policy.authority(new_bank()) if governed else new_authority()
    actor = policy.acting_as(Principal("ann")) if governed else None

    def approve(preview):
        shown.append(preview.operations[0].amount)
        return answer

    run = scripted(*paying(3, 1, 2))
    done = await in_order(run, bank, "Go", score=balance, approve=approve, actor=actor)
    assert (shown, bank.read().revision) == ([1], int(answer))
    assert answer or done.result.error.kind == "declined"


async def test_without_a_commit_the_winner_s_patch_can_be_kept():
    bank, run = new_authority(), scripted(*paying(3, 1, 2))
    done = await in_order(run, bank, "Go", score=balance, commit=False)
    assert bank.read().revision == 0
    result = await sg.commit_patch(run, bank, run.load_patch(done.result.patch.to_json()))
    assert result.scene.accounts["a"].balance == 99


@pytest.mark.parametrize("points", [None, float("nan"), "high"])
async def test_a_score_that_is_no_number_commits_nothing(points):
    bank = new_authority()
    with pytest.raises(TypeError, match="must return a number"):
        await best_of(scripted([PAY]), bank, "Go", n=1, score=lambda _: points)
    assert bank.read().revision == 0
