from decimal import Decimal
from functools import partial

import pytest

import sergent as sg
from sergent.flows import best_of, retry
from sergent.models import CachingModel
from sergent.testing import FunctionModel, ScriptedModel
from tests.flows.test_compose import TOO_MUCH
from tests.policy.bank import NOTE, PAY, Priced, new_authority, prompt_of, run_on, scripted

pytestmark = pytest.mark.anyio


async def test_each_try_is_a_fresh_run_that_is_told_why_the_last_was_refused():
    model = ScriptedModel([TOO_MUCH], "not JSON", [PAY])
    done = await retry(run_on(CachingModel(model)), new_authority(), "Pay")
    assert done.result.committed
    assert len({run.run_id for run in done.runs}) == done.usage.calls == 3
    first, second, third = map(prompt_of, model.requests)
    assert "holds only 5" not in first
    assert "holds only 5" in second and '"amount": 50' in second
    assert done.runs[1].error.message in third


async def test_what_a_new_try_cannot_mend_is_not_tried_again():
    declined = await retry(scripted([PAY], [PAY]), new_authority(), "Go", approve=lambda _: False)
    faulty = await retry(run_on(FunctionModel(lambda _: 1 / 0)), new_authority(), "Go")
    narrowed = await retry(scripted([TOO_MUCH], [PAY]), new_authority(), "Go", kinds=["timeout"])
    kinds = [[run.error.kind for run in done.runs] for done in (declined, faulty, narrowed)]
    assert kinds == [["declined"], ["internal_error"], ["validation_error"]]


@pytest.mark.parametrize(
    ("cost", "budget", "tries"),
    [
        ("0.10", {"attempts": 4}, 4),
        ("0.10", {"attempts": 9, "max_cost": 0.3}, 3),
        ("0.10", {"attempts": 9, "max_cost": Decimal("0.29")}, 2),
        (None, {"max_cost": 100}, 1),
        (None, {}, 3),
    ],
)
async def test_the_budget_holds(cost, budget, tries):
    done = await retry(run_on(Priced(cost, *[[TOO_MUCH]] * 9)), new_authority(), "Go", **budget)
    assert (len(done.runs), done.result.status) == (tries, "failure")


@pytest.mark.parametrize(("pinned", "tries"), [(False, 2), (True, 1)])
async def test_a_conflict_is_tried_again_unless_the_base_is_pinned(pinned, tries):
    bank = new_authority("strict")

    def reply(request):
        if bank.read().revision == 0:
            with bank.edit() as draft:
                draft.scene.accounts["a"].balance = 50
        return [PAY]

    base = bank.read() if pinned else None
    done = await retry(run_on(FunctionModel(reply)), bank, "Go", base=base)
    assert (len(done.runs), done.result.committed) == (tries, not pinned)


async def test_with_a_run_id_the_whole_retry_commits_at_most_once():
    bank, run_id = new_authority(), sg.run_id_from("once")
    await retry(scripted([TOO_MUCH], [PAY]), bank, "Go", run_id=run_id)
    again = await retry(scripted([PAY]), bank, "Go", run_id=run_id)
    assert (again.result.terminal_metadata, bank.read().revision) == ({"repeated": True}, 1)


async def test_another_flow_can_be_the_step():
    run = scripted([TOO_MUCH], [TOO_MUCH], [NOTE], [NOTE])
    done = await retry(run, new_authority(), "Go", step=partial(best_of, n=2))
    assert (done.result.committed, done.usage.calls) == (True, 4)
