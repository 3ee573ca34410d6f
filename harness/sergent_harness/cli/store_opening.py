"""Opening the database for `sergent store`, and asking before anything is destroyed."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli import scenes
from sergent_harness.cli.terminal import DECLINED, agrees, say
from sergent_harness.errors import InputError
from sergent_harness.text import clipped

if TYPE_CHECKING:
    from sergent.stores import SqlStore
    from sergent.stores.database.database import Database
    from sergent.stores.log.inspection import Summary

Name = Annotated[
    str | None,
    typer.Argument(
        metavar="[NAME]",
        help="A Scene's name, from `sergent store list`. Not needed with --folder.",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do it without asking.")]


class OpenStore:
    """An opened store. Read through `database`, and write through `store`, which may migrate."""

    def __init__(self, store: "SqlStore", *, only_name: str | None = None) -> None:
        self.store, self.database, self._only_name = store, _to_look_at(store), only_name

    def rows(self) -> dict[str, Any]:
        from sergent.stores.log.inspection import scene_rows

        return scene_rows(self.database)

    def row(self, name: str | None) -> Any:
        rows, name = self.rows(), self._only_name if name is None else name
        if name is None or name not in rows:
            cause = "Say which Scene." if name is None else f"There is no Scene named {name!r}."
            raise InputError(f"{cause} {self.database.where} has {listed(rows)}.")
        return rows[name]

    def summary(self, row: Any) -> "Summary":
        from sergent.stores.log.inspection import Inspector, inspect_scene

        return inspect_scene(self.database, row, Inspector.summary)

    def summaries(self) -> list["Summary"]:
        from sergent.stores.log.inspection import Deleted

        found = []
        for row in self.rows().values():
            with contextlib.suppress(Deleted):
                found.append(self.summary(row))
        return found

    def confirm(self, what: str, question: str, *, yes: bool) -> None:
        """Say `what` will go, and end the command unless the answer is yes."""
        from sergent.stores.log.inspection import needs_migration

        say(what)
        if needs_migration(self.database):
            say(
                "The database will first be migrated to this release's format, which locks out "
                "every process of the release that wrote it. Stop those, and take a backup."
            )
        if not yes:
            end_unless_agreed(f"This cannot be undone. {question}")


def end_unless_agreed(question: str) -> None:
    """End the command unless the answer is yes. Piped input never counts as an answer."""
    is_terminal = _has_terminal()
    if not (is_terminal and agrees(question)):
        cause = "" if is_terminal else ", since there is no terminal to ask at"
        say(f"Nothing was changed{cause}. --yes does it without asking.")
        raise typer.Exit(DECLINED)


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def listed(names: "dict[str, Any] | list[str]") -> str:
    return clipped(", ".join(map(repr, names)), 300) or "no Scenes"


@contextlib.contextmanager
def opened(database: str | None, folder: str | None) -> Iterator[OpenStore]:
    if folder is not None and database is not None:
        raise InputError("Give --database or --folder, but not both.")
    with explaining_failures():
        store = scenes.store_at(database) if folder is None else _store_of_folder(folder)
        with store:
            yield reached(store, only_name=None if folder is None else "folder")


def reached(store: "SqlStore", *, only_name: str | None = None) -> OpenStore:
    """Connect to the store. Failing to connect is an `InputError`, and damage is reported later."""
    import sqlalchemy as sa

    from sergent import Failure
    from sergent.stores.database.errors import gist
    from sergent.stores.log.schema import SCHEMA

    stored = OpenStore(store, only_name=only_name)
    try:
        stored.database.version_of(SCHEMA)
    except Failure as failure:
        if "file is not a database" in failure.message:
            where = stored.database.where
            raise InputError(f"{where} is not a database. Check the path, or restore it.") from None
        if failure.kind != "store_damaged":
            raise InputError(failure.message) from None
    except sa.exc.DBAPIError as error:  # as for an option in the URL that the driver does not know
        raise InputError(f"The database cannot be opened ({gist(error)}). Check the URL.") from None
    return stored


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    from sergent import Failure

    try:
        yield
    except ImportError as error:
        extras = "sergent[sql], and for PostgreSQL sergent[postgres]"
        raise InputError(f"{error}. The command needs {extras}.") from None
    except Failure as failure:
        if failure.kind == "not_found":
            raise InputError(failure.message) from None
        scenes.fail_with(failure)


@contextlib.contextmanager
def reading_stored_text() -> Iterator[None]:
    """Report damaged text as `store_damaged`. Decoding it may raise any of these errors."""
    from sergent import Failure

    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise Failure(
            f"What is stored cannot be read ({type(error).__name__}: {error}). "
            "Run `sergent store check`.",
            kind="store_damaged",
        ) from error


def _store_of_folder(path: str) -> "SqlStore":
    from sergent.stores.folder.source import has_history, own_store
    from sergent.stores.folder.state_directory import HISTORY

    source = scenes.folder_at(path)
    if not has_history(source):
        raise InputError(f"{path} has no history: there is no {HISTORY} in it. Check the path.")
    return own_store(source)


def _to_look_at(store: "SqlStore") -> "Database":
    """Connect for reading. The store's own connections would create a file or turn on WAL."""
    import sqlalchemy as sa

    from sergent.stores.database.database import Database
    from sergent.stores.store import database_of

    database = database_of(store)
    if database.is_sqlite:
        waits = {"timeout": database.timeout}
        engine = sa.create_engine(database.url, poolclass=sa.NullPool, connect_args=waits)
        database = Database(engine, database.timeout)
        database.must_exist = True
    return database
