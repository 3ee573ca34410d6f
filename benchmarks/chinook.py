"""A database that knows nothing of Sergent: `python -m benchmarks.chinook DATA_DIR`.

The folder holds `sqlite.sql` and `postgresql.sql` from Luis Rocha's Chinook (MIT licence). Each is
checked with no classes, and with classes that hide columns. A plain connection is the judge, and
the first check that fails ends the command.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore, SqlTables
from tests.postgres import Postgres, find_binaries
from tests.tables.application import connect


class Named(BaseModel):
    name: str | None


class Album(BaseModel):
    title: str
    artist_id: int


class Track(BaseModel):  # hides required columns, so no track can be added
    name: str
    album_id: int | None
    unit_price: Decimal


class Employee(BaseModel):
    first_name: str
    last_name: str
    reports_to: int | None


class Customer(BaseModel):
    first_name: str
    last_name: str
    city: str | None


class Invoice(BaseModel):
    customer_id: int
    invoice_date: datetime
    total: Decimal


class InvoiceLine(BaseModel):
    invoice_id: int
    track_id: int
    unit_price: Decimal
    quantity: int


class PlaylistTrack(BaseModel):
    """It is all key."""


class Chinook(BaseModel):
    """One set of names fits both `InvoiceLine.UnitPrice` and `invoice_line.unit_price`."""

    album: sg.Table[int, Album]
    artist: sg.Table[int, Named]
    customer: sg.Table[int, Customer]
    employee: sg.Table[int, Employee]
    genre: sg.Table[int, Named]
    invoice: sg.Table[int, Invoice]
    invoice_line: sg.Table[int, InvoiceLine]
    media_type: sg.Table[int, Named]
    playlist: sg.Table[int, Named]
    playlist_track: sg.Table[tuple[int, int], PlaylistTrack]
    track: sg.Table[int, Track]


def bare(name: str) -> str:
    return name.replace("_", "").lower()


def spelled(name: str, among: Any) -> str:
    """Reflected classes keep the database's own names, and the two databases' differ."""
    return next(each for each in among if bare(each) == bare(name))


def equal(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"Expected {expected!r:.300}, and found {found!r:.300}.")


class Plain:
    """The other program. It gives rows by key, with bare names, money and dates."""

    def __init__(self, connection: Any, is_sqlite: bool) -> None:
        self._connection, self._is_sqlite = connection, is_sqlite

    def dump(self) -> dict[str, Any]:
        """Exactly as it is stored."""
        found = {}
        for table in Chinook.model_fields:
            name = bare(table) if self._is_sqlite else table
            cursor = self._connection.execute(f"SELECT * FROM {name} ORDER BY 1, 2")
            columns = [bare(column[0]) for column in cursor.description]
            found[table] = [dict(zip(columns, row, strict=True)) for row in cursor]
        return found

    def rows(self) -> dict[str, dict[Any, dict[str, Any]]]:
        return {
            table: {self._key(table, row): self._typed(row) for row in rows}
            for table, rows in self.dump().items()
        }

    def _key(self, table: str, row: dict[str, Any]) -> Any:
        return tuple(row.values()) if table == "playlist_track" else row[f"{bare(table)}id"]

    def _typed(self, row: dict[str, Any]) -> dict[str, Any]:
        for column, value in row.items():
            if isinstance(value, float):
                row[column] = Decimal(repr(value))
            elif isinstance(value, str) and column.endswith("date"):
                row[column] = datetime.fromisoformat(value)
        return row


class Checks:
    def __init__(self, source: SqlTables[Any], store: SqlStore, plain: Plain, name: str) -> None:
        self.source, self.plain, self.expected = source, plain, plain.rows()
        self.shop = sg.SharedSceneAuthority(source, name=name, store=store, policy="rebase")
        self._first_dump = plain.dump()

    def table(self, scene: Any, name: str) -> Any:
        return getattr(scene, spelled(name, self.source.row_types))

    def row_type(self, table: str) -> Any:
        return self.source.row_types[spelled(table, self.source.row_types)]

    def fields(self, table: str, /, **values: Any) -> dict[str, Any]:
        known = self.row_type(table).model_fields
        return {spelled(name, known): value for name, value in values.items()}

    def agree(self) -> None:
        """The database has the expected changes and no others, in any column of any table."""
        for table, rows in self.plain.rows().items():
            for key in rows.keys() | self.expected[table].keys():
                equal((table, key, rows.get(key)), (table, key, self.expected[table].get(key)))

    def update(self, scene: Any, table: str, key: Any, **values: Any) -> None:
        for name, value in self.fields(table, **values).items():
            setattr(self.table(scene, table)[key], name, value)
            self.expected[table][key][bare(name)] = value

    def insert(self, scene: Any, table: str, key: Any, **values: Any) -> None:
        self.table(scene, table)[key] = self.row_type(table)(**self.fields(table, **values))
        columns = list(next(iter(self.expected[table].values())))
        parts = zip(columns, key if isinstance(key, tuple) else (key,), strict=False)
        given = {bare(name): value for name, value in values.items()}
        self.expected[table][key] = dict.fromkeys(columns) | dict(parts) | given

    def delete(self, scene: Any, table: str, key: Any) -> None:
        del self.table(scene, table)[key]
        del self.expected[table][key]

    def find(self, scene: Any, table: str, /, **where: Any) -> list[Any]:
        return list(self.table(scene, table).find(self.fields(table, **where)))

    def apply(self, function: Any) -> None:
        """As an Operation, since keys are drawn from an Operation's context."""

        class Change(sg.Operation[self.source.scene_type]):
            """Call the function."""

            def apply(self, scene: Any, context: sg.Context) -> None:
                function(scene, context)

        kit = sg.configure_toolkit(self.source.scene_type, operations=[Change])
        sg.apply_blocking(kit, self.shop, [Change()]).unwrap()

    def check_every_row(self) -> str:
        rows = values = 0
        for table, expected in self.expected.items():
            found = dict(self.table(self.shop.read().scene, table).items())
            equal(found.keys(), expected.keys())
            for key, row in found.items():
                shown = {bare(name): value for name, value in row}
                equal(shown, {name: expected[key][name] for name in shown})
                values += len(shown)
            rows += len(found)
        stored = sum(len(row) for table in self.expected.values() for row in table.values())
        return f"{rows:,} rows of {len(self.expected)} tables, {values:,} of {stored:,} values"

    def check_find(self) -> str:
        first, last, price = datetime(2021, 1, 1), datetime(2021, 2, 1), Decimal("13.86")
        questions = [
            ("invoice", "invoice_date", last, lambda v: v == last),
            (
                "invoice",
                "invoice_date",
                sg.Range(min=first, max=last),
                lambda v: first <= v <= last,
            ),
            ("invoice", "total", price, lambda v: v == price),
            ("invoice", "total", sg.Range(min=price), lambda v: v >= price),
            ("customer", "city", "Paris", lambda v: v == "Paris"),
            ("customer", "city", sg.Contains("SÃO"), lambda v: "são" in v.lower()),
            ("track", "name", sg.Contains("%"), lambda v: "%" in v),
        ]
        scene, counts = self.shop.read().scene, []
        for table, field, condition, holds in questions:
            keys = [key for key, row in self.expected[table].items() if holds(row[bare(field)])]
            equal(self.find(scene, table, **{field: condition}), keys)
            where = self.fields(table, **{field: condition})
            equal(self.table(scene, table).count(where), len(keys))
            counts.append(len(keys))
        [total], invoices = self.fields("invoice", total=None), self.expected["invoice"]
        largest = self.table(scene, "invoice").find({}, order_by=f"-{total}", limit=10)
        equal(list(largest), sorted(invoices, key=lambda key: -invoices[key]["total"])[:10])
        return f"{', '.join(map(str, counts))} matches by date, money and text; the top 10"

    def check_update(self) -> str:
        with self.shop.edit() as draft:
            self.update(draft.scene, "customer", 1, city="Tromsø")
            noon = datetime(2024, 2, 29, 12, 30)
            self.update(draft.scene, "invoice", 1, invoice_date=noon, total=Decimal("12.30"))
        return "a text, a date and money"

    def check_insert(self) -> str:
        keys = []

        def sell(scene: Any, context: sg.Context) -> None:
            keys[:] = [context.new_key(self.table(scene, t)) for t in ("invoice", "invoice_line")]
            day, price = datetime(2025, 1, 1), Decimal("0.99")
            line = {"invoice_id": keys[0], "track_id": 1, "unit_price": price, "quantity": 1}
            self.insert(scene, "invoice_line", keys[1], **line)  # before the row that it refers to
            self.insert(scene, "invoice", keys[0], customer_id=1, invoice_date=day, total=price)

        self.apply(sell)
        return f"invoice {keys[0]} with line {keys[1]}"

    def check_composite_key(self) -> str:
        with self.shop.edit() as draft:
            self.insert(draft.scene, "playlist_track", (2, 1))
            self.delete(draft.scene, "playlist_track", (1, 1))
        return "(2, 1) added and (1, 1) deleted"

    def check_self_reference(self) -> str:
        def reorganise(scene: Any, context: sg.Context) -> None:
            junior, senior = (context.new_key(self.table(scene, "employee")) for _ in range(2))
            self.insert(scene, "employee", junior, first_name="A", last_name="B", reports_to=senior)
            self.insert(scene, "employee", senior, first_name="C", last_name="D", reports_to=1)
            for key in self.find(scene, "employee", reports_to=6):
                self.update(scene, "employee", key, reports_to=junior)
            del self.table(scene, "employee")[6]

        self.apply(reorganise)
        del self.expected["employee"][6]  # here, as an Operation runs again in the commit
        return "a manager replaced by two new rows, the first reporting to the second"

    def check_refused_delete(self) -> str:
        try:
            with self.shop.edit() as draft:
                del self.table(draft.scene, "customer")[2]
        except sg.Reject as refusal:
            equal("rows of invoice refer to customer" in str(refusal).lower(), True)
            return str(refusal)
        raise AssertionError("A customer with invoices was deleted.")

    def check_delete_with_children(self) -> str:
        before = sum(map(len, self.expected.values()))
        with self.shop.edit() as draft:
            self.delete(draft.scene, "customer", 2)
            for invoice in self.find(draft.scene, "invoice", customer_id=2):
                self.delete(draft.scene, "invoice", invoice)
                for line in self.find(draft.scene, "invoice_line", invoice_id=invoice):
                    self.delete(draft.scene, "invoice_line", line)
        return f"{before - sum(map(len, self.expected.values()))} rows of 3 tables"

    def check_undo(self) -> str:
        commits = self.shop.history()
        for commit in reversed(commits):
            self.shop.undo(commit.revision)
        equal(repr(self.plain.dump()), repr(self._first_dump))  # where 1 is not 1.0
        self.expected = self.plain.rows()
        return f"{len(commits)} commits, and the dump is identical"

    def run(self) -> None:
        for name in vars(Checks):
            if name.startswith("check_"):
                summary = getattr(self, name)()
                self.agree()
                print(f"  ok  {name.removeprefix('check_').replace('_', ' '):<22}{summary}")


