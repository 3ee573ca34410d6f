"""The SQLAlchemy example, and what docs/frameworks.md says of SQLAlchemy and Alembic."""

import enum
import io
import runpy
import textwrap
from datetime import datetime
from decimal import Decimal
from typing import Literal

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from pydantic import create_model
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from sqlalchemy.orm.exc import StaleDataError

import sergent as sg
from examples.sqlalchemy_app.application import Invoice, set_up
from examples.sqlalchemy_app.assistant import Billing, Discount, InvoiceRow, open_billing
from sergent.stores import SqlStore, SqlTables
from sergent.testing import ScriptedModel
from tests.examples.page import block
from tests.needs import ROOT
from tests.tables.shop import delete, open_table, put, set_fields

EXAMPLE = ROOT / "examples/sqlalchemy_app"
LONG_AGO = datetime(2001, 1, 1)
NEW = InvoiceRow(customer="Globex", total=Decimal(7), paid=False)


@pytest.fixture
def engine(database_url):
    engine = sa.create_engine(database_url)
    yield engine
    engine.dispose()


@pytest.fixture
def billing(engine):
    set_up(engine)
    return open_billing(engine)


def discount(billing, meanwhile=lambda: None):
    """`meanwhile` comes between the dry run and the commit."""
    run = sg.configure_plan_capable_run(
        Billing,
        model=ScriptedModel([Discount(invoice=1, percent=10)]),
        intent=sg.pass_through_intent_source(),
        operations=[Discount],
    )
    return sg.run_blocking(run, billing, "10% off", approve=lambda _: meanwhile() or True)


def orm_writes(engine, **values):
    with Session(engine) as session, session.begin():
        invoice = session.get_one(Invoice, 1)
        for name, value in values.items():
            setattr(invoice, name, value)


def stored(engine):
    with engine.connect() as connection:
        return connection.execute(
            sa.select(Invoice.total, Invoice.staff_note, Invoice.version)
        ).all()


def test_it_is_short_and_the_manual_shows_it_as_it_is():
    added = (EXAMPLE / "assistant.py").read_text()
    assert len(added.splitlines()) < 40 and block("from decimal") == added
    assert block("class Invoice") in (EXAMPLE / "application.py").read_text()


def test_the_command_tells_its_story(capsys):
    runpy.run_module("examples.sqlalchemy_app", run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "The ORM reads 100.00, at version 1.",
        "Sergent commits 90.00.",
        "The ORM is stale, and now reads 90.00, at version 2.",
    ]


def test_a_session_that_holds_the_old_version_is_stale(engine, billing):
    orm_writes(engine, updated_at=LONG_AGO)
    with Session(engine) as session:
        invoice = session.get_one(Invoice, 1)
        assert discount(billing).committed
        invoice.total += 5
        with pytest.raises(StaleDataError):
            session.commit()
        session.rollback()
        assert invoice.updated_at > LONG_AGO
    assert stored(engine) == [(90, "Pays late.", 3)]


def test_an_orm_write_to_a_shown_column_stands(engine, billing):
    result = discount(billing, lambda: orm_writes(engine, total=200))
    assert result.error.kind == "merge_conflict"
    assert stored(engine) == [(200, "Pays late.", 2)]
    assert discount(billing).committed
    assert stored(engine) == [(180, "Pays late.", 3)]


def test_an_orm_write_to_a_hidden_column_is_kept_even_by_an_undo(engine, billing):
    result = discount(billing, lambda: orm_writes(engine, staff_note="Called."))
    assert stored(engine) == [(90, "Called.", 3)]
    billing.undo(result.revision)
    assert stored(engine) == [(100, "Called.", 4)]


def test_a_default_of_the_orm_forbids_only_inserts(engine, billing):
    with pytest.raises(sg.Reject, match="lacks the required column updated_at"):
        put(billing, "invoices", 2, NEW)
    revision = delete(billing, "invoices", 1)
    assert stored(engine) == []
    billing.undo(revision)
    assert stored(engine) == [(100, "Pays late.", 1)]


def test_the_manuals_server_defaults_allow_inserts(engine):
    class Base(DeclarativeBase):
        pass

    lines = block("class Invoice").splitlines(keepends=True)
    first = next(n for n, line in enumerate(lines) if "updated_at" in line)
    lines[first : first + 2] = textwrap.indent(block("updated_at"), "    ")
    exec(
        "".join(lines),
        {**globals(), "Base": Base, "Mapped": Mapped, "mapped_column": mapped_column},
    )
    Base.metadata.create_all(engine)
    put(open_billing(engine), "invoices", 1, NEW)
    assert stored(engine) == [(7, None, 1)]


class State(enum.Enum):
    OPEN = "open"
    PAID = "paid"


def test_an_enum_column_holds_names_unless_it_is_told_otherwise(engine):
    tickets = sa.Table(
        "ticket",
        sa.MetaData(),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("named", sa.Enum(State, name="named")),
        sa.Column("valued", sa.Enum(State, values_callable=lambda e: [m.value for m in e])),
    )
    with engine.begin() as connection:
        tickets.metadata.create_all(connection)
        connection.execute(tickets.insert().values(named=State.OPEN, valued=State.OPEN))
    with pytest.raises(sg.Failure) as raised:
        wrong = open_table(SqlStore(engine), "ticket", create_model("Row", named=(State, ...)))
        wrong.read().scene.rows[1]
    assert raised.value.kind == "scene_mismatch"
    row = create_model("Row", named=(Literal["OPEN", "PAID"], ...), valued=(State, ...))
    set_fields(
        open_table(SqlStore(engine), "ticket", row), "rows", 1, named="PAID", valued=State.PAID
    )
    with engine.connect() as connection:
        assert connection.execute(tickets.select()).all() == [(1, State.PAID, State.PAID)]


def autogenerated(folder, engine, configure):
    """The migration that `alembic revision --autogenerate` writes, with this in its env.py."""
    config = Config(folder.with_suffix(".ini"), stdout=io.StringIO())
    command.init(config, str(folder))
    (folder / "env.py").write_text(
        "from alembic import context\n"
        "from examples.sqlalchemy_app.application import Base\n"
        "connection, target_metadata = context.config.attributes['connection'], Base.metadata\n"
        f"{configure}\ncontext.run_migrations()\n"
    )
    config = Config(stdout=io.StringIO())
    config.set_main_option("script_location", str(folder))
    with engine.begin() as config.attributes["connection"]:
        command.revision(config, autogenerate=True)
    [script] = folder.glob("versions/*.py")
    return script.read_text().partition("def downgrade")[0]


def test_alembic_drops_sergents_tables_unless_it_has_the_manuals_filter(engine, billing, tmp_path):
    SqlStore(engine).create_tables()
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE obsolete (id integer)")
    plain = "context.configure(connection=connection, target_metadata=target_metadata)"
    assert "op.drop_table('sergent_commits')" in autogenerated(tmp_path / "plain", engine, plain)
    script = autogenerated(tmp_path / "filtered", engine, block("# env.py"))
    assert [word for word in script.split() if word.startswith("op.")] == [
        "op.drop_table('obsolete')"
    ]


def test_an_undone_delete_keeps_its_version_with_no_classes_too(engine):
    set_up(engine)
    orm_writes(engine, total=5)
    store = SqlStore(engine)
    source = SqlTables.reflect(store, on_update={"invoice": {"version": "version + 1"}})
    billing = sg.SharedSceneAuthority(source, name="billing", store=store)
    billing.undo(delete(billing, "invoice", 1))
    assert stored(engine) == [(5, "Pays late.", 2)]
