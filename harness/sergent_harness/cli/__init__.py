"""The `sergent` command.

Each subcommand is a function whose docstring is its help. It imports what is heavy only when it
runs, so that the command starts quickly.

- On a database or a folder: `mcp`, `edit`, `review` and `history` (with undo). `scenes` opens the
  Scene for them.
- On stored Scenes: `store`, with its subcommands in the `store_*` modules.
- On a JSON file: `run`, with `paused_run`.
- On record files: `runs`, `show`, `report`, `replay` and `evals`. `selection` has their filters.
- `worker` serves queued Runs.
- Shared: `options`, `loading` (imports the user's objects), `terminal` (prints and asks) and
  `help_format`.
"""

import io
import sys
from typing import Any

from typer.core import TyperGroup

from sergent_harness.cli import (
    edit,
    evals,
    history,
    mcp,
    replay,
    report,
    review,
    run,
    runs,
    show,
    store,
)
from sergent_harness.cli.help_format import new_app
from sergent_harness.cli.terminal import fail
from sergent_harness.cli.worker import worker
from sergent_harness.demo.command import demo
from sergent_harness.errors import InputError
from sergent_harness.text import without_passwords


class _Commands(TyperGroup):
    """Turns an `InputError` into a message and an exit code, and masks passwords in errors."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            fail(without_passwords(error))
        except Exception as error:
            if hasattr(error, "format_message"):  # a usage error, which may quote an argument
                vars(error)["message"] = without_passwords(vars(error).get("message", ""))
            raise


app = new_app(
    "Let a model change a database or a folder, with your approval and with undo. Also run, "
    "inspect, replay and evaluate your own Runs. A Run is one request to a model, and a Scene is "
    "the data that it changes.",
    {
        "demo": demo,
        "mcp": mcp.mcp,
        "edit": edit.edit,
        "review": review.review,
        "history": history.history,
        "undo": history.undo,
        "run": run.run,
        "runs": runs.runs,
        "show": show.show,
        "report": report.report,
        "replay": replay.replay,
        "case": evals.case,
        "eval": evals.evaluate,
        "worker": worker,
    },
    _Commands,
)
app.add_typer(store.app, name="store")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack someone's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="sergent")
