"""A Run of several rounds goes wherever a Run does: flows, the reply cache and a policy."""

import pytest

from sergent.flows import best_of, invoke, retry
from sergent.models import CachingModel
from sergent.policy import Forbidden, Grant, Policy, Principal
from sergent.testing import FunctionModel, ScriptedModel, finish, give_up
from tests.policy.bank import prompt_of
from tests.run.rounds import (
    BOLT,
    BOLTS,
    FULL,
    NUT,
    NUTS,
    Order,
    Stock,
    Take,
    assert_nothing_came_of,
    by_round,
    counts,
    in_rounds,
    new_stock,
    recount,
    told,
)

pytestmark = pytest.mark.anyio
ORDER = Order(item="nuts")


async def test_a_flow_sees_one_run():
    done = await invoke(in_rounds([NUTS], [BOLTS], finish("Done.", NUT)), new_stock(), "Go")
    assert (len(done.runs), done.usage.calls) == (1, 3)
    assert [citation.source for citation in done.citations] == ["nuts", "bolts"]


async def test_the_cache_answers_each_round_until_a_lookup_answers_otherwise():
    model = ScriptedModel([NUTS], finish("Five.", BOLT), finish("Two."))
    run, stock, seen = in_rounds(model=CachingModel(model)), new_stock(), []
    for nuts in (5, 5, 2):
        recount(stock, "nuts", nuts)
        result = (await invoke(run, stock, "Go")).result
        seen.append((result.terminal_message, len(model.requests)))
    assert (seen, counts(stock)["bolts"]) == ([("Five.", 2), ("Five.", 2), ("Two.", 3)], 7)


async def test_a_retry_after_a_conflict_looks_again_and_commits_once():
    stock, prompts = new_stock(), []

    def ending(request):
        prompts.append(prompt_of(request))
        recount(stock, "bolts", 2)
        return finish(f"Try {len(prompts)}.", NUT)

    done = await retry(in_rounds(model=by_round([BOLTS], ending)), stock, "Go")
    assert [run.terminal_message for run in done.runs] == [None, "Try 2."]
    assert "2 left" in prompts[1] and "refused" in prompts[1].split("Request:")[1]
    assert (counts(stock)["nuts"], done.usage.calls) == (4, 4)


@pytest.mark.parametrize(("reply", "tries"), [("{}", 2), (give_up("No."), 1), ([NUT], 1)])
async def test_a_malformed_reply_is_retried_but_not_giving_up_or_running_out(reply, tries):
    stock = new_stock()
    done = await retry(in_rounds([BOLT], reply, finish("Done.", NUT), max_rounds=2), stock, "Go")
    assert (len(done.runs), counts(stock)) == (tries, {"nuts": 6 - tries, "bolts": 9})


def candidates(*endings):
    """Each candidate looks up the bolts, and then has its own ending."""
    left = list(endings)
    return in_rounds(model=by_round([BOLTS], lambda request: left.pop(0)))


@pytest.mark.parametrize(
    ("score", "nuts"), [(None, 4), (lambda candidate: -candidate.scene.counts["nuts"], 3)]
)
async def test_best_of_commits_one_candidate(score, nuts):
    endings = give_up("No."), finish("Two.", NUT, NUT), finish("One.", NUT), finish("A nut.", NUT)
    stock = new_stock()
    done = await best_of(candidates(*endings), stock, "Go", n=4, score=score, limit=1)
    assert (counts(stock)["nuts"], len(stock.history()), done.usage.calls) == (nuts, 1, 8)
    assert [citation.source for citation in done.citations] == ["bolts"]


async def test_best_of_gives_the_message_of_its_winner():
    run = candidates(finish("Two.", NUT, NUT), finish("One.", NUT), finish("A nut.", NUT))
    assert (await best_of(run, new_stock(), "Go", limit=1)).result.terminal_message == "One."


async def test_best_of_guards_what_its_winner_looked_up():
    stock = new_stock()
    run = candidates(finish("One.", NUT))
    done = await best_of(run, stock, "Go", n=1, score=lambda _: recount(stock, "bolts", 1) or 0)
    assert_nothing_came_of(done.result, stock, "merge_conflict")


def governed(*operations):
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations=operations))
    stock = policy.authority(Stock(counts=FULL), policy="rebase")
    return policy, stock, policy.acting_as(Principal("ann"))


async def test_an_operation_that_is_not_granted_is_not_offered_and_is_refused_as_a_step():
    _, stock, ann = governed(Take)
    run = in_rounds([NUTS, ORDER], finish("I may only take.", NUT))
    result = (await invoke(run, stock, "Go", actor=ann)).result
    first = run.model.requests[0]
    assert "count_of" in first.schema_json and '"order"' not in first.schema_json
    assert "Order an item" not in prompt_of(first)
    assert "5 left" in told(run)[0] and "not granted" in told(run)[0]
    assert result.unwrap() == Stock(counts={"nuts": 4, "bolts": 9})
    assert stock.history()[0].metadata["principal"] == "ann"


@pytest.mark.parametrize(
    ("approve", "kind"), [(None, "approval_required"), (lambda _: False, "declined")]
)
async def test_consent_covers_the_operations_of_earlier_rounds(approve, kind):
    _, stock, ann = governed(Take, Order)
    run = in_rounds(model=by_round([ORDER], finish("Ordered.", NUT)))
    refused = await invoke(run, stock, "Go", actor=ann, approve=approve)
    assert_nothing_came_of(refused.result, stock, kind)
    assert (await invoke(run, stock, "Go", actor=ann, approve=lambda _: True)).result.committed


async def test_a_reviewer_approves_the_text_of_its_patch():
    policy, stock, ann = governed(Take, Order)
    run = in_rounds([NUTS, ORDER], finish("Ordered.", NUT))
    text = (await invoke(run, stock, "Go", actor=ann, commit=False)).result.patch.to_json()
    await policy.acting_as(Principal("bob")).approve(stock, run.load_patch(text))
    assert (await ann.commit_patch(run, stock, run.load_patch(text))).unwrap().orders


async def test_a_grant_revoked_between_rounds_binds_the_commit():
    policy, stock, ann = governed(Take)

    async def revoked(request):
        await policy.set_grant(ann.principal, Grant(), version=0)
        return finish("Done.")

    done = await invoke(in_rounds(model=by_round([NUT], revoked)), stock, "Go", actor=ann)
    assert_nothing_came_of(done.result, stock, "forbidden")


async def test_a_principal_with_no_grant_gets_no_lookups():
    _, stock, ann = governed()
    with pytest.raises(Forbidden):
        await invoke(in_rounds(model=FunctionModel(pytest.fail)), stock, "Go", actor=ann)
