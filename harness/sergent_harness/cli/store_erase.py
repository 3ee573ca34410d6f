"""`sergent store erase`. It is a commit, so it goes through an authority and all its rules."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from sergent_harness.cli import scenes, store_opening
from sergent_harness.cli.loading import load_object
from sergent_harness.cli.options import user_prints_to_stderr
from sergent_harness.cli.store_opening import OpenStore, Yes, listed
from sergent_harness.cli.terminal import say
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent import SharedSceneAuthority
    from sergent.policy import Actor
    from sergent.policy.unrestricted import Unrestricted

_PLACES = {"scene": "the Scene", "tables": "its table", "folder": "the disk"}


class _Target(NamedTuple):
    stored: OpenStore
    row: Any
    """The Scene's row in the store's table of Scenes."""
    authority: "SharedSceneAuthority[Any]"
    actor: "Actor | Unrestricted | None" = None


def erase(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODULE:NAME] PATH...",
            help="The row, as its table and its key: cards c1. To use your own authority, server "
            "or Proposals in place of --database, name it first.",
        ),
    ],
    database: scenes.Database = None,
    folder: scenes.Folder = None,
    past_only: Annotated[
        bool, typer.Option("--past-only", help="Erase only the row's history, and keep the row.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove a row from a Scene and from all its history."""
    from sergent.authority.shared import committer_of
    from sergent_harness.cli.store_paths import path_of

    is_named = ":" in arguments[0] and database is None and folder is None
    words = arguments[is_named:]
    with _from_module(arguments[0]) if is_named else _from_options(database, folder) as target:
        stored, scene = target.stored, target.stored.summary(target.row)
        path = path_of(committer_of(target.authority).invariants.scene_type.annotation, words)
        history = f"the history of {scene.name!r}"
        if past_only:
            what = f"the past of the row {path!r} from {history}. The row stays as it is now"
        else:
            what = f"the row {path!r} from {_PLACES[scene.kind]} and from {history}"
        stored.confirm(
            f"This erases {what}. The commits that touched it lose their Operations, effects and "
            "metadata, and its waiting proposals and queued effects are dropped.",
            "Erase?",
            yes=yes,
        )
        with user_prints_to_stderr():
            revision = _commit(target, path, past_only)
        say(f"Erased, as revision {revision}.")
        say("Not reached: record files, sessions, cached replies, workers' tables and backups.")
        if others := [name for name in stored.rows() if name != scene.name]:
            say(f"Nor are the database's other Scenes: {listed(others)}.")


def _commit(target: _Target, path: tuple[Any, ...], past_only: bool) -> int:
    import anyio

    from sergent.policy import Actor
    from sergent.policy.grants import author_metadata

    authority, actor = target.authority, target.actor
    if isinstance(actor, Actor):
        return anyio.run(partial(actor.erase, authority, path, past_only=past_only))
    metadata = author_metadata(actor.principal) if actor and actor.principal else None
    return authority.erase(path, past_only=past_only, metadata=metadata)


@contextlib.contextmanager
def _from_options(database: str | None, folder: str | None) -> Iterator[_Target]:
    """Open the history that `sergent edit` and `sergent mcp` keep, or a folder's own."""
    with store_opening.opened(database, folder) as stored:
        if folder is None and scenes.SCENE_NAME not in (rows := stored.rows()):
            raise InputError(
                f"--database erases from the history that the commands keep, and there is none in "
                f"{stored.database.where}, which has {listed(rows)}. For a Scene of your "
                "application's, give its authority as MODULE:NAME in place of --database."
            )
        row = stored.row(scenes.SCENE_NAME if folder is None else None)
        with (
            scenes.opened(None, database, None, folder, "answer") as scene,
            store_opening.explaining_failures(),
        ):
            yield _Target(stored, row, scene.authority)


@contextlib.contextmanager
def _from_module(name: str) -> Iterator[_Target]:
    """Open the user's authority without reading through it, which would migrate or add a Scene."""
    from sergent import SharedSceneAuthority
    from sergent.authority.shared import store_of
    from sergent.policy.unrestricted import acting_on

    if "://" in name or "@" in name:
        raise InputError("Give a database as --database URL, or your authority as MODULE:NAME.")
    with user_prints_to_stderr():
        found = load_object(name)
    served = scenes.scene_served_by(found)
    authority = served.authority if served else found
    if not isinstance(authority, SharedSceneAuthority):
        raise InputError(
            f"{name} is a {type(found).__name__}. Name a SharedSceneAuthority, what "
            "sergent.mcp.server returned, or a sergent.review.Proposals."
        )
    try:
        actor = acting_on(authority, served.actor if served else None)
    except ValueError:
        raise InputError(
            f"A policy governs {name}, and the command has nobody to act as. Name a "
            "sergent.review.Proposals or a server that has actor=policy.acting_as(principal)."
        ) from None
    store = store_of(authority)
    if store is None:
        raise InputError(f"{name} is only in memory, so nothing is stored. Give it a store=.")
    with store_opening.explaining_failures(), store:
        stored = store_opening.reached(store)
        yield _Target(stored, _row_of(authority, stored, name), authority, actor)


def _row_of(authority: "SharedSceneAuthority[Any]", stored: OpenStore, name: str) -> Any:
    from sergent.stores.store import database_of

    rows = stored.rows()
    # A folder's own store has one history, whatever its authorities are called.
    is_folders_own = database_of(stored.store).may_be_absent
    for row in rows.values():
        if is_folders_own or row.scene_id == authority.scene_id:
            return row
    raise InputError(
        f"The Scene of {name} is not in {stored.database.where}, which has {listed(rows)}. "
        "Check its name= and store=."
    )
