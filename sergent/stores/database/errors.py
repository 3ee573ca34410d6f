"""Telling the drivers' errors apart: damage, a missing privilege, a held lock or an outage."""

import re
import sqlite3

import sqlalchemy as sa

from sergent.errors import Failure

_SQLITE_MISSING = re.compile(r"no such (table|column)|table \w+ has no column")


class StoreDamaged(Failure):
    """Rows or tables of Sergent's are missing, or the file is corrupt or was replaced."""

    kind = "store_damaged"
    reason: str
    """What is wrong, without the advice that the message adds."""


def damaged(reason: str) -> StoreDamaged:
    failure = StoreDamaged(
        f"{reason}. Nothing was changed. If the Scene was deleted, or the database restored from a "
        "backup, restart this process. Otherwise restore it: only Sergent may change its tables."
    )
    failure.reason = reason
    return failure


def is_damage(error: sa.exc.DBAPIError, *, was_whole: bool) -> bool:
    """Whether the file is corrupt, or a table of Sergent's, or a column of one, has gone.

    `was_whole` says that the file has been read before, so "not a database" is no mistake in the
    URL.
    """
    code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_CORRUPT or (was_whole and code == sqlite3.SQLITE_NOTADB):
        return True
    return "sergent_" in (error.statement or "") and (
        sqlstate(error) in ("42P01", "42703") or _SQLITE_MISSING.match(str(error.orig)) is not None
    )


def gist(cause: object) -> str:
    """The first line of an error's message, without the statement that SQLAlchemy adds."""
    return str(getattr(cause, "orig", cause)).strip().partition("\n")[0]


def sqlstate(error: BaseException) -> str:
    """PostgreSQL's code for an error, or nothing if the error is not from its server."""
    return getattr(getattr(getattr(error, "orig", None), "diag", None), "sqlstate", None) or ""


def is_busy(error: Exception) -> bool:
    code: int = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
    return code & 0xFF == sqlite3.SQLITE_BUSY


def is_denial(error: sa.exc.DBAPIError) -> bool:
    """Whether a statement lacks a privilege, or the server takes no writes."""
    return sqlstate(error) in ("42501", "25006") and error.statement is not None


def is_outage(error: sa.exc.DBAPIError) -> bool:
    """Whether the database is at fault, and not the statement."""
    if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
        return False
    return (
        error.connection_invalidated
        or isinstance(error, sa.exc.OperationalError)
        or type(error) is sa.exc.DatabaseError  # SQLite's "file is not a database"
    )
