"""`sergent store`: looking after the Scenes that a database keeps."""

from typing import TYPE_CHECKING, Annotated

import typer

from sergent_harness.cli import scenes, store_erase, store_export, store_opening, store_removing
from sergent_harness.cli.help_format import new_app
from sergent_harness.cli.options import AsJson
from sergent_harness.cli.terminal import FAILED, say, say_json
from sergent_harness.text import visible

if TYPE_CHECKING:
    from sergent.stores.log.inspection import Summary

_COLUMNS = ("name", "kind", "oldest", "latest", "size", "queued_effects")


def list_scenes(
    database: scenes.Database = None, folder: scenes.Folder = None, as_json: AsJson = False
) -> None:
    """List the Scenes, with their revisions, size and queued effects."""
    from rich.filesize import decimal

    with store_opening.opened(database, folder) as stored:
        summaries = stored.summaries()
    if as_json:
        say_json({"scenes": [dict(zip(_COLUMNS, _cells(each), strict=True)) for each in summaries]})
    elif summaries:
        rows = [[column.capitalize().replace("_", " ") for column in _COLUMNS]]
        for *first, size, effects in map(_cells, summaries):
            rows.append([visible(c, one_line=True) for c in (*first, decimal(size), effects)])
        _say_columns(rows)
    else:
        say("There are no Scenes.")


def _cells(scene: "Summary") -> tuple[str, str, int, int, int, int]:
    kind = "Scene" if scene.kind == "scene" else "Source"
    return scene.name, kind, scene.oldest, scene.latest, scene.size, scene.queued_effects


def _say_columns(rows: list[list[str]]) -> None:
    """Print aligned columns. Rich's tables would cut a long name short."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        say("  ".join(cells).rstrip())


def check(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this Scene.")] = None,
    database: scenes.Database = None,
    folder: scenes.Folder = None,
) -> None:
    """Look for damage in commits, snapshots and the SQLite file.

    Other programs may keep writing meanwhile.
    """
    from sergent.stores.log.checking import faults_in
    from sergent_harness.records.totals import counted

    with store_opening.opened(database, folder) as stored:
        if faults := faults_in(stored.database, name):
            for fault in faults:
                say(visible(fault, one_line=True))
            say(f"Found {counted(len(faults), 'fault')}. Restore the database from a backup.")
            raise typer.Exit(FAILED)
        say(f"No faults in {counted(len(stored.rows()) if name is None else 1, 'Scene')}.")


app = new_app(
    "List, check, export, prune, erase and delete stored Scenes.",
    {
        "list": list_scenes,
        "check": check,
        "export": store_export.export,
        "prune": store_removing.prune,
        "erase": store_erase.erase,
        "delete": store_removing.delete,
    },
)
