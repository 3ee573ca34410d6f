"""A Run of several rounds has one record, in the released format, and one bill."""

from decimal import Decimal

import pytest

import sergent as sg
from sergent.testing import finish, give_up
from tests.policy.bank import Priced
from tests.run.rounds import (
    BOLT,
    NUT,
    NUTS,
    PRICE,
    TOO_MANY,
    Order,
    in_rounds,
    new_stock,
    raw,
)
from tests.run.run_parts import Watcher
from tests.spec.schemas import validator

OPENING = [NUTS, PRICE, BOLT], raw({"call": "steal"}), finish("All!", TOO_MANY, NUT)


def record_of(run, **options):
    return sg.run_blocking(run, new_stock(), "Go", **options).run_record.to_dict()


def rounds_in(record):
    return [step for step in record["steps"] if step["name"] == "execution_plan"]


@pytest.mark.parametrize(
    ("last", "options", "after", "kind"),
    [
        (finish("Done.", NUT), {}, ["patch", "commit"], None),
        (finish("Done.", NUT), {"commit": False}, ["patch"], None),
        (finish("Done."), {"approve": lambda _: False}, ["patch"], "declined"),
        (give_up("No."), {}, [], None),
        ([NUT], {}, [], "limit_exceeded"),
        ("{}", {}, [], "schema_validation_failed"),
        ("Hm.", {}, [], "invalid_response"),
    ],
)
def test_each_reply_is_a_step_of_one_valid_record(last, options, after, kind):
    watcher = Watcher()
    run = in_rounds(*OPENING, last, max_rounds=4, view=lambda scene, context: "A room.")
    record = record_of(run, observers=[watcher], **options)
    validator("record").validate(record)
    names = [step["name"] for step in record["steps"]]
    assert names == ["process_input", "intent", *["execution_plan"] * 4, *after]
    assert (record["outcome"]["error"] or {}).get("kind") == kind
    assert [result.run_id for result in watcher.results] == [record["run_id"]]


def test_a_step_holds_the_calls_of_its_own_reply_and_what_came_of_them():
    record = record_of(in_rounds(*OPENING, finish("Done.", NUT)))
    made = [step["input"]["value"]["calls"] for step in rounds_in(record)]
    assert [[(c["call"]["call"], bool(c["error"])) for c in calls] for calls in made] == [
        [("count_of", False), ("price_of", False), ("take", False)],
        [("steal", True)],
        [("take", True)],
        [("take", False)],
    ]
    assert record["outcome"]["terminal"]["message"]["value"] == "Done."


def test_every_prompt_can_be_rebuilt_from_the_record():
    replies = sg.Decision(proceed=True), *OPENING, finish("Done.")
    run, so_far = in_rounds(*replies, intent=sg.model_intent_source()), []
    for step, request in zip(rounds_in(record_of(run)), run.model.requests[1:], strict=True):
        so_far += step["model_call"]["payloads"]["request"]["value"]["messages"]
        assert so_far == [{"role": m.role, "content": m.content} for m in request.messages]


@pytest.mark.parametrize("call", [NUTS, Order(item="nuts")], ids=["lookups", "Operations"])
def test_the_record_grows_in_step_with_the_rounds(call):
    def size(rounds):
        run = in_rounds(*[[call]] * rounds, finish("Done."), max_rounds=100)
        result = sg.run_blocking(run, new_stock(), "Go")
        assert result.status == "success"
        return len(result.run_record.to_json())

    small, medium, large = map(size, (10, 30, 50))
    assert large - medium < 1.03 * (medium - small)


@pytest.mark.parametrize("last", [finish("Done.", NUT), give_up("No."), [NUT], "{}"])
def test_every_round_is_billed_however_the_run_ends(last):
    run = in_rounds(model=Priced("0.25", *OPENING, last), max_rounds=4)
    usage = sg.run_blocking(run, new_stock(), "Go").usage
    assert (usage.calls, usage.cost) == (4, Decimal(1))
