import io
import runpy

import anyio
import pytest

import sergent as sg
from examples import support_desk
from sergent.testing import ScriptedModel, finish
from tests.needs import ROOT
from tests.policy.bank import prompt_of


@pytest.fixture
def output_of(capsys, monkeypatch):
    def run(name, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_conversation(output_of):
    assert output_of("conversation").splitlines()[1:] == [
        "Clear out my basket: declined",
        "No, only the small ones: committed",
        "Left: coat",
    ]


def test_the_flows(output_of):
    assert output_of("flows").splitlines() == [
        "A room for 3: the den",
        "A room for 5: the study",
        "5 model calls, 2 commits",
    ]


def test_the_consent(output_of):
    lines = output_of("consent").splitlines()
    assert lines[:2] == ["Unapproved: failure", "Approved: success"]
    assert lines[-3:] == ["denied clerk shred", "approved manager shred", "allowed clerk shred"]


def test_the_transaction(output_of):
    assert output_of("transaction").splitlines() == [
        "Nothing was saved. Refused: There is no 'rob'.",
        "{'ann': 100, 'bob': 0}",
        "Saved.",
        "{'ann': 70, 'bob': 30}",
    ]


def test_the_desk_looks_up_acts_and_replies_in_two_calls_or_three_with_a_refusal(monkeypatch):
    model, calls_by_then = support_desk.script(), []
    monkeypatch.setattr(
        "builtins.input", lambda _: calls_by_then.append(len(model.requests)) or "y"
    )
    anyio.run(support_desk.main, model)
    assert (calls_by_then, len(model.requests)) == ([2, 2 + 3], 5)
    told = [request.messages[-1].content for request in model.requests]
    assert "#W2" not in prompt_of(model.requests[0]) and "#W2" in told[1]
    assert ["Refused" in text for text in told] == [False] * 4 + [True]


def test_the_desk_replies_and_emails_only_for_the_refund_that_was_approved(output_of):
    printed = output_of("support_desk", "y\nn\n")
    assert printed.count("May I go ahead") == 2
    assert "Desk: The lamp is cancelled." in printed and "So is the kettle" not in printed
    assert "(committed, 2 model calls, looked at ['order #W1', 'order #W2'])" in printed
    emails = [line for line in printed.splitlines() if line.startswith("Email")]
    assert emails == ["Email to c1@example.com: We have cancelled #W2 and refunded $25.00."]


def test_the_desk_refunds_nothing_when_nobody_answers(output_of):
    printed = output_of("support_desk")
    assert printed.count("(declined") == 2 and "Email" not in printed


def test_the_desk_neither_shows_nor_refunds_another_customer_s_order():
    theirs = support_desk.Refund(order_id="#W3", reason="no longer needed")
    model = ScriptedModel([support_desk.FindOrders(status="pending"), theirs], finish("Done."))
    run = support_desk.configure(model)
    assert not sg.run_blocking(run, support_desk.small_shop(), "Cancel #W3", target="c1").committed
    prompt = prompt_of(model.requests[-1])
    assert "Lamp" in prompt and "has no order #W3" in prompt
    assert "Tent" not in prompt and "180" not in prompt
