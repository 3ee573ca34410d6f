"""The Scene that a command works on: a database's tables, a folder, or the user's own."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NoReturn

import typer

from sergent_harness.cli.loading import load_object
from sergent_harness.cli.options import user_prints_to_stderr
from sergent_harness.cli.terminal import CHANGED_MEANWHILE, FAILED, fail, say, warn
from sergent_harness.errors import InputError
from sergent_harness.text import without_passwords

if TYPE_CHECKING:
    from sergent import Failure, RunError, SharedSceneAuthority, Toolkit, stores
    from sergent.policy import Actor
    from sergent.review.proposals import ServedScene

URL_VARIABLE = "SERGENT_DATABASE"
SCENE_NAME = "sergent-command"
"""Every command uses this name, whatever its `--tables`, so they share history and proposals."""

Database = Annotated[
    str | None,
    typer.Option(metavar="URL", help=f"A SQLite file, or a database's URL. Or set {URL_VARIABLE}."),
]
Tables = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="Only these tables of the database.")
]
Folder = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="In place of --database: a folder of text files."),
]
Named = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODULE:SERVER]",
        help="In place of --database: where to import your own MCP server or Proposals object "
        "from, as in app:server.",
    ),
]
Use = Literal["read", "answer", "write"]
"""What a command does: look, act on earlier proposals and commits, or make new changes.

Only "write" adds Sergent's own tables. Without those there are no proposals or commits to act on.
"""


class Opened(NamedTuple):
    kit: "Toolkit[Any]"
    authority: "SharedSceneAuthority[Any]"
    actor: "Actor | None" = None
    found: object = None
    """What `MODULE:SERVER` named."""


@contextlib.contextmanager
def opened(
    named: str | None,
    database: str | None,
    tables: Sequence[str] | None,
    folder: str | None,
    use: Use,
) -> Iterator[Opened]:
    """Open the Scene that the options name. A `Failure` in the block ends the command."""
    from sergent import Failure

    if named and (database or tables):
        raise InputError("Give MODULE:SERVER, or else --database and --tables, but not both.")
    if folder is not None and (named or database or tables):
        raise InputError("Give --folder without MODULE:SERVER, --database and --tables.")
    with contextlib.ExitStack() as stack:
        try:
            if folder is not None:
                scene = _from_folder(folder, use, stack)
            else:
                scene = _from_module(named) if named else _from_url(database, tables, use, stack)
        except Failure as error:
            raise InputError(error.message) from None
        except ImportError as error:
            extras = "sergent[mcp], and for PostgreSQL sergent[mcp,postgres]"
            raise InputError(f"{error}. The command needs {extras}.") from None
        try:
            yield scene
        except Failure as failure:
            fail_with(failure, tables)


def fail_with(error: "Failure | RunError", tables: Sequence[str] | None = None) -> NoReturn:
    fail(explained(error, tables), exit_code(error))


def exit_code(error: "Failure | RunError") -> int:
    return CHANGED_MEANWHILE if error.kind == "merge_conflict" else FAILED


def explained(error: "Failure | RunError", tables: Sequence[str] | None) -> str:
    from sergent import InvalidPatch

    message = without_passwords(error.message)
    if tables and isinstance(error, InvalidPatch):
        return f"{message} If the proposal uses other tables, leave out --tables."
    return message


def scene_served_by(found: object) -> "ServedScene | None":
    """What the user's `Proposals` or MCP server works on, or `None` for any other object."""
    from sergent.review.proposals import Proposals, scene_under_review

    if isinstance(found, Proposals):
        return scene_under_review(found)
    if "sergent.mcp" not in sys.modules:  # so it is no server, and the extra may not be installed
        return None
    from sergent.mcp.serving import Server, scene_of_server

    return scene_of_server(found) if isinstance(found, Server) else None


