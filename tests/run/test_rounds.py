"""How the rounds go: what the model is told, and how a Run of several rounds ends."""

import pytest

import sergent as sg
from sergent.testing import finish, give_up
from tests.run.rounds import (
    BOLT,
    BOLTS,
    FULL,
    NUT,
    NUTS,
    PRICE,
    TOO_MANY,
    CountOf,
    Order,
    PriceOf,
    Stock,
    Take,
    assert_nothing_came_of,
    by_round,
    counts,
    in_rounds,
    new_stock,
    raw,
    settled,
    told,
)

TAKE_A_NUT = {"call": "take", "item": "nuts", "count": 1}


def go(run, stock=None, **options):
    return sg.run_blocking(run, stock or new_stock(), "Take a nut", **options)


@pytest.mark.anyio
async def test_it_looks_up_and_then_acts_and_replies_in_two_calls():
    run, stock = in_rounds([NUTS, PRICE], finish("Here it is.", NUT)), new_stock()
    result = await settled(run, stock)
    assert (result.status, result.terminal_message) == ("success", "Here it is.")
    assert (counts(stock)["nuts"], result.revision, result.usage.calls) == (4, 1, 2)
    [answers] = told(run)
    assert answers.index("5 left") < answers.index("3 cents")
    assert result.citations == (sg.Citation("nuts"), sg.Citation("catalogue"))
    assert result.proposed == (TAKE_A_NUT,)


def test_its_own_lookups_see_its_writes_and_nobody_else_does_until_the_one_commit():
    stock, seen = new_stock(), []

    def last(request):
        seen.extend([request.messages[-1].content, counts(stock)])
        return finish("Done.")

    result = go(in_rounds(model=by_round([NUT], [NUT, NUTS, BOLT], last)), stock)
    assert "3 left" in seen[0] and seen[1] == FULL
    assert (counts(stock), len(stock.history())) == ({"nuts": 3, "bolts": 8}, 1)
    assert [effect.data["took"] for effect in result.effects] == ["nuts", "nuts", "bolts"]


def test_the_id_that_the_model_is_told_is_the_one_committed():
    run = in_rounds([TOO_MANY], [NUTS, Order(item="nuts")], finish("Ordered."))
    [order_id] = go(run).scene.orders
    assert order_id in told(run)[1]


def test_a_plain_scene_is_copied():
    scene = Stock(counts=FULL)
    assert go(in_rounds([NUT], finish("Done.")), scene).scene.counts["nuts"] == 4
    assert scene.counts == FULL


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"call": "take", "item": "nuts", "count": 99}, "too few nuts"),
        ({"call": "take", "item": "pins", "count": 1}, "pins"),
        ({"call": "take", "item": "nuts", "count": "1"}, "count"),
        ({"call": "take", "count": 1}, "item"),
        (TAKE_A_NUT | {"colour": "red"}, "colour"),
        ({"call": "steal"}, "steal"),
        ({"call": ["take"]}, "not offered"),
        ({"item": "nuts"}, "not offered"),
        ({"call": "count_of", "item": "pins"}, "pins"),
        ({"call": "price_of", "item": "gold"}, "Nobody sells it."),
    ],
)
def test_a_refused_call_skips_the_rest_of_its_reply_and_keeps_what_came_before(mistake, reason):
    skipped = {"call": "take", "item": "bolts", "count": 1}
    run = in_rounds(raw(TAKE_A_NUT, mistake, skipped), finish("One nut."))
    result = go(run)
    assert (result.unwrap().counts, result.proposed) == ({"nuts": 4, "bolts": 9}, (TAKE_A_NUT,))
    assert len(result.effects) == 1
    _, first, second, rest = told(run)[0].splitlines()
    assert "Refused" not in first and "Refused" in second and reason in second
    assert "skipped" in rest
    assert result.run_record.to_dict()["outcome"]["status"] == "success"


@pytest.mark.parametrize("refused", [TOO_MANY, PriceOf(item="gold")])
def test_an_ending_reply_with_a_refused_call_does_not_end_the_run(refused):
    run = in_rounds(finish("All of them!", BOLT, refused), finish("Just one.", NUT))
    result = go(run)
    assert (result.terminal_message, result.scene.counts) == ("Just one.", {"nuts": 4, "bolts": 8})
    assert "Refused" in told(run)[0] and "not finished" in told(run)[0]


def keep_a_bolt(transition):
    return [] if transition.after.counts["bolts"] else ["Keep a bolt."]


def in_pairs(scene, plan, context):
    return ["Take in pairs."] * (len(plan) % 2)


@pytest.mark.parametrize(
    ("options", "bad", "mend", "problem"),
    [
        ({"checks": [keep_a_bolt]}, 9, -1, "Keep a bolt."),
        ({"check_plan": in_pairs}, 1, 1, "Take in pairs."),
        ({}, -2000, 2001, "The room is full."),
    ],
    ids=["check", "check_plan", "record validator"],
)
@pytest.mark.parametrize("in_the_ending", [True, False])
def test_what_fails_at_the_end_is_told_and_can_be_mended(
    options, bad, mend, problem, in_the_ending
):
    wrong = Take(item="bolts", count=bad)
    opening = [finish("Early.", wrong)] if in_the_ending else [[wrong], finish("Early.")]
    run = in_rounds(*opening, finish("Mended.", Take(item="bolts", count=mend)), **options)
    result = go(run)
    assert (result.unwrap().counts["bolts"], result.terminal_message) == (9 - bad - mend, "Mended.")
    *before, at_the_end = told(run)
    assert problem in at_the_end and problem not in "".join(before)


