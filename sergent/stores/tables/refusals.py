"""Turns a failed constraint into a `Reject` that names it.

The database's own message is not passed on, since it may quote hidden columns.
"""

import sqlite3

import sqlalchemy as sa

from sergent.errors import Reject
from sergent.stores.database.errors import sqlstate
from sergent.stores.tables.sql import is_raised_by_trigger

_POSTGRES = {
    "23502": "the not-null constraint",
    "23503": "the foreign key",
    "23505": "the unique constraint",
    "23514": "the check constraint",
}
_SQLITE = {
    "SQLITE_CONSTRAINT_NOTNULL": "the not-null constraint on",
    "SQLITE_CONSTRAINT_PRIMARYKEY": "the unique constraint on",
    "SQLITE_CONSTRAINT_UNIQUE": "the unique constraint on",
    "SQLITE_CONSTRAINT_CHECK": "the check constraint",
}
_BY_TRIGGER = "a trigger does not allow it"
_BY_TYPE = "a value does not fit its column"
_NOT_THE_CHANGE = ("08", "25", "40", "42", "53", "55", "57", "58", "XX")
"""The classes of PostgreSQL's errors that are about the server, a lock or a privilege."""


def refused(place: str, reason: str, constraint: str | None = None) -> Reject:
    message = f"The database refused {place}: {reason}. Nothing was changed."
    named = {"constraint": constraint} if constraint else {}
    return Reject(message, metadata={"verification_issues": [message], **named})


def broken(place: str, kind: str, name: str) -> Reject:
    return refused(place, f"it breaks {kind} {name}", name)


def refusal_for(error: sa.exc.DBAPIError, place: str) -> Reject | None:
    """The refusal for a database error, or `None` if the change is not at fault."""
    if isinstance(error.orig, sqlite3.Error):
        return _from_sqlite(error.orig, place)
    state, diagnosis = sqlstate(error), getattr(error.orig, "diag", None)
    if diagnosis is None or not state:
        return None
    if is_raised_by_trigger(error):
        return refused(place, _BY_TRIGGER)
    if state == "42501" and diagnosis.source_function == "ExecWithCheckOptions":
        return refused(place, "row-level security does not allow it")
    if state.startswith(_NOT_THE_CHANGE):
        return None
    if state.startswith("23"):
        name = diagnosis.constraint_name or diagnosis.column_name or "of its table"
        kind = _POSTGRES.get(state, "the constraint")
        return broken(place, kind + " on" * (state == "23502"), name)
    return refused(
        place, f"{_BY_TYPE if state[:2] in ('22', '54') else _BY_TRIGGER} (error {state})"
    )


def _from_sqlite(error: sqlite3.Error, place: str) -> Reject | None:
    name = getattr(error, "sqlite_errorname", "")
    if name in _SQLITE:  # these messages end in names from the schema, and hold no values
        return broken(place, _SQLITE[name], str(error).partition(": ")[2])
    if is_foreign_key_error(error):
        return refused(place, "it breaks a foreign key")
    if name == "SQLITE_CONSTRAINT_TRIGGER":
        return refused(place, _BY_TRIGGER)
    if name.startswith(("SQLITE_CONSTRAINT", "SQLITE_TOOBIG", "SQLITE_MISMATCH")):
        return refused(place, _BY_TYPE)
    return None


def is_foreign_key_error(error: BaseException | None) -> bool:
    """Whether this is SQLite's error for a foreign key, which does not say which key.

    The message is tested, because ON DELETE RESTRICT has another error code.
    """
    return isinstance(error, sqlite3.IntegrityError) and str(error).startswith("FOREIGN KEY")
