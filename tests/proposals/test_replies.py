"""A reply is exactly one JSON object within the limits, or the Run fails and says why."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sergent as sg
from tests.proposals.proposing import answer, configure, failure, model_call, operation, plan_text

Put = operation(str | float)
PLAN = plan_text('"a"')
STEP = '{"call": "put", "value": 1}'
DEFAULTS = sg.Limits()


def steps(count):
    return f'{{"operations": [{",".join([STEP] * count)}]}}'


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("", "empty"),
        ("Sure, I moved it.", "character 0"),
        (f"Here it is: {PLAN}", "character 0"),
        (f"{PLAN} Done!", "Extra data"),
        (PLAN + PLAN, "Extra data"),
        (PLAN[:-5], "Unterminated"),
        (f"[{PLAN}]", "another kind"),
        (f"<think>{PLAN}</think>{PLAN}", "<think>"),
        (f"```json\n{PLAN}\n```", "fence"),
        (plan_text('"a", "value": "b"'), "'value' twice"),
        (plan_text('"a", "v\\u0061lue": "b"'), "'value' twice"),
        (plan_text('"a",'), "character"),
        (plan_text("NaN"), "NaN is not a finite"),
        (plan_text("-Infinity"), "Infinity is not a finite"),
        (plan_text("1e999"), "1e999 is not a finite"),
        (plan_text("9" * 50_000), "digits"),
        (plan_text('"\\ud83d"'), "lone surrogate"),
        (plan_text('"\ud83d"'), "lone surrogate"),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_what_is_not_one_json_object_is_refused_and_recorded_untouched(reply, cause):
    result = answer(reply, Put)
    assert cause in failure(result, "invalid_response")
    assert model_call(result)["payloads"]["raw_response"] == reply
    assert result.run_record.to_json().isascii()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("{}", "at least one"),
        ('{"operations": []}', "at least one"),
        (f'{{"operations": {STEP}}}', "a list"),
        (f'{{"operations": [{STEP}], "why": ""}}', 'just "operations"'),
        (f'{{"operations": [{STEP}, {{"call": "fly"}}]}}', "2 has the unknown call 'fly'"),
        ('{"operations": [{"call": ["put"]}]}', "offers put"),
        ('{"operations": [null]}', "offers put"),
        ('{"operations": [{"call": "put"}]}', "put.value: Field required"),
        (plan_text('1, "why": ""'), "put.why: there is no such field"),
    ],
)
def test_an_object_that_is_no_plan_is_refused_whole(reply, cause):
    result = answer(reply, Put)
    assert cause in failure(result, "schema_validation_failed")
    assert model_call(result)["payloads"]["parsed_json"] == json.loads(reply)


@pytest.mark.parametrize(
    "text", ["```sh\nls\n```", "<think>no</think>", "😀 \u2028 \0", '\\"' + "[{" * 100, "\\ud83d"]
)
@pytest.mark.parametrize("escaped", [True, False])
def test_text_inside_a_string_is_left_alone(text, escaped):
    reply = "\r\n " + plan_text(json.dumps(text, ensure_ascii=escaped)) + "\n"
    assert answer(reply, Put).unwrap() == {"value": text}


@settings(max_examples=100)
@given(st.integers(0, len(PLAN)), st.integers(0, 3), st.text('{}[]",:\\ut1-e\ud83d ', max_size=3))
def test_no_damage_to_a_reply_is_an_internal_error(start, length, inserted):
    reply = PLAN[:start] + inserted + PLAN[start + length :]
    result = answer(reply, Put)
    if result.error:
        assert result.error.kind in ("invalid_response", "schema_validation_failed")
    else:
        assert result.scene["value"] == json.loads(reply)["operations"][0]["value"]


def test_the_default_limits():
    assert (DEFAULTS.max_reply_bytes, DEFAULTS.max_depth) == (2**20, 64)
    assert (DEFAULTS.max_operations, DEFAULTS.max_prompt_chars) == (256, 400_000)


@pytest.mark.parametrize(
    ("limit", "reply"),
    [
        ("max_reply_bytes", lambda size: PLAN.ljust(size)),
        ("max_reply_bytes", lambda size: plan_text(f'"{"é" * 1000}"').ljust(size - 1000)),
        ("max_depth", lambda depth: plan_text("[" * (depth - 3) + "]" * (depth - 3))),
        ("max_operations", steps),
    ],
    ids=["bytes", "bytes and not characters", "depth", "operations"],
)
def test_a_reply_may_reach_a_limit_but_not_pass_it(limit, reply):
    allowed = getattr(DEFAULTS, limit)
    at_limit = answer(reply(allowed), Put).error
    assert at_limit is None or at_limit.kind == "schema_validation_failed"
    for size in (allowed + 1, allowed * 10):
        result = answer(reply(size), Put)
        assert f"sg.Limits({limit}=" in failure(result, "limit_exceeded")
        assert result.error.metadata == {"limit": limit, "allowed": allowed}
    raised = answer(reply(allowed + 1), Put, limits=sg.Limits(**{limit: allowed + 1})).error
    assert raised == at_limit or raised.kind == at_limit.kind


def test_an_oversized_reply_is_not_recorded():
    result = answer(plan_text(f'"{"x" * 10 * DEFAULTS.max_reply_bytes}"'), Put)
    assert model_call(result)["payloads"]["raw_response"] is None
    assert len(result.run_record.to_json()) < 10_000


@pytest.mark.parametrize("reply", ["[" * 1_000_000, '{"a":' * 200_000], ids=["arrays", "objects"])
def test_nesting_that_would_overflow_the_stack_is_refused(reply):
    failure(answer(reply, Put), "limit_exceeded")
    failure(answer(reply, Put, limits=sg.Limits(max_depth=10**7)), "invalid_response")


@pytest.mark.parametrize("source", ["scene", "request", "messages", "instructions"])
def test_an_oversized_prompt_is_refused_before_any_call(source):
    text = dict.fromkeys(["scene", "request", "messages", "instructions"], "")
    text[source] = "x" * 10 * DEFAULTS.max_prompt_chars
    run = configure(Put, reply=PLAN, instructions=text["instructions"])
    messages = [sg.Message("user", text["messages"])]
    result = sg.run_blocking(run, {"text": text["scene"]}, text["request"], messages=messages)
    assert (result.error.kind, run.model.requests) == ("limit_exceeded", [])
    assert "view=" in result.error.message
    assert "max_prompt_chars" in result.error.message


def test_a_view_brings_a_large_scene_under_the_limit():
    run = configure(Put, reply=PLAN, view=lambda scene, context: list(scene))
    assert sg.run_blocking(run, {"text": "x" * 4_000_000}, "Do it").committed
