import json
import shutil
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

import sergent as sg
from sergent.testing import finish, give_up
from sergent_harness import Case, InputError, add_case, evaluate, load_cases, read_runs, replay
from tests.compatibility import agenda
from tests.harness import app, shop
from tests.harness.shop import Order, ask, recorded
from tests.needs import ROOT

V1, V2, V3 = (f"sergent.eval_cases.v{number}" for number in (1, 2, 3))
SALES, STOCK = {"notify": "sales"}, {"notify": "stock"}


@dataclass
class Paid:
    order: str
    total: Decimal


class Refunded(Paid):
    pass


class Mail(BaseModel):
    to: set[str]
    at: datetime
    token: SecretStr


def emitting(*effects):
    """A Run whose `move` emits these. A function is given the context."""

    class Emit(app.Move, call="move"):
        """Move a card."""

        def apply(self, scene, context):
            super().apply(scene, context)
            for effect in effects:
                context.emit(effect(context) if callable(effect) else effect)

    return app.run.evolve(operations=[Emit])


def problems(run, case):
    return list(evaluate(run, [case]).verdicts[0].problems)


def drawn(folder, run, with_replies=True, **options):
    record = app.recorded(folder, "c1 to done", using=run, **options)
    add_case(folder / "cases.json", record, with_replies=with_replies)
    return load_cases(folder / "cases.json")[-1]


@pytest.mark.parametrize("with_replies", [True, False])
@pytest.mark.parametrize(
    ("was", "today", "told"),
    [
        ([SALES], [STOCK], ['0/data/notify: expected "sales", found "stock"']),
        ([SALES], [SALES | {"cc": "all"}], ['0/data/cc: expected nothing, found "all"']),
        ([SALES], [], ['0: expected {"data": {"notify": "sales"}}, found nothing']),
        ([], [SALES], ['0: expected nothing, found {"data": {"notify": "sales"}}']),
        ([1], [1, 1], ['1: expected nothing, found {"data": 1}']),
        ([1, 2], [2, 1], ["0/data: expected 1, found 2", "1/data: expected 2, found 1"]),
        (["\xe9"], ["e\u0301"], [r'0/data: expected "\u00e9", found "e\u0301"']),
        ([None], [False], ["0/data: expected null, found false"]),
    ],
)
def test_a_drawn_case_fails_once_the_effects_differ(tmp_path, was, today, told, with_replies):
    case = drawn(tmp_path, emitting(*was), with_replies)
    assert problems(emitting(*was), case) == []
    assert problems(emitting(*today), case) == [f"effects at {each}" for each in told]


def test_new_ids_the_time_and_typed_values_come_back_and_a_secret_is_not_kept(tmp_path):
    def run(total):
        return emitting(
            lambda context: Paid(context.new_id("order"), Decimal(total)),
            lambda context: Mail(to=set("abcdef"), at=context.now, token="opensesame"),
        )

    now = datetime(2026, 3, 28, 8, tzinfo=ZoneInfo("Europe/Paris"))
    case = drawn(tmp_path, run("1.50"), now=now)
    assert case.expect.effects[1].data == {
        "to": list("abcdef"),
        "at": "2026-03-28T08:00:00+01:00",
        "token": "**********",
    }
    assert problems(run("1.50"), case) == []
    assert problems(run("15"), case) == ['effects at 0/data/total: expected "1.50", found "15"']


ANY = {"$any": True}


@pytest.mark.parametrize(
    ("wanted", "told"),
    [
        ({"type": "Paid", "data": {"order": ANY, "total": "2"}}, None),
        ({"type": "Paid"}, None),
        ({"type": "Refunded"}, '0/type: expected "Refunded", found "Paid"'),
        ({"data": {"order": ANY, "total": "3"}}, '0/data/total: expected "3", found "2"'),
        ({"data": {"order": ANY}}, '0/data/total: expected nothing, found "2"'),
        (
            {"data": {"order": ANY, "total": ANY, "tax": ANY}},
            '0/data/tax: expected {"$any": true}, found nothing',
        ),
    ],
)
def test_a_written_case_may_name_the_class_and_leave_a_value_open(wanted, told):
    run = emitting(lambda context: Paid(context.new_id("order"), Decimal(2)))
    case = Case(
        name="a", request="c1 to done", scene=app.board().model_dump(), expect={"effects": [wanted]}
    )
    assert problems(run, case) == ([f"effects at {told}"] if told else [])


class QuietOrder(Order, call="order"):
    """Order one of an item."""

    def apply(self, scene, context):
        scene.stock[self.item] -= 1
        scene.orders[context.new_id("order")] = self.item


