import io
import runpy

import anyio
import pytest

from examples import support_desk
from sergent.flows import invoke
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


def test_the_desk_looks_up_orders_asks_before_a_refund_and_emits_the_email(output_of):
    printed = output_of("support_desk", "n\ny\n")
    assert printed.count("May I go ahead") == 2
    assert "declined (looked at: order #W1, order #W2)" in printed
    emails = [line for line in printed.splitlines() if line.startswith("Email")]
    assert emails == ["Email to c1@example.com: We have cancelled #W2 and refunded $25.00."]


def test_the_desk_refunds_nothing_when_nobody_answers(output_of):
    printed = output_of("support_desk")
    assert printed.count("Desk: declined") == 2 and "Email" not in printed


def test_the_desk_neither_shows_nor_refunds_another_customer_s_order():
    run = support_desk.configure(support_desk.script("#W3"))
    done = anyio.run(lambda: invoke(run, support_desk.small_shop(), "Cancel #W3", target="c1"))
    assert "has no order #W3" in done.result.error.message
    prompt = prompt_of(run.model.requests[-1])
    assert "Lamp" in prompt and "Tent" not in prompt
