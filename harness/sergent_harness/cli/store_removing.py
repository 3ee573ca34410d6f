"""`sergent store prune` and `sergent store delete`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from sergent_harness.cli import scenes, store_opening
from sergent_harness.cli.store_opening import Name, Yes
from sergent_harness.cli.terminal import say
from sergent_harness.errors import InputError


def prune(
    before: Annotated[
        str,
        typer.Option(
            metavar="REVISION|TIME",
            help="The oldest revision to keep, or an ISO date or time. With no offset it is UTC.",
        ),
    ],
    name: Name = None,
    database: scenes.Database = None,
    folder: scenes.Folder = None,
    yes: Yes = False,
) -> None:
    """Drop a Scene's older history, and keep its data.

    Other programs may keep writing meanwhile.
    """
    from sergent.stores.log.inspection import inspect_scene, needs_migration
    from sergent_harness.records.totals import counted

    limit = _revision_or_time(before)
    with store_opening.opened(database, folder) as stored, store_opening.reading_stored_text():
        scene = stored.summary(row := stored.row(name))
        if isinstance(limit, datetime):
            first = inspect_scene(
                stored.database, row, lambda inspector: inspector.revision_at(limit)
            )
            cause = f", made before {limit.isoformat(' ')}"
        elif limit > scene.latest:
            raise InputError(
                f"--before is past the latest revision of {scene.name!r}, which is {scene.latest}. "
                "Give that, or a date as in 2026-03-01."
            )
        else:
            first, cause = limit, ""
        if first <= scene.oldest:
            if not needs_migration(stored.database):  # this ends a prune that was cut short
                stored.store.prune(scene.name, before=scene.oldest)
            say(f"Nothing is that old: the history starts at revision {scene.oldest}.")
            return
        stored.confirm(
            f"This drops {counted(first - scene.oldest, 'commit')} of {scene.name!r}{cause}. Its "
            f"history will start at revision {first}, not {scene.oldest}. Its data stays.",
            "Prune?",
            yes=yes,
        )
        say(f"The history starts at revision {stored.store.prune(scene.name, before=first)}.")


def _revision_or_time(text: str) -> int | datetime:
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            "--before is a revision, or a time such as 2026-03-01 or 2026-03-01T14:30+01:00."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def delete(
    name: Name = None,
    database: scenes.Database = None,
    folder: scenes.Folder = None,
    yes: Yes = False,
) -> None:
    """Delete a Scene and all its history.

    If the Scene is your own tables or a folder, only the history is deleted.
    """
    from sergent_harness.records.totals import counted

    with store_opening.opened(database, folder) as stored:
        scene = stored.summary(stored.row(name))
        what, stays = {
            "scene": ("the Scene", "and all its data"),
            "tables": ("the history of the Source", "but none of its rows"),
            "folder": ("the history of the Source", "but none of its files"),
        }[scene.kind]
        stored.confirm(
            f"This deletes {what} {scene.name!r} {stays}. With it go "
            f"{counted(scene.latest - scene.oldest, 'commit')}, "
            f"{counted(scene.queued_effects, 'queued effect')} and any proposals.",
            "Delete?",
            yes=yes,
        )
        stored.store.delete(scene.name)
        say(f"Deleted {scene.name!r}.")