def test_a_case_expects_the_effects_of_the_dry_run_however_the_run_went_on(tmp_path):
    order, authority = Order(item="tea"), sg.SharedSceneAuthority(shop.shop(), policy="rebase")
    base = authority.read()
    with authority.edit() as draft:
        draft.scene.stock["unseen"] = 1

    def make(records):
        ask(records, *shop.three_rounds())
        ask(records, finish("", order), approve=lambda preview: False)
        ask(records, finish("", order), commit=False)
        assert ask(records, finish("", order), scene=authority, base=base).revision == 2
        ask(records, *shop.research(), using=shop.researching)

    runs = recorded(tmp_path, make)
    for record, run in [*((each, shop.run) for each in runs[:4]), (runs[-1], shop.researching)]:
        case = add_case(tmp_path / "cases.json", record, with_replies=True)
        assert problems(run, case) == []
        [problem] = problems(run.evolve(operations=[QuietOrder, shop.Restock]), case)
        assert problem.startswith("effects at 0: expected {") and problem.endswith("found nothing")


def test_a_run_that_gave_up_is_expected_to_emit_nothing(tmp_path):
    [record] = recorded(tmp_path, lambda records: ask(records, [Order(item="tea")], give_up("")))
    case = add_case(tmp_path / "cases.json", record, with_replies=True)
    assert (case.expect.effects, problems(shop.run, case)) == ([], [])


def test_a_plan_that_a_rebase_adjusted_is_expected_as_it_was_proposed(tmp_path):
    run = shop.one_plan.evolve(rebase=lambda plan, base, head: [Order(item="unseen")])
    authority = sg.SharedSceneAuthority(shop.shop(), policy="rebase")
    base = authority.read()
    with authority.edit() as draft:
        draft.scene.stock["tea"] = 0

    def make(records):
        replies = sg.Decision(proceed=True), [Order(item="tea")]
        result = ask(records, *replies, using=run, scene=authority, base=base)
        assert result.effects[0].data["ordered"] == "unseen"

    [record] = recorded(tmp_path, make)
    case = add_case(tmp_path / "cases.json", record, with_replies=True)
    assert case.expect.operations == [{"call": "order", "item": "tea"}]
    assert case.expect.effects[0].data["ordered"] == "tea"
    assert problems(run, case) == [] and replay(run, record).differences == ()


@pytest.mark.parametrize("format_", [V1, V2])
def test_an_earlier_file_moves_to_the_format_with_effects_and_never_back(tmp_path, format_):
    file = shutil.copy(ROOT / "tests/compatibility/released/cases.json", tmp_path / "cases.json")
    file.write_text(earlier := file.read_text().replace(V1, format_))
    [old] = load_cases(file)
    drawn(tmp_path, emitting(SALES))
    assert file.read_text().startswith(earlier.replace(format_, V3).rstrip("]} \n"))
    add_case(file, app.recorded(tmp_path, "outage to x"), with_replies=True)
    assert json.loads(file.read_text())["format"] == V3
    assert load_cases(file)[0] == old and old.expect.effects is None
    assert problems(agenda.run, old) == []


@pytest.mark.parametrize(
    ("format_", "fields", "told"),
    [
        (V1, {"expect": {"effects": []}}, f'"effects".*Change the "format" to {V3!r}'),
        (V2, {"expect": {"effects": []}}, f'"effects".*Change the "format" to {V3!r}'),
        (V2, {"withheld": ["move"]}, f'"withheld".*Change the "format" to {V3!r}'),
        (V3, {"expect": {"effects": [SALES]}}, 'at expect/effects/0: .*{"data": '),
        (V3, {"expect": {"effects": [{}]}}, 'at expect/effects/0: .*{"data": '),
    ],
)
def test_what_a_format_does_not_hold_is_refused(tmp_path, format_, fields, told):
    written = {"name": "a", "request": "b", "scene": {}} | fields
    (tmp_path / "cases.json").write_text(json.dumps({"format": format_, "cases": [written]}))
    with pytest.raises(InputError, match=told):
        load_cases(tmp_path / "cases.json")


def test_an_effect_of_another_class_fails_a_drawn_case_and_a_replay(tmp_path):
    paid, refunded = (emitting(SALES, cls("o1", Decimal(2))) for cls in (Paid, Refunded))
    case = drawn(tmp_path, paid)
    assert problems(paid, case) == []
    assert problems(refunded, case) == ['effects at 1/type: expected "Paid", found "Refunded"']
    [record] = read_runs(tmp_path)
    assert replay(paid, record).divergence is None
    assert replay(refunded, record).divergence.aspect == "effects"
