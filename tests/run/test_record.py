"""The Run Record is `sergent.run_record.v1`, key for key."""

import json
import re

import anyio
import pytest
from pydantic import BaseModel, field_serializer

import sergent as sg
from sergent.models import ModelIdentity, ModelReply, Tokens
from sergent.testing import FunctionModel, ScriptedModel
from tests.needs import shared_data
from tests.run.run_parts import FINISH, Board, Gate, configure, new_authority, new_board, settled

pytestmark = pytest.mark.anyio
ALL_STEPS = ["process_input", "intent", "execution_plan", "patch", "commit"]

# Each shape of Run: how many steps start, and its status and error kind.
SHAPES = {
    "plain commit, pass-through Intent": (5, "success", None),
    "exact commit, model-backed Intent": (5, "success", None),
    "stop": (2, "success", None),
    "no target": (1, "failure", "no_target"),
    "schema failure": (3, "failure", "schema_validation_failed"),
    "verification failure": (4, "failure", "validation_error"),
    "stale": (5, "failure", "stale_patch"),
    "rebased": (5, "success", None),
    "merge conflict": (5, "failure", "merge_conflict"),
    "cancelled": (3, "cancelled", "cancelled"),
}


class Metered(ScriptedModel):
    """Reports what a provider would."""

    async def complete(self, request, listener):
        reply = await super().complete(request, listener)
        identity = ModelIdentity(provider="test", model="metered")
        tokens = Tokens(input=11, output=13)
        return ModelReply(text=reply.text, identity=identity, tokens=tokens, request_id="r1")


async def record_of(shape):
    scene, options, arguments = new_authority(), {"model": Metered([FINISH])}, {}
    if shape.startswith("plain"):
        scene = new_board()
    elif shape.startswith("exact") or shape == "stop":
        model = Metered(sg.Decision(proceed=shape != "stop"), [FINISH])
        options = {"model": model, "intent": sg.model_intent_source()}
    elif shape == "no target":
        options["targeting"] = sg.Targeting(lambda *_: None, lambda *_: True)
    elif shape == "schema failure":
        options["model"] = Metered('{"operations": [{"call": "fly"}]}')
    elif shape == "verification failure":
        options["checks"] = [lambda _: "Done is full"]
    elif shape == "cancelled":
        options["model"] = FunctionModel(gate := Gate())
    else:
        scene = new_authority(policy="strict" if shape == "stale" else "rebase")
        arguments["base"] = scene.read()
        with scene.edit() as draft:
            draft.scene.cards["c1" if shape == "merge conflict" else "c2"].column = "doing"
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(configure(**options), scene, "Finish", task_group=group, **arguments)
        if shape == "cancelled":
            await gate.reached.wait()
            handle.cancel()
    return (await handle).run_record


def skeleton(node, key=None):
    """The keys at every depth, the nulls, and the values that the format fixes."""
    free = {"derived_intent", "parsed_json", "json_schema", "scene_metadata", "messages"}
    free |= {"model_settings", "sdk_package", "sdk_version", "observation"}
    fixed = {"status", "kind", "flow", "commit_kind", "checkpoint", "operation_count"}
    if key in free:
        return key
    if isinstance(node, list):
        return [skeleton(item) for item in node]
    if not isinstance(node, dict):
        return node if key in fixed or "revision" in str(key) else type(node).__name__
    if key == "parsed_proposal":
        return sorted(node)
    if node.get("kind") == "schema_validation_failed":
        node = node | {"metadata": "free"}
    names = {"name": node["name"]} if "model_call" in node else {}
    return {name: skeleton(part, name) for name, part in node.items()} | names


