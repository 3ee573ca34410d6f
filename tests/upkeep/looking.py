"""What is in a database, seen from outside."""

import subprocess
from pathlib import Path

import sqlalchemy as sa

from sergent.stores.store import database_of


def rows_of(store):
    def read(connection):
        names = sorted(sa.inspect(connection).get_table_names())
        return {n: connection.exec_driver_sql(f"SELECT * FROM {n}").all() for n in names}

    return database_of(store).read(read)


def holds(store, text):
    """Whether it is in any table or, on SQLite, anywhere in the files."""
    database = database_of(store)
    if database.is_sqlite and text.encode() in bytes_of(database.url.database):
        return True
    tables = rows_of(store)
    pieces = "".join(row.text for row in sorted(tables.get("sergent_snapshot_pieces", ())))
    return text in pieces or any(
        text in str(cell) for t in tables.values() for r in t for cell in r
    )


def bytes_of(path):
    """Read by another process, since closing a file here would drop SQLite's locks on it."""
    files = [each for each in Path(path).parent.glob(f"{Path(path).name}*") if each.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
