import json
import shutil

import pytest

from sergent.flows import lookup_reply
from sergent.testing import finish, give_up
from sergent_harness import Case, InputError, add_case, evaluate, load_cases
from tests.compatibility import agenda
from tests.harness import shop
from tests.harness.shop import Order, Price, ask, recorded
from tests.needs import ROOT

V1, V2 = "sergent.eval_cases.v1", "sergent.eval_cases.v2"
SCENE = shop.shop().model_dump()
TEA = {"lookup": {"call": "price", "item": "tea", "currency": "EUR"}, "value": "3 EUR"}


def case(**fields):
    return Case(name="a", request="Order", scene=SCENE, **fields)


def problems(run, given, **options):
    return " ".join(evaluate(run, [given], **options).verdicts[0].problems)


def test_every_ending_becomes_a_case_that_passes_and_fetches_nothing(tmp_path):
    file, runs = tmp_path / "cases.json", recorded(tmp_path, shop.every_run_of_rounds)
    for run in runs[:10] + runs[11:]:
        add_case(file, run, with_replies=True)
    fetched = len(shop.fetched)
    evaluate(shop.run, load_cases(file)).check()
    assert len(shop.fetched) == fetched
    closed = shop.run.evolve(operations=[shop.NoOrder, shop.Restock])
    assert "operations at 0" in problems(closed, load_cases(file)[0])


def test_a_case_from_with_lookups_keeps_what_was_looked_up(tmp_path):
    file = tmp_path / "cases.json"
    *_, whole = recorded(
        tmp_path, lambda records: ask(records, *shop.research(), using=shop.researching)
    )
    add_case(file, whole, with_replies=True)
    fetched = len(shop.fetched)
    evaluate(shop.researching, load_cases(file)).check()
    assert len(shop.fetched) == fetched


def test_a_list_of_replies_serves_the_rounds_of_with_lookups_too():
    replies = [lookup_reply(Price(item="tea")), lookup_reply(), '{"proceed":false,"message":""}']
    [verdict] = evaluate(shop.researching, [case(replies=replies, answers=[TEA])]).verdicts
    assert verdict.passed and "3 EUR" in verdict.result.messages[0].content


def test_a_released_file_moves_to_the_new_format_only_when_it_must(tmp_path):
    file = shutil.copy(ROOT / "tests/compatibility/released/cases.json", tmp_path / "cases.json")
    released, [old] = file.read_text(), load_cases(file)

    def make(records):
        ask(records, "Sorry")
        ask(records, *shop.three_rounds()[:2], "Sorry")

    one_round, three_rounds = recorded(tmp_path, make)
    add_case(file, one_round, with_replies=True)
    assert json.loads(file.read_text())["format"] == V1
    add_case(file, three_rounds, with_replies=True)
    assert file.read_text().startswith(released.replace(V1, V2).rstrip("]} \n"))
    first, *added = load_cases(file)
    assert first == old
    evaluate(agenda.run, [first]).check()
    evaluate(shop.run, added).check()


def test_a_real_model_gets_the_kept_answers_and_may_ask_for_others(tmp_path):
    def asking(*items):
        return shop.run.evolve(model=shop.Billed([Price(item=i) for i in items], finish("Dear.")))

    given, fetched = case(answers=[TEA], expect={"max_tokens": 239}), len(shop.fetched)
    run = asking("tea", "milk")
    assert "found 240" in problems(run, given, cache=tmp_path)
    assert shop.fetched[fetched:] == ["milk"]
    assert "1. price: 3 EUR" in run.model.requests[1].messages[-1].content
    assert "No answer was recorded" in problems(asking(), given, cache=tmp_path, offline=True)
    assert shop.fetched[fetched:] == ["milk"]


@pytest.mark.parametrize(
    ("ending", "expect", "problem"),
    [
        (finish("One tea."), {"text": "one TEA", "operations": [{"call": "order"}]}, ""),
        (finish("One tea."), {"text": "milk"}, 'text: expected "milk" in "One tea."'),
        (give_up("No tea."), {"text": "no tea", "operations": []}, ""),
        (give_up("No tea."), {"operations": [{"call": "order"}]}, "found nothing"),
        ({"error": "refusal"}, {"error": "refusal"}, ""),
        (finish("", Price(item="milk")), {"status": "failure"}, "no_recorded_answer"),
    ],
)
def test_what_is_expected_of_the_end(ending, expect, problem):
    replies = [shop.raw({"call": "order", "item": "tea"}), ending]
    found = problems(shop.run, case(replies=replies, answers=[], expect=expect))
    assert problem in found if problem else not found


@pytest.mark.parametrize(
    ("format_", "fields", "told"),
    [
        (V1, {"replies": ["a"]}, f'Change the "format" to {V2!r}'),
        (V1, {"answers": []}, f'Change the "format" to {V2!r}'),
        (V2, {"replies": [{"calls": []}]}, "at replies: .*a list of texts"),
        (V2, {"answers": [{"lookup": {}}]}, "at answers/0: .*the name"),
        (V2, {"answers": [TEA | {"refusal": "No."}]}, "either"),
        (V2, {"answers": [TEA | {"valeu": 1}]}, "at answers/0/valeu"),
        ("sergent.eval_cases.v4", {}, "eval_cases.v4.*upgrade Sergent"),
    ],
)
def test_a_bad_case_is_refused(tmp_path, format_, fields, told):
    written = {"name": "a", "request": "b", "scene": SCENE} | fields
    (tmp_path / "cases.json").write_text(json.dumps({"format": format_, "cases": [written]}))
    with pytest.raises(InputError, match=told):
        load_cases(tmp_path / "cases.json")


def test_a_transaction_is_refused(tmp_path):
    def make(records):
        shop.transact(records, lambda tx: tx.call(Order(item="tea")))

    [transaction] = recorded(tmp_path, make)
    with pytest.raises(InputError, match="had no model"):
        add_case(tmp_path / "cases.json", transaction)


def test_what_was_spent_includes_the_rounds_of_with_lookups(sergent, tmp_path, monkeypatch):
    written = {"name": "a", "request": "Order", "scene": SCENE}
    (tmp_path / "cases.json").write_text(json.dumps({"format": V1, "cases": [written]}))
    monkeypatch.setattr(shop, "run", shop.researching.evolve(model=shop.Billed(*shop.research())))
    told = json.loads(sergent("eval", "tests.harness.shop:run", "cases.json", "--json").stdout)
    assert told["spent"]["cost"] == told["cases"][0]["usage"]["cost"] == "0.04"
