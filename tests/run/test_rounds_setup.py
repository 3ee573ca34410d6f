"""Configuring a Run of several rounds: its defaults, and the prompt that comes of them."""

from itertools import pairwise

import pytest

import sergent as sg
from sergent.flows import with_lookups
from sergent.testing import ScriptedModel, finish
from tests.run.rounds import (
    BOLT,
    NUT,
    NUTS,
    TOO_MANY,
    CountOf,
    Stock,
    Take,
    assert_nothing_came_of,
    in_rounds,
    new_stock,
)

KEYWORDS = [{"lookups": [CountOf]}, {"lookups": []}, {"max_rounds": 3}]


def one_plan(*replies, **options):
    model = ScriptedModel(*replies)
    return sg.configure_plan_capable_run(Stock, model=model, operations=[Take], **options)


def evolved(*replies, **options):
    return one_plan(*replies).evolve(**options).evolve(instructions="Be brief.")


def requests_of(run, **options):
    sg.run_blocking(run, new_stock(), "Take a nut", **options).unwrap()
    return run.model.requests


@pytest.mark.parametrize("keyword", KEYWORDS, ids=str)
@pytest.mark.parametrize("make", [one_plan, evolved])
def test_either_keyword_means_the_view_rule_no_view_and_no_decision(make, keyword):
    run = make(finish("Done.", NUT), **keyword)
    [request] = requests_of(run)
    assert (run.rebase, run.toolkit.rebase) == ("view", "view")
    assert request.messages[-1].content == "Request: Take a nut"
    assert "bolts" not in repr(request.messages)


@pytest.mark.parametrize("at_first", [True, False])
def test_what_was_chosen_is_kept(at_first):
    chosen = {
        "rebase": "rows",
        "intent": sg.model_intent_source(),
        "view": lambda scene, context: "A stockroom.",
    }
    replies = sg.Decision(proceed=True, message="On it."), finish("Done.", NUT)
    run = one_plan(*replies, **chosen, max_rounds=3 if at_first else None).evolve(max_rounds=4)
    decision, round_ = requests_of(run)
    assert (run.rebase, decision.schema_name) == ("rows", "Decision")
    assert all(part in round_.messages[-1].content for part in ("A stockroom.", "On it."))


def test_a_decision_to_stop_means_no_rounds():
    run = in_rounds(sg.Decision(proceed=False, message="No."), intent=sg.model_intent_source())
    result = sg.run_blocking(run, new_stock(), "Take a nut")
    assert (result.status, result.terminal_message, result.usage.calls) == ("success", "No.", 1)


@pytest.mark.parametrize("keyword", KEYWORDS, ids=str)
def test_without_the_keywords_it_is_a_run_of_one_plan_again(keyword):
    replies = sg.Decision(proceed=True), [NUT]
    back = one_plan(*replies, **keyword).evolve(**dict.fromkeys(keyword))
    assert (back.rebase, requests_of(back)) == ("rows", requests_of(one_plan(*replies)))
    assert not any(request.continues for request in back.model.requests)


@pytest.mark.parametrize(
    "mistake",
    [
        *({"max_rounds": count} for count in (0, -1, 1.5, True, "3")),
        *({"lookups": listed} for listed in (CountOf, [NUTS], [Take], [CountOf, CountOf])),
        {"lookups": [type("Take", (CountOf,), {"__module__": __name__})]},
        {"operations": [Take, CountOf]},
    ],
    ids=str,
)
def test_a_wiring_mistake_raises_at_once(mistake):
    with pytest.raises((TypeError, ValueError)):
        in_rounds(**mistake)


def test_rounds_and_with_lookups_do_not_mix():
    with pytest.raises(ValueError, match="lookups="):
        with_lookups(in_rounds(), [CountOf])
    with pytest.raises(ValueError, match="lookups="):
        with_lookups(one_plan(), [CountOf]).evolve(max_rounds=2)


def test_lookups_may_be_given_by_a_generator():
    run = in_rounds(lookups=iter([CountOf])).evolve(max_rounds=2)
    assert [tool.name for tool in run.toolkit.tools() if tool.read_only] == ["count_of"]


def test_a_missing_target_is_found_before_the_model_is_paid():
    targeting = sg.Targeting(lambda scene, request: "pins", lambda scene, key: key in scene.counts)
    run, stock = in_rounds(finish("Done.", NUT), targeting=targeting), new_stock()
    assert_nothing_came_of(sg.run_blocking(run, stock, "Go"), stock, "patch_validation")
    assert run.model.requests == []


def test_the_prompt_only_grows_at_its_end():
    replies = [NUTS], [NUT, TOO_MANY], [], finish("All!", TOO_MANY), finish("One.")
    run = in_rounds(
        *replies,
        max_rounds=len(replies),
        view=lambda scene, context: scene.counts,
        examples=[("Take a bolt", [BOLT])],
    )
    image, earlier = sg.Image(media_type="image/png", data=b"PNG"), sg.Message("user", "Hello")
    requests = requests_of(run, messages=[earlier], images=[image])
    assert (requests[0].messages[-2], requests[0].messages[-1].images) == (earlier, (image,))
    assert len(requests) == len(replies)
    for before, after in pairwise(requests):
        *kept, reply, answer = after.messages
        assert (tuple(kept), after.schema_json) == (before.messages, before.schema_json)
        assert (reply.role, answer.role, bool(answer.content)) == ("assistant", "user", True)
    assert requests[-1].messages[-2].content == replies[-2]


def test_an_example_is_shown_as_a_reply_that_the_run_would_take():
    [request] = requests_of(in_rounds(finish("No."), examples=[("Take a bolt", [BOLT])]))
    copied = in_rounds(request.messages[request.stable_messages - 1].content)
    assert sg.run_blocking(copied, new_stock(), "Take a bolt").patch.operations == (BOLT,)
