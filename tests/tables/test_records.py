"""A record holds what was fetched, so that a Run on tables replays, and is a case, without them."""

import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer, model_validator
from typer.testing import CliRunner

import sergent as sg
from sergent.flows import with_lookups
from sergent.stores import SqlTables
from sergent.testing import ScriptedModel, finish
from sergent_harness import (
    InputError,
    RecordFile,
    add_case,
    areplay,
    evaluate,
    load_cases,
    read_runs,
    replay,
)
from sergent_harness.cli import app as command
from tests.spec.schemas import valid_lines
from tests.tables.shop import (
    KIT,
    OPERATIONS,
    SCHEMA,
    Bill,
    Forget,
    Join,
    LivingIn,
    Move,
    Shop,
    Void,
    open_shop,
    shop_in_memory,
)

pytestmark = pytest.mark.slow_on_postgres


class Census(sg.SceneLookup[Shop]):
    """Figures that a few rows could not give."""

    def read(self, scene, context):
        return [len(scene.customers), scene.invoices.count({"customer_id": 1}), 9 in scene.invoices]


def city_of_bo(scene, context):
    return scene.customers[2].city


def planning(*plan, scene_type=Shop, operations=OPERATIONS, view=city_of_bo, **options):
    model, intent = ScriptedModel(list(plan)), sg.pass_through_intent_source()
    return sg.configure_plan_capable_run(
        scene_type, model=model, intent=intent, operations=operations, view=view, **options
    )


def in_rounds(*replies, **options):
    return sg.configure_plan_capable_run(
        Shop,
        model=ScriptedModel(*replies),
        operations=OPERATIONS,
        lookups=[LivingIn, Census],
        **options,
    )


RUN = planning()


class Recorder:
    def __init__(self, folder):
        self.file = RecordFile(folder / "records", capture="full")
        self.cases = folder / "cases.json"

    def run(self, run, scene, **options):
        result = sg.run_blocking(run, scene, "Do it", observers=[self.file], **options)
        assert result.observer_errors == ()
        return result

    @property
    def last(self):
        return [*read_runs(self.file.path)][-1]

    @property
    def content(self):
        return valid_lines(self.file.path)[-2]["payload"]["content"]

    @property
    def rows(self):
        return json.loads(self.content["base"]["scene"])

    def repeats(self, run):
        """The replay's result, once it and a case drawn from the record have gone the same way."""
        again = replay(run, self.last)
        assert (again.differences, again.notes) == ((), ())
        add_case(self.cases, self.last, with_replies=True)
        evaluate(run, load_cases(self.cases)[-1:]).check()
        return again.result


@pytest.fixture
def recorder(tmp_path):
    made = Recorder(tmp_path)
    with made.file:
        yield made


def drop_tables(app):
    app.run("DROP TABLE invoice; DROP TABLE customer")


def test_a_record_holds_just_the_fetched_rows_and_replays_without_the_tables(shop, app, recorder):
    run = planning(Move(customer=1, city="Rome"), Bill(customer=1, cents=250), Void(customer=2))
    result = recorder.run(run, shop)
    drop_tables(app)
    assert recorder.rows == {
        "customers": {
            "1": {"name": "Ann", "city": "Oslo", "email": "ann@a.test"},
            "2": {"name": "Bo", "city": "Bergen", "email": "bo@a.test"},
        },
        "invoices": {"3": {"customer_id": 2, "total": "5.00"}},
    }
    asked = recorder.content["base"]["fetched"]["invoices"]
    assert (asked["missing"], [*asked["answers"].values()]) == (["4"], [["3"]])
    assert recorder.content["metadata"] == {"sergent.keys": {"invoices": {"1/1": 4}}}
    assert recorder.repeats(run).changes == result.changes
    assert json.loads(recorder.cases.read_text())["format"] == "sergent.eval_cases.v3"


def test_a_deleted_rows_hidden_columns_are_not_recorded(shop, recorder):
    run = planning(Forget(customer=3))
    assert recorder.run(run, shop).committed
    text = recorder.file.path.read_text()
    assert "Cy" in text and "opensesame" not in text and "Ann" not in text
    recorder.repeats(run)