@pytest.mark.parametrize(
    "ending", [give_up("I cannot."), raw(TAKE_A_NUT, next="give_up", message="I cannot.")]
)
def test_giving_up_commits_nothing_and_says_why(ending):
    stock, asked = new_stock(), []
    result = go(in_rounds([BOLT], ending), stock, approve=asked.append)
    assert (result.status, result.terminal_message) == ("success", "I cannot.")
    assert (result.committed, result.patch, result.effects, asked) == (False, None, (), [])
    assert (result.scene.counts, stock.history()) == (FULL, [])
    assert result.terminal_metadata["gave_up"]


@pytest.mark.parametrize("message", ["There are five.", ""])
def test_an_answer_with_no_operations_succeeds_with_no_commit(message):
    stock, asked = new_stock(), []
    result = go(in_rounds([NUTS, TOO_MANY], finish(message)), stock, approve=asked.append)
    assert (result.status, result.terminal_message) == ("success", message or None)
    assert (result.committed, result.patch, asked, stock.history()) == (False, None, [], [])
    assert "gave_up" not in result.terminal_metadata


@pytest.mark.parametrize(
    "last",
    [[NUT], [], finish("Done.", TOO_MANY), finish("Done.", Take(item="bolts", count=8))],
    ids=["goes on", "does nothing", "is refused", "fails a check"],
)
def test_running_out_of_rounds_commits_nothing(last):
    run = in_rounds([BOLT], last, finish("Too late."), max_rounds=2, checks=[keep_a_bolt])
    stock = new_stock()
    result = go(run, stock)
    assert_nothing_came_of(result, stock, "limit_exceeded")
    assert (result.error.metadata["limit"], result.usage.calls) == ("max_rounds", 2)
    assert result.patch is None


@pytest.mark.parametrize("most", [1, 2, 3])
def test_the_last_round_is_announced_and_may_finish(most):
    run = in_rounds(*[[NUTS]] * (most - 1), finish("Just in time.", NUT), max_rounds=most)
    assert go(run).committed
    warned = ["last round" in request.messages[-1].content for request in run.model.requests]
    assert warned == [False] * (most - 1) + [True]


def test_ten_rounds_by_default():
    assert go(in_rounds(*[[NUTS]] * 11)).usage.calls == 10


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("I took it.", "invalid_response"),
        ("", "invalid_response"),
        ("[]", "invalid_response"),
        (finish("Done.")[:-3], "invalid_response"),
        ('{"calls": [], "next": "give_up", "next": "finish", "message": ""}', "invalid_response"),
        (finish("Half of \ud83d"), "invalid_response"),
        ("{}", "schema_validation_failed"),
        ('{"operations": []}', "schema_validation_failed"),
        ('{"next": "finish", "message": "Done."}', "schema_validation_failed"),
        ('{"calls": [], "message": "Done."}', "schema_validation_failed"),
        ('{"calls": {}, "next": "finish", "message": ""}', "schema_validation_failed"),
        ('{"calls": [], "next": "finish", "message": "", "x": 1}', "schema_validation_failed"),
        (raw("take", next="finish"), "schema_validation_failed"),
        (raw(next="done"), "schema_validation_failed"),
        (raw(next=["finish"]), "schema_validation_failed"),
        (raw(next="finish", message=None), "schema_validation_failed"),
    ],
    ids=ascii,
)
def test_a_malformed_reply_fails_the_run_and_the_work_before_it(reply, kind):
    stock = new_stock()
    result = go(in_rounds([NUT], reply, finish("Done.")), stock)
    assert_nothing_came_of(result, stock, kind)
    assert result.usage.calls == 2


class Crash(sg.Operation[Stock]):
    def apply(self, scene, context):
        raise ZeroDivisionError


class BadRead(CountOf):
    def read(self, scene, context):
        raise ZeroDivisionError


class BadFetch(PriceOf):
    async def fetch(self, context):
        raise ZeroDivisionError


@pytest.mark.parametrize("call", [Crash(), BadRead(item="nuts"), BadFetch(item="nuts"), NUT])
def test_a_fault_in_the_application_ends_the_run_and_is_not_told_to_the_model(call):
    offered = {"operations": [Take, Crash], "lookups": [BadRead, BadFetch]}
    run = in_rounds(finish("Done.", BOLT, call), finish("Oh."), checks=[lambda _: 1 / 0], **offered)
    stock = new_stock()
    result = go(run, stock)
    assert_nothing_came_of(result, stock, "internal_error")
    assert ("ZeroDivisionError" in result.error.message, told(run)) == (True, [])


def test_an_answer_that_is_not_data_is_a_fault_too():
    class Names(sg.SceneLookup[Stock]):
        def read(self, scene, context):
            return (name for name in scene.counts)

    error = go(in_rounds([Names()], finish("Done."), lookups=[Names])).error
    assert error.kind == "internal_error"


def test_the_limit_on_operations_counts_over_all_rounds_and_not_lookups():
    replies = [NUT, NUTS], [NUTS, BOLTS], [NUT, NUT], finish("Two.")
    run = in_rounds(*replies, limits=sg.Limits(max_operations=2))
    assert go(run).unwrap().counts["nuts"] == 3
    assert ["max_operations" in answer for answer in told(run)] == [False, False, True]


@pytest.mark.parametrize("limit", [{"max_operations": 50}, {"max_prompt_chars": 4000}], ids=str)
def test_a_reply_of_too_many_calls_or_a_prompt_grown_too_long_fails_the_run(limit):
    stock = new_stock()
    result = go(in_rounds([NUT], [NUTS] * 90, finish("Done."), limits=sg.Limits(**limit)), stock)
    assert_nothing_came_of(result, stock, "limit_exceeded")
    assert ({result.error.metadata["limit"]}, result.usage.calls) == (limit.keys(), 2)
