import json
from types import SimpleNamespace

import pytest
from jsonschema import Draft202012Validator

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_observability import redact
from tests.needs import ROOT
from tests.spec.schemas import SCHEMAS, validator

FILES = sorted((ROOT / "spec" / "conformance").glob("*.json"))
CASES = [case for file in FILES for case in json.loads(file.read_text())["cases"]]


class Put(sg.Operation[dict]):
    key: str
    value: int

    def apply(self, scene, context):
        scene["rows"][self.key] = self.value


class Remove(sg.Operation[dict]):
    key: str

    def apply(self, scene, context):
        del scene["rows"][self.key]


class Copy(sg.Operation[dict]):
    source: str
    key: str

    def apply(self, scene, context):
        scene["rows"][self.key] = scene["rows"][self.source]


class Add(sg.Operation[dict], commutes=True):
    amount: int

    def apply(self, scene, context):
        scene["total"] += self.amount


def at_most_100(transition):
    if transition.after["total"] > 100:
        yield "The total is over 100."


def configured(replies, asks_intent=False, rule="rows"):
    return sg.configure_plan_capable_run(
        dict,
        model=ScriptedModel(*replies),
        operations=[Put, Remove, Copy, Add],
        intent=sg.model_intent_source() if asks_intent else sg.pass_through_intent_source(),
        rebase=rule,
    )


async def perform(case, authority):
    def progress(snapshot):
        if case.get("cancel") and snapshot.stage == "dry_run":
            handle.cancel()

    base = authority.read()
    if others := case.get("meanwhile"):
        await sg.invoke_run(configured([json.dumps({"operations": others})]), authority, "Other")
    handle = sg.invoke_run(
        configured(case["replies"], case.get("asks_intent"), case.get("rule", "rows")),
        authority,
        case["name"],
        base=base,
        run_id=sg.run_id_from(case["name"]),
        approve=(lambda preview: case["approve"]) if "approve" in case else None,
        observers=[SimpleNamespace(progress=progress, finished=lambda result: None)],
    )
    return await handle


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_case(case):
    policy = case.get("policy", "strict")
    authority = sg.SharedSceneAuthority(case["scene"], policy=policy, checks=[at_most_100])
    for _ in range(case.get("times", 1)):
        result = await perform(case, authority)

    record = result.run_record.to_dict()
    last = record["steps"][-1]["output"]
    assert {
        "status": result.status,
        "stage": result.stage,
        "error": result.error and result.error.kind,
        "commit_kind": last and last["value"].get("commit_kind"),
        "revision": authority.read().revision,
        "scene": authority.read().scene,
    } == case["expect"]
    validator("record").validate(record)
    validator("record").validate(redact(result.run_record).to_dict())
    for call in filter(None, (step["model_call"] for step in record["steps"])):
        validator("dialect").validate(call["proposal_schema"]["json_schema"])
    if result.patch:
        validator("patch").validate(json.loads(result.patch.to_json()))


def test_the_schemas_are_schemas_and_refuse_what_they_should():
    for schema in SCHEMAS.values():
        Draft202012Validator.check_schema(schema)
    result = sg.run_blocking(configured([[Add(amount=1)]]), {"total": 0}, "Go")
    texts = {"record": result.run_record.to_json(), "patch": result.patch.to_json()}
    for name, old, new in [
        ("record", '"cancellation":null,', ""),
        ("record", '"attempts"', '"cost":1,"attempts"'),
        ("record", '"commit_kind":"plain"', '"commit_kind":"merged"'),
        ("record", 'Z"', '+00:00"'),
        ("patch", '"run_id":"run_', '"run_id":"run-'),
    ]:
        assert not validator(name).is_valid(json.loads(texts[name].replace(old, new))), new
    assert not validator("dialect").is_valid({"type": "object", "properties": {}, "required": []})