def test_rounds_are_told_the_same_counts_and_refusals(shop, app, recorder):
    run = in_rounds(
        [Census(), LivingIn(city="OSLO"), Move(customer=1, city="x" * 21)],
        finish("Gone", Forget(customer=2)),
        [Bill(customer=1, cents=100), Census()],
        finish("Gone", Void(customer=2)),
    )
    assert recorder.run(run, shop).committed
    drop_tables(app)
    told = str(recorder.repeats(run).run_record.to_dict())
    for text in ("[3,2,false]", "[2,3,false]", "at most 20 characters", "refer to customers/2"):
        assert text in told


@pytest.mark.parametrize("refused", [Move(customer=1, city="x" * 21), Forget(customer=1)])
def test_a_plan_that_the_database_refused_is_refused_again(shop, recorder, refused):
    run = planning(refused)
    error = recorder.run(run, shop).error
    assert error.kind == "validation_error" and recorder.repeats(run).error == error


def test_a_read_of_too_many_rows_is_refused_again(shop, recorder):
    limits = sg.Limits(max_rows_read=1)
    run = in_rounds([LivingIn(city="")], finish("Too many"), limits=limits)
    recorder.run(run, shop)
    assert "more than 1 rows" in str(recorder.repeats(run).run_record.to_dict())
    run = planning(Move(customer=1, city="Rome"), view=None, limits=limits)
    recorder.run(run, shop)
    assert recorder.repeats(run).error.kind == "limit_exceeded"


def test_rows_come_in_the_databases_order(sqlite_app, open_store, recorder):
    sqlite_app.run(SCHEMA.replace("varchar(10)", "varchar(10) COLLATE NOCASE"))
    sqlite_app.run("UPDATE customer SET name = 'ann' WHERE id = 1")
    run = planning(
        Move(customer=1, city="Rome"),
        view=lambda scene, context: list(scene.customers.find(order_by="name")),
    )
    recorder.run(run, open_shop(open_store(sqlite_app.url)))
    assert [*recorder.content["base"]["fetched"]["customers"]["answers"].values()] == [[*"123"]]
    recorder.repeats(run)


def test_a_row_is_recorded_as_first_seen_and_a_rebase_is_noted(shop, app, recorder):
    def approve(preview):
        app.run("UPDATE customer SET city = 'Nice' WHERE id = 2")
        return True

    run = planning(Join(customer=1, other=2))
    assert recorder.run(run, shop, approve=approve).error.kind == "merge_conflict"
    assert recorder.rows["customers"]["2"]["city"] == "Bergen"
    again = replay(run, recorder.last)
    assert again.differences == () and "merge_conflict after its dry run" in again.notes[0]


def test_with_lookups_replays(shop, recorder):
    asks = [json.dumps({"lookups": each}) for each in ([{"call": "census"}], [])]
    model = ScriptedModel(*asks, [Move(customer=1, city="Rome")])
    run = with_lookups(planning().evolve(model=model), [Census])
    assert recorder.run(run, shop).committed
    recorder.repeats(run)


def test_a_base_with_rows_of_its_own_replays(shop, recorder):
    plan = [Bill(customer=1, cents=100), Void(customer=2)]
    draft = sg.apply_blocking(KIT, shop.read(), plan).scene
    run = in_rounds([Census()], finish("Done", Void(customer=1)))
    recorder.run(run, draft)
    assert sorted(recorder.content["base"]["fetched"]["invoices"]["written"]) == ["3", "4"]
    assert [change.path[1] for change in recorder.repeats(run).changes] == [1, 2, 4]


def test_a_plan_without_a_model_replays(shop, app, recorder):
    plan = [Bill(customer=3, cents=5), Move(customer=3, city="Bodø")]
    result = sg.apply_blocking(KIT, shop, plan, observers=[recorder.file])
    drop_tables(app)
    again = replay(KIT, recorder.last)
    assert (again.differences, again.notes, again.result.changes) == ((), (), result.changes)


@pytest.mark.anyio
async def test_a_transaction_and_its_resumption_replay(shop, app, recorder):
    async with sg.begin(KIT, shop, observers=[recorder.file]) as tx:
        await tx.call(LivingIn(city="oslo"))
        dropped = await tx.call(Bill(customer=1, cents=1))
        assert (await tx.call(Bill(customer=2, cents=2))).value == 5
        await tx.drop(dropped)
        assert not (await tx.call(Move(customer=1, city="x" * 21))).ok
        patch = KIT.load_patch(tx.patch.to_json())
    async with sg.begin(KIT, shop, patch=patch, observers=[recorder.file]) as tx:
        await tx.call(Void(customer=1))
        result = await tx.commit()
    drop_tables(app)
    first, resumed = [await areplay(KIT, each) for each in read_runs(recorder.file.path)]
    assert (first.differences, resumed.differences, resumed.notes) == ((), (), ())
    assert result.committed and resumed.result.changes == result.changes