@contextmanager
def sqlite(folder: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        url = f"sqlite:///{scratch}/chinook.db"
        with closing(connect(url)) as connection:
            connection.executescript((folder / "sqlite.sql").read_text("utf-8-sig"))
        yield url


@contextmanager
def postgresql(folder: Path) -> Iterator[str]:
    # The script begins by making a database of its own, and has psql connect to that.
    script = (folder / "postgresql.sql").read_text("utf-8-sig").partition("\n\\c ")[2]
    with Postgres(find_binaries()) as server:
        url = server.new_database()
        with closing(connect(url)) as connection:
            connection.execute(script.partition("\n")[2])
        yield url


def main(folder: Path) -> None:
    databases = {"SQLite": sqlite, "PostgreSQL": postgresql}
    if not find_binaries():
        print("PostgreSQL is not installed, and is not checked.")
        del databases["PostgreSQL"]
    for name, build in databases.items():
        with build(folder) as url, SqlStore(url) as store, closing(connect(url)) as connection:
            plain = Plain(connection, name == "SQLite")
            print(f"{name}, with no classes")
            Checks(SqlTables.reflect(store), store, plain, "reflected").run()
            print(f"{name}, with classes that hide columns")
            Checks(SqlTables(Chinook), store, plain, "declared").run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
