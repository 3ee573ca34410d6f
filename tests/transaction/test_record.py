"""A Transaction's Run Record. `outcome` holds each one to the schema."""

import json

import pytest

import sergent as sg
from sergent.testing import ScriptedModel, finish
from sergent_observability import redact
from tests.spec.schemas import validator
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    OPERATIONS,
    REFUSED,
    Add,
    AddCard,
    Board,
    Botch,
    Weather,
    calls,
    committed,
    new_board,
    outcome,
    saved,
)

pytestmark = pytest.mark.anyio


def planning_steps(result):
    return [
        step for step in result.run_record.to_dict()["steps"] if step["name"] == "execution_plan"
    ]


def events(step):
    return [(each["action"], each["call"]["call"]) for each in step["input"]["value"]["calls"]]


async def test_the_record_gains_no_key_and_with_no_model_names_none(scene, outside):
    async with sg.begin(KIT, scene, "Plan") as tx:
        steps = await calls(tx, Add(amount=1), DONE, Weather(city="Oslo"), REFUSED, FINISH)
        await tx.drop(steps[0])
        result = await tx.commit()

    record = result.run_record.to_dict()
    validator("record").validate(record)
    names = [step["name"] for step in record["steps"]]
    assert names == ["process_input", "execution_plan", "patch", "commit"]
    assert (record["model_name"], result.usage) == ("", sg.Usage())
    [step] = planning_steps(result)
    assert events(step) == [*(("made", each.name) for each in steps), ("dropped", "add")]
    texts = [each["text"] for each in step["input"]["value"]["calls"]]
    assert texts[:-1] == [each.text for each in steps]
    plan = step["output"]["value"]["derived_execution_plan"]["steps"]
    assert plan == list(result.proposed) == [{"call": "move", "card": "c1", "to": "done"}]


def test_each_model_reply_is_another_execution_plan_step_with_its_calls_in_input():
    model = ScriptedModel([DONE], [Add(amount=1), REFUSED], finish("Done.", FINISH))
    run = sg.configure_plan_capable_run(
        Board, model=model, operations=OPERATIONS, lookups=KIT.lookups
    )

    result = sg.run_blocking(run, new_board(), "Finish")

    assert outcome(result) == "success"
    names = [[name for _, name in events(step)] for step in planning_steps(result)]
    assert names == [["in_column"], ["add", "move"], ["move"]]
    assert all(step["model_call"] for step in planning_steps(result))


async def test_a_resumed_record_tells_the_patchs_calls_from_its_own():
    result = await committed(new_board(), FINISH, patch=await saved(new_board(), DONE))

    assert events(*planning_steps(result)) == [("resumed", "in_column"), ("made", "move")]


async def test_the_record_names_the_call_in_which_the_applications_code_failed():
    async with sg.begin(KIT, new_board()) as tx:
        with pytest.raises(ZeroDivisionError):
            await calls(tx, FINISH, Botch(how="crash"))

    assert events(*planning_steps(tx.result)) == [("made", "move"), ("failed", "botch")]


async def test_a_redacted_record_holds_no_argument_answer_or_refusal(outside):
    async with sg.begin(KIT, new_board(), "secret") as tx:
        await calls(tx, AddCard(title="secret"), Weather(city="secret"))
        await tx.call("show", {"card": "secret"})
        await tx.call("move", "secret")
        await tx.view()
        record = (await tx.commit()).run_record

    validator("record").validate(redacted := redact(record).to_dict())
    assert "secret" in record.to_json()
    assert "secret" not in json.dumps(redacted)