def test_a_repeat_of_a_committed_run_replays(shop, recorder):
    plan, run_id = [Bill(customer=1, cents=5), Void(customer=2)], sg.run_id_from("once")
    for _ in range(2):
        result = sg.apply_blocking(KIT, shop, plan, run_id=run_id, observers=[recorder.file])
    assert result.terminal_metadata == {"repeated": True} and result.observer_errors == ()
    assert [replay(KIT, each).differences for each in read_runs(recorder.file.path)] == [(), ()]


def test_a_key_that_was_drawn_in_memory_is_drawn_again(recorder):
    shop = sg.SharedSceneAuthority(shop_in_memory())
    sg.apply_blocking(KIT, shop, [Void(customer=2)])  # the Scene's JSON does not tell of key 3
    run = planning(Bill(customer=1, cents=100))
    recorder.run(run, shop)
    assert [change.path for change in recorder.repeats(run).changes] == [("invoices", 4)]
    assert "fetched" not in recorder.content["base"]
    assert json.loads(recorder.cases.read_text())["format"] == "sergent.eval_cases.v3"


class NosyMove(Move, call="move"):
    """Move a customer to a city."""

    def apply(self, scene, context):
        known = 3 in scene.customers or scene.invoices.count({"customer_id": self.customer})
        scene.customers[self.customer].city = self.city if known else "Nowhere"


def test_changed_code_is_told_what_the_record_lacks(shop, recorder):
    run = planning(Move(customer=1, city="Rome"), operations=[Move])
    recorder.run(run, shop)
    changed = run.evolve(operations=[NosyMove])
    again = replay(changed, recorder.last)
    assert str(again.divergence) == (
        'changes at customers/1/city: recorded "Rome", replayed "Nowhere"'
    )
    lacks = "does not hold: the row customers/3, a query of invoices by customer_id. That"
    [note] = again.notes
    assert lacks in note
    [verdict] = evaluate(
        changed, [add_case(recorder.cases, recorder.last, with_replies=True)]
    ).verdicts
    assert lacks in verdict.problems[-1]
    for whole in (shop_in_memory(), shop.read().scene):
        again = replay(changed, recorder.last, scene=whole)
        assert again.result.scene.customers[1].city == "Rome"
        assert [note[:24] for note in again.notes] == ["The Scene is not exactly"]


def test_a_run_whose_database_failed_is_not_replayed(shop, app, recorder):
    def view(scene, context):
        drop_tables(app)
        return scene.customers[1].name

    run = planning(Move(customer=1, city="Rome"), view=view)
    assert recorder.run(run, shop).error.kind == "scene_mismatch"
    with pytest.raises(InputError, match="ended with scene_mismatch while it read its Source"):
        replay(run, recorder.last)


ID = UUID("7f3c9a52-1b0e-4d6f-8a21-5c4b3e2d1f00")
KINDS = f"""
CREATE TABLE by_text (code varchar(9) PRIMARY KEY, n integer, price numeric(8, 2), seen timestamp);
CREATE TABLE by_uuid (id uuid PRIMARY KEY, n integer, data BYTES);
CREATE TABLE by_pair (tag varchar(9), day date, n integer, PRIMARY KEY (tag, day));
INSERT INTO by_text VALUES ('12', 1, 2.5, '2024-02-29 10:30:00.000123'), ('', 2, NULL, NULL);
INSERT INTO by_uuid VALUES ('{ID}', 1, BINARY);
INSERT INTO by_pair VALUES ('a,"b', '2024-02-29', 1), ('a', '2024-03-01', 2);
"""


@dataclass
class Priced:
    n: int
    price: Decimal | None
    seen: datetime | None


class Stored(BaseModel):
    n: int = Field(gt=1)  # which the row in the table is not
    data: bytes


class Counted(BaseModel):
    n: int


class Kinds(BaseModel):
    by_text: sg.Table[str, Priced]
    by_uuid: sg.Table[UUID, Stored]
    by_pair: sg.Table[tuple[str, date], Counted]

    @model_validator(mode="after")
    def _is_whole(self):
        assert len(self.by_pair) == 2
        return self


