"""Gives a Run a reply, as text, for an Operation with any operands."""

import json

import pydantic

import sergent as sg
from sergent.testing import ScriptedModel


class Keep(sg.Operation[dict]):
    """Put the operands in the Scene, as they were decoded."""

    def apply(self, scene, context):
        scene.update(self)


def operation(annotation, default=...):
    """An Operation called `put`, with one operand, `value`."""
    return pydantic.create_model("Put", __base__=Keep, value=(annotation, default))


def configure(*operations, reply="", **options):
    return sg.configure_plan_capable_run(
        dict,
        model=ScriptedModel(reply),
        operations=operations,
        intent=sg.pass_through_intent_source(),
        **options,
    )


def answer(reply, *operations, **options):
    return sg.run_blocking(configure(*operations, reply=reply, **options), {}, "Do it")


def plan_text(value_text):
    return f'{{"operations": [{{"call": "put", "value": {value_text}}}]}}'


def put(annotation, value):
    return answer(plan_text(json.dumps(value)), operation(annotation))


def request_for(*operations, **options):
    run = configure(*operations, **options)
    sg.run_blocking(run, {}, "Do it")
    return run.model.requests[0]


def failure(result, kind):
    """The message of a Run that failed at its model call and changed nothing."""
    assert (result.status, result.stage) == ("failure", "plan_call"), result
    assert result.error.kind == kind, result
    assert (result.scene, result.revision, result.patch) == ({}, 0, None)
    assert model_call(result)["payloads"]["parsed_proposal"] is None
    return result.error.message


def model_call(result):
    return result.run_record.to_dict()["steps"][-1]["model_call"]
