"""What a file keeps of rounds and calls, and what the command shows of it."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from sergent.flows import flow, invoke
from sergent.testing import finish, give_up
from sergent_harness import RecordFile, read_runs
from tests.harness import shop
from tests.harness.shop import Order, Restock, ask, recorded
from tests.spec.schemas import valid_lines

HOSTILE = "[bold]x[/nope] \x1b]0;title\x07 \u202e\n2. order"


def everything(records, item):
    results = shop.every_run_of_rounds(records, item)
    shop.every_transaction(records, item)
    replies = shop.research(item)
    results.append(ask(records, *replies, using=shop.researching, scene=shop.shop(item)))
    assert not any(result.observer_errors for result in results)


@pytest.mark.parametrize("capture", ["redacted", "full"])
def test_content_is_kept_only_on_request(tmp_path, capture):
    with RecordFile(tmp_path, capture=capture) as records:
        everything(records, "hunter2")
    assert len(valid_lines(records.path)) == 3 * 28
    assert ("hunter2" in records.path.read_text()) == (capture == "full")


def test_redaction_keeps_the_course_of_the_calls(tmp_path, sergent):
    runs = recorded(tmp_path, shop.every_run_of_rounds, "redacted")
    steps = runs[0].run_record.to_dict()["steps"]
    calls = [call for step in steps[2:5] for call in step["input"]["value"]["calls"]]
    assert [(call["call"], call["kind"], bool(call["error"])) for call in calls[1:4]] == [
        (
            {"call": "price", "item": "[redacted]", "currency": "[redacted]"},
            "outside_lookup",
            False,
        ),
        ({"call": "order", "item": "[redacted]"}, "operation", False),
        ({"call": "order"}, "operation", True),
    ]
    assert all(call["timing"]["started_at"] for call in calls)
    listed = json.loads(sergent("runs", ".", "--json").stdout)["runs"]
    assert (listed[2]["gave_up"], listed[5]["refused"]) == (True, ["[redacted]", "price"])
    shown = sergent("show", ".", runs[0].run_id).stdout
    assert "Round 2\n  1. order\n  2. order  (refused: validation_error)\n" in shown


def test_every_model_call_is_counted(tmp_path, sergent):
    [run] = recorded(tmp_path, lambda records: ask(records, *shop.three_rounds()))
    usage = run.usage
    assert (usage.calls, usage.input_tokens, usage.cost) == (3, 300, Decimal("0.03"))
    assert [each["call"] for each in run.operations] == ["order", "restock"]
    recorded(tmp_path, lambda records: ask(records, *shop.research(), using=shop.researching))
    recorded(tmp_path, shop.every_transaction)
    listed = sergent("runs", ".").stdout
    assert "Model calls: 7\nTokens: 700 in, 140 out\nCost: $0.07\n" in listed
    assert listed.count("lookup_round") == 2 and listed.count("unchanged") == 1
    priced = json.loads(sergent("runs", ".", "--call", "price", "--model", "acme", "--json").stdout)
    assert priced["totals"]["runs"] == 2


@pytest.mark.parametrize(
    ("using", "replies"), [(shop.run, shop.three_rounds()), (shop.researching, shop.research())]
)
def test_the_base_scene_is_written_once(tmp_path, using, replies):
    with RecordFile(tmp_path, capture="full") as records:
        assert ask(records, *replies, using=using).committed
    assert records.path.read_text().count("unseen") == 1


@pytest.mark.anyio
async def test_a_flow_of_the_same_name_is_no_round_of_lookups(tmp_path):
    with RecordFile(tmp_path, capture="full") as records, flow("mine"), flow("lookup[0]"):
        scripted = shop.run.evolve(model=shop.Billed(finish("Done.", Order(item="tea"))))
        await invoke(scripted, shop.shop(), "Order", observers=[records])
    [run] = read_runs(records.path)
    assert run.flow_path == "mine/lookup[0]" and run.changes


def test_show_tells_each_round(tmp_path, sergent):
    runs = recorded(tmp_path, shop.every_run_of_rounds)

    def shown(index, *flags):
        return sergent("show", ".", runs[index].run_id, *flags).stdout

    assert 'Round 1\n  1. count {"item": "tea"}\n       {"tea":2}\n' in shown(0)
    assert "(refused: validation_error)\n       There is no no tea left" in shown(0)
    assert "Not made: 1 more call." in shown(0) and "Message\n  Ordered tea.\n" in shown(0)
    assert shown(0).count("100 tokens in") == 3 and "Reply for" not in shown(0) + shown(4)
    assert "Prompt for round 3: user\n  Results:" in shown(0, "--prompts")
    assert shown(3).startswith("success: gave_up")
    assert "sent back. Your changes cannot be saved as they are: too many tea\n" in shown(6)
    assert "Reply for round 2\n  Sorry, tea" in shown(7)
    assert json.loads(shown(0, "--json"))["terminal_message"] == "Ordered tea."


def test_show_tells_of_a_transaction_and_of_with_lookups(tmp_path, sergent):
    recorded(tmp_path, shop.every_transaction)
    resumed = list(read_runs(tmp_path))[9]
    shown = sergent("show", ".", resumed.run_id).stdout
    assert "Model    none" in shown and "Tokens" not in shown and "Request" not in shown
    assert '3. order {"item": "tea"}  (resumed)' in shown and "(dropped)" in shown
    *_, whole = recorded(
        tmp_path, lambda records: ask(records, *shop.research(), using=shop.researching)
    )
    assert 'Lookups\n  1. count {"item": "tea"}' in sergent("show", ".", whole.run_id).stdout


def test_text_stays_text_in_the_terminal(tmp_path, sergent):
    replies = shop.raw({"call": HOSTILE}), [Order(item=HOSTILE)], finish(HOSTILE)
    [run] = recorded(tmp_path, lambda records: ask(records, *replies, request=""))
    shown = sergent("show", ".", run.run_id).stdout + sergent("runs", ".").stdout
    assert "[bold]x[/nope] \\x1b]0;title" in shown and not {"\x1b", "\x07", "\u202e"} & set(shown)
    assert "\n  2. order" not in shown.partition("Message")[0]


@pytest.mark.parametrize(
    ("using", "replies", "told", "stock"),
    [
        (
            shop.run,
            [[Order(item="tea")], finish("Two more.", Restock(item="tea", count=2))],
            "Message\n  Two more.",
            3,
        ),
        (
            shop.run,
            [[Order(item="tea")], give_up("No.")],
            "gave up, and nothing is changed. No.",
            2,
        ),
        (shop.run, [finish("")], "no change and no message", 2),
        (shop.researching, shop.research(), "Wrote", 1),
    ],
)
def test_the_run_command(sergent, monkeypatch, using, replies, told, stock):
    def command(*flags):
        Path("shop.json").write_text(shop.shop().model_dump_json())
        monkeypatch.setattr(shop, "run", using.evolve(model=shop.Billed(*replies)))
        return sergent("run", "tests.harness.shop:run", "--scene", "shop.json", "Go", "-y", *flags)

    assert told in command().stdout
    assert json.loads(Path("shop.json").read_text())["stock"]["tea"] == stock
    assert json.loads(command("--json").stdout)["usage"]["calls"] == len(replies)