@pytest.mark.parametrize("reflected", [False, True])
def test_every_kind_of_key_and_column_comes_back_exactly(app, store, recorder, reflected):
    app.run(
        KINDS.replace("BYTES", "blob").replace("BINARY", "x'ff00'"),
        postgres=KINDS.replace("BYTES", "bytea").replace("BINARY", r"'\xff00'"),
    )
    source = SqlTables.reflect(store) if reflected else SqlTables(Kinds)

    class Raise(sg.Operation[source.scene_type]):
        """Add to every row."""

        def apply(self, scene, context):
            for table in (scene.by_text, scene.by_uuid, scene.by_pair):
                assert "none" not in table
                for row in table.find(order_by="-n").values():
                    row.n += 1
            next(iter(scene.by_uuid.values())).data += b"\xfe"

    run = planning(Raise(), scene_type=source.scene_type, operations=[Raise], view=None)
    result = recorder.run(run, open_shop(store, source=source))
    assert result.committed
    app.run("DROP TABLE by_text; DROP TABLE by_uuid; DROP TABLE by_pair")
    assert [*recorder.rows["by_pair"]] == ['["a","2024-03-01"]', '["a,\\"b","2024-02-29"]']
    again = recorder.repeats(run)
    row = again.scene.by_text["12"]
    assert (str(row.price), row.seen) == ("2.50", datetime(2024, 2, 29, 10, 30, 0, 123))
    [(key, stored)] = again.scene.by_uuid.items()
    assert (str(key), stored.data) == (str(ID), b"\xff\x00\xfe")
    assert again.changes == result.changes


class Discreet(BaseModel):
    name: str = Field(exclude=True)
    city: str | None
    email: str | None
    password: SecretStr

    @field_serializer("email")
    def _masked(self, email):
        return "masked"


class People(BaseModel):
    customer: sg.Table[int, Discreet]


class Leave(sg.Operation[People]):
    """Ann leaves town."""

    def apply(self, scene, context):
        scene.customer[1].city = None


def test_what_a_row_does_not_show_is_not_recorded(app, store, recorder):
    app.run(SCHEMA)
    run = planning(Leave(), scene_type=People, operations=[Leave], view=lambda scene, context: "")
    assert recorder.run(run, open_shop(store, source=SqlTables(People))).committed
    row = {"city": "Oslo", "email": "masked", "password": "**********"}
    assert recorder.rows == {"customer": {"1": row}}
    again = replay(run, recorder.last)
    assert again.differences == () and "it held secrets" in again.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scene": {"customers": {"one": {}}}}, "at customers/one: 'one' is no key of this Table"),
        ({"scene": {"customers": {"1": {}}}}, "at customers/1/name: Field required"),
        ({"scene": {"customers": []}}, "at customers: Input should be an object"),
        ({"fetched": {"customers": {"anwsers": {}}}}, "fetched/customers/anwsers: Extra inputs"),
        ({"metadata": {"sergent.keys": {"invoices": 4}}}, '"sergent.keys" must look like'),
    ],
)
def test_a_bad_case_is_refused_by_its_place(tmp_path, change, message):
    case = {"name": "bad", "request": "", "scene": {}, "fetched": {}} | change
    path = tmp_path / "cases.json"
    path.write_text(json.dumps({"format": "sergent.eval_cases.v2", "cases": [case]}))
    with pytest.raises(InputError, match=message):
        evaluate(RUN, load_cases(path))


def test_the_command_needs_no_database(shop, app, recorder, tmp_path):
    run_id = recorder.run(planning(Bill(customer=2, cents=250)), shop).run_id
    drop_tables(app)

    def sergent(*arguments):
        done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    file, name = recorder.file.path, f"{__name__}:RUN"
    assert "1 same, 0 diverged" in sergent("replay", name, file)
    assert "invoices/4" in sergent("show", file, run_id)
    assert "committed" in sergent("runs", file)
    sergent("report", file, "-o", tmp_path / "report.html")
    assert "invoices/4" in (tmp_path / "report.html").read_text()
    sergent("case", file, run_id, "--to", recorder.cases, "--with-replies")
    assert "1 of 1 passed" in sergent("eval", name, recorder.cases, "--no-cache")