@pytest.fixture(scope="module")
def samples():
    [path] = shared_data("records").glob("*.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    names = [line["payload"]["shape"] for line in lines if line["event"] == "sample"]
    records = [line["payload"]["run_record"] for line in lines if line["event"] == "run.end"]
    assert names == list(SHAPES)
    return dict(zip(names, records, strict=True))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("shape", SHAPES)
async def test_it_has_the_shape_that_another_implementation_writes(shape, samples):
    assert skeleton((await record_of(shape)).to_dict()) == skeleton(samples[shape])


KEYS = {
    "": "run_id model_name timing scene steps outcome cancellation",
    "timing": "started_at finished_at duration_ms",
    "scene": "scene_id revision_before revision_after",
    "steps": "name status timing input output error model_call",
    "output": "value value_type error status",
    "model_call": "proposal_schema model_name identity payloads usage attempts",
    "proposal_schema": "name json_schema",
    "identity": "provider model sdk_package sdk_version",
    "payloads": "request raw_response parsed_json parsed_proposal",
    "usage": "latency_ms tokens request_id",
    "attempts": "timing status retryable error",
    "compiled_patch": "base operation_count operation_ids operation_call_names "
    "operation_trace_ids operations",
    "outcome": "status error terminal",
    "cancellation": "requested_at checkpoint",
    "error": "kind message metadata",
}


def assert_well_formed(node, key=""):
    if isinstance(node, list):
        for item in node:
            assert_well_formed(item, key)
    elif isinstance(node, dict):
        assert key not in KEYS or node.keys() == set(KEYS[key].split())
        for name, part in node.items():
            if name != "derived_execution_plan":  # its steps are Operations
                assert_well_formed(part, name)
    elif key.endswith("_at"):
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", node)
    elif key.endswith("_ms"):
        assert type(node) is int and node >= 0
    elif key in ("run_id", "scene_id", "operation_ids"):
        assert re.fullmatch("[a-z][a-z0-9]*_[0-9a-f]{32}", node)


@pytest.mark.parametrize("shape", SHAPES)
async def test_its_keys_steps_and_statuses(shape):
    count, status, kind = SHAPES[shape]
    text = (await record_of(shape)).to_json()
    record = json.loads(text)
    assert text == json.dumps(record, sort_keys=True, separators=(",", ":"))
    assert_well_formed(record)
    steps, outcome = record["steps"], record["outcome"]
    assert [step["name"] for step in steps] == ALL_STEPS[:count]
    assert [step["status"] for step in steps] == ["success"] * (count - 1) + [status]
    assert (outcome["status"], (outcome["error"] or {}).get("kind")) == (status, kind)
    assert (record["scene"]["revision_after"] is None) == (status != "success")


async def test_a_lone_surrogate_anywhere_is_escaped():
    board = Board(cards={"c1": {"notes": ["\ud83d"]}, "\ud83d": {}})
    result = await settled(configure(), board, "Finish \ud83d", target="\ud83d")
    assert result.committed
    text = result.run_record.to_json()
    assert text.isascii()
    assert json.loads(text)["steps"][0]["input"]["value"] == {"observation": "Finish \ud83d"}


async def test_an_image_is_counted_and_never_kept():
    image = sg.Image(media_type="image/png", data=b"pixels")
    record = (await settled(configure(), new_board(), images=[image])).run_record
    request = record.to_dict()["steps"][2]["model_call"]["payloads"]["request"]["value"]
    assert request["messages"][-1]["images"] == [{"media_type": "image/png", "bytes": 6}]
    assert "pixels" not in record.to_json()


async def test_a_value_with_no_json_form_is_described():
    record = (await settled(configure(), new_board(), target=range(3))).run_record.to_dict()
    target = record["steps"][0]["output"]["value"]["selected_target"]
    assert target == {"type": "range", "repr": "range(0, 3)"}


async def test_capture_never_fails_a_run():
    class Awkward:
        def __repr__(self):
            raise RuntimeError("No text")

    class Intent(BaseModel, arbitrary_types_allowed=True):
        part: Awkward
        count: int = 0

        @field_serializer("count")
        def refuse(self, count):
            raise RuntimeError("No JSON")

    source = sg.pass_through_intent_source(Intent(part=Awkward()))
    result = await settled(configure(intent=source), new_board())
    output = result.run_record.to_dict()["steps"][1]["output"]
    assert result.committed
    assert output["status"] == output["error"]["kind"] == "capture_error"


async def test_a_stop_records_its_message():
    source = sg.pass_through_intent_source(sg.Decision(proceed=False, message="Not now."))
    record = (await settled(configure(intent=source), new_board())).run_record.to_dict()
    assert record["outcome"]["terminal"]["message"]["value"] == "Not now."