def _from_module(name: str) -> Opened:
    from sergent.policy.unrestricted import acting_on

    if "://" in name or "@" in name or ":" not in name:
        raise InputError("Give a database as --database URL, or your own server as MODULE:NAME.")
    with user_prints_to_stderr():
        found = load_object(name)
    if (served := scene_served_by(found)) is None:
        raise InputError(
            f"{name} is a {type(found).__name__}. Name what sergent.mcp.server returned, "
            "or a sergent.review.Proposals."
        )
    try:
        actor: Any = acting_on(served.authority, served.actor)
    except ValueError as error:
        raise InputError(f"The command has nobody to act as. {error}") from None
    return Opened(served.toolkit, served.authority, actor, found)


def _from_folder(path: str, use: Use, stack: contextlib.ExitStack) -> Opened:
    import sergent as sg
    from sergent.authority.source import only_to_read
    from sergent.stores.folder.source import own_store
    from sergent.stores.store import has_log
    from sergent.toolkits import for_folder

    source = folder_at(path)
    is_new = not has_log(stack.enter_context(own_store(source)))
    if use == "read" or (use == "answer" and is_new):
        source = only_to_read(source)
    authority = sg.SharedSceneAuthority(source, policy="rebase")
    if use == "write" and is_new:
        authority.read()
        say(f"Added {Path(path, '.sergent')}, for history and review.", stderr=True)
    return Opened(for_folder(), authority)


def _from_url(
    database: str | None, tables: Sequence[str] | None, use: Use, stack: contextlib.ExitStack
) -> Opened:
    import sqlalchemy as sa

    import sergent as sg
    from sergent.authority.source import only_to_read
    from sergent.stores import SqlTables
    from sergent.stores.database.errors import gist
    from sergent.stores.store import add_tables_for_review, has_log
    from sergent.toolkits import for_tables

    only = [name.strip() for each in tables or () for name in each.split(",") if name.strip()]
    if tables and not only:
        raise InputError("--tables names no table. List some, or leave it out.")
    store = stack.enter_context(store_at(database))
    try:
        source = SqlTables.reflect(store, only=only or None)
    except sa.exc.DBAPIError as error:  # as for an option in the URL that the driver does not know
        raise InputError(f"The database cannot be opened ({gist(error)}). Check the URL.") from None
    if source.skipped and use == "write":
        left_out = ", ".join(f"{name} ({what})" for name, what in source.skipped.items())
        warn(f"These cannot be used: {left_out}.")
    if use == "read" or (use == "answer" and not has_log(store)):
        source = only_to_read(source)
    elif use == "write" and (added := add_tables_for_review(store)):
        say(f"Added these tables, for history and review: {', '.join(added)}.", stderr=True)
    authority = sg.SharedSceneAuthority(source, name=SCENE_NAME, store=store, policy="rebase")
    return Opened(for_tables(source.scene_type), authority)


def folder_at(path: str) -> "stores.Folder":
    from sergent import stores

    try:
        return stores.Folder(os.path.expanduser(path))
    except ValueError as error:
        raise InputError(f"--folder: {error}") from None


def store_at(database: str | None) -> "stores.SqlStore":
    from sergent import stores

    try:
        return stores.SqlStore(_url(database))
    except ValueError as error:
        raise InputError(str(error)) from None


def _url(given: str | None) -> Any:
    """Get the database's URL. No error quotes it, since a mistyped one may hide a password."""
    import sqlalchemy as sa

    if not (given := given or os.environ.get(URL_VARIABLE)):
        raise InputError(
            f"Say which database, as in --database sqlite:///shop.db, or set {URL_VARIABLE}. "
            "For files, give --folder."
        )
    if "://" not in given:
        if not os.path.isfile(path := Path(given).expanduser()):
            raise InputError(
                "--database is neither a file nor a URL, such as sqlite:///shop.db or "
                "postgresql://user@host/shop."
            )
        return sa.URL.create("sqlite", database=str(path))
    if given.count("@") > 1 and not given.startswith("sqlite"):
        raise InputError("The URL has more than one @. In a name or a password, write it as %40.")
    return given
