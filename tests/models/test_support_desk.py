"""The support desk example on an OpenAI-compatible server: a scripted one, and llama-server."""

import json

import anyio
import jsonschema
import pytest

import sergent as sg
from examples import support_desk
from examples.support_desk import Refund, small_shop
from sergent.models import OpenAICompatibleModel
from sergent.testing import finish, give_up
from tests.models.wires import CHAT, speaking
from tests.run.rounds import raw

FIND = raw({"call": "find_orders", "status": "pending"})


@speaking(CHAT)
def test_it_takes_the_model_that_its_help_names(server, wire, monkeypatch, capsys):
    lamp = finish("Cancelled.", Refund(order_id="#W2", reason="no longer needed"))
    server.script(*map(wire.reply, [FIND, lamp, give_up("Not the kettle.")]))
    monkeypatch.setenv("SERGENT_BASE_URL", server.url)
    monkeypatch.setattr("builtins.input", lambda _: "y")
    anyio.run(support_desk.main, "openai-compatible/local")
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Desk")]
    assert said == ["Desk: Cancelled.", "Desk: Not the kettle."]


# Without it, the smallest model spends its rounds on reciting every call that it is offered.
WORKED_EXAMPLE = [
    sg.Message("user", 'Target: "c9"\n\nRequest: I ordered the sofa by mistake. Cancel it.'),
    sg.Message("assistant", FIND),
    sg.Message("user", 'Results:\n1. find_orders: {"#W7":{"Desk":90.0},"#W8":{"Sofa":300.0}}'),
    sg.Message(
        "assistant",
        finish("The sofa is cancelled.", Refund(order_id="#W8", reason="ordered by mistake")),
    ),
]


@pytest.mark.slow
def test_llama_server_keeps_to_the_schema_streams_the_message_and_reuses_the_prompt(llama_url):
    """The model is too small to do the job, so nothing here needs it to refund the right order."""
    model = OpenAICompatibleModel("smol", base_url=llama_url)
    settings = sg.ModelSettings(max_output_tokens=300, timeout_seconds=100)
    run = support_desk.configure(model).evolve(max_rounds=2, settings=settings)

    async def follow():
        request = support_desk.REQUESTS[0]
        handle = sg.invoke_run(run, small_shop(), request, target="c1", messages=WORKED_EXAMPLE)
        return [delta async for delta in handle.deltas() if delta.kind == "message"], await handle

    deltas, result = anyio.run(follow)
    assert result.error is None or result.error.metadata.get("limit") == "max_rounds", result
    steps = result.run_record.to_dict()["steps"]
    first, second = (step["model_call"] for step in steps if step["model_call"])
    for call in (first, second):
        reply = json.loads(call["payloads"]["raw_response"])
        jsonschema.validate(reply, first["proposal_schema"]["json_schema"])
    assert second["usage"]["tokens"]["cache_read"] >= first["usage"]["tokens"]["input"]
    message = "" if reply["next"] == "continue" else reply["message"]
    assert "".join(delta for delta in deltas if delta.attempt == 2) == message

    cancelled = {key for key, order in result.scene.orders.items() if order.status == "cancelled"}
    refunded = {call["order_id"] for call in result.proposed} if result.committed else set()
    assert cancelled == refunded <= {"#W1", "#W2"}
