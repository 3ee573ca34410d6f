"""`sergent store export`: a Scene, or its commits, as plain JSON."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli import scenes, store_opening
from sergent_harness.cli.store_opening import Name, OpenStore
from sergent_harness.cli.terminal import say
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent.scene.steps import DiffStep
    from sergent.stores.folder.planning import FileChange
    from sergent.stores.log.inspection import Inspector

_NOT_ASCII = re.compile(r"[^\x00-\x7e]")


def export(
    name: Name = None,
    database: scenes.Database = None,
    folder: scenes.Folder = None,
    revision: Annotated[
        int | None, typer.Option(metavar="N", help="Export this revision, not the latest.")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="Export the commits, one a line, and not the Scene.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it to this file.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace FILE without asking.")] = False,
) -> None:
    """Print a Scene or its history as plain JSON.

    It needs none of the Scene's Python classes.
    """
    from sergent.stores.log.exporting import plain_scene
    from sergent_harness.files import replace_file

    if history and revision is not None:
        raise InputError("--history gives every commit. Leave out --revision, or --history.")
    with store_opening.opened(database, folder) as stored, store_opening.reading_stored_text():
        scene = stored.summary(row := stored.row(name))
        if history:
            text = "".join(_json_line(commit) for commit in _history(stored, row))
        elif scene.kind != "scene":
            raise InputError(
                f"{scene.name!r} is a Source, and the store has only its commits. Give --history."
            )
        elif revision is not None and not scene.oldest <= revision <= scene.latest:
            raise InputError(f"Give a --revision from {scene.oldest} to {scene.latest}.")
        else:
            text = _json_line(plain_scene(stored.database, row, revision), indent=2)
    if output is None:
        sys.stdout.buffer.write(text.encode())  # JSON is UTF-8, whatever the terminal is
        return
    if os.path.isfile(output):
        _confirm_replacing(output, stored, yes=yes)
    replace_file(output, text)
    say(f"Wrote {output}.")


def _confirm_replacing(output: Path, stored: OpenStore, *, yes: bool) -> None:
    own = os.path.realpath(str(stored.database.url.database))
    if stored.database.is_sqlite and os.path.realpath(output) in (own, f"{own}-wal", f"{own}-shm"):
        raise InputError(f"{output} is the database's own file. Name another.")
    if not yes:
        say(f"{output} exists.")
        store_opening.end_unless_agreed("Replace it?")


def _json_line(data: object, indent: int | None = None) -> str:
    """Write JSON that escapes only unprintable characters, which a terminal might obey."""
    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return (
        _NOT_ASCII.sub(lambda c: c[0] if c[0].isprintable() else json.dumps(c[0])[1:-1], text)
        + "\n"
    )


def _history(stored: OpenStore, row: Any) -> Iterator[dict[str, Any]]:
    from sergent.scene.paths import ABSENT
    from sergent.scene.steps import Change
    from sergent.stores.codec.stand_ins import STAND_INS
    from sergent.stores.folder.commit_format import load_plans
    from sergent.stores.log.exporting import plain_commit
    from sergent.stores.log.inspection import inspect_scene
    from sergent.stores.tables.images import load_rows

    def fetch(inspector: "Inspector") -> tuple[Sequence[Any], Iterable[Iterable["DiffStep"]]]:
        """Read the commits. Their diffs are lazy, so they are decoded after the read has ended."""
        commits = inspector.all_commits(inspector.scene.first_revision, inspector.scene.revision)
        texts, kind = [commit.changes for commit in commits], inspector.kind()
        if kind == "folder":
            plans = load_plans(inspector.scene.origin, texts, inspector.connection)
            return commits, (map(_step_of_file, plan().files) for plan in plans)
        return commits, map(STAND_INS.steps if kind == "scene" else steps_of_rows, texts)

    def steps_of_rows(text: str) -> list["DiffStep"]:
        return [Change((r.table,), r.before or ABSENT, r.after or ABSENT) for r in load_rows(text)]

    return map(plain_commit, *inspect_scene(stored.database, row, fetch))


def _step_of_file(change: "FileChange") -> "DiffStep":
    from sergent.scene.paths import ABSENT
    from sergent.scene.steps import Change, Splice
    from sergent.scene.text.splices import splices_between

    path, was, now = change
    if was and now and (splices := splices_between(was.text, now.text)):
        return Splice(("files", path), *splices)
    return Change(("files", path), was.text if was else ABSENT, now.text if now else ABSENT)
