"""The `sergent` command. Each subcommand imports what is heavy only when it runs."""

import io
import sys
from typing import Any

import typer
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
from sergent_harness.cli.terminal import fail
from sergent_harness.cli.worker import worker
from sergent_harness.demo.command import demo
from sergent_harness.errors import InputError
from sergent_harness.text import without_passwords


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            fail(without_passwords(error))
        except Exception as error:
            if hasattr(error, "format_message"):  # a usage error, which may quote an argument
                vars(error)["message"] = without_passwords(vars(error).get("message", ""))
            raise


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


@app.callback()
def _sergent() -> None:
    """Let a model change a database safely. Run, inspect, replay and evaluate Runs."""


app.command("mcp")(mcp.mcp)
app.command("edit")(edit.edit)
app.command("review")(review.review)
app.command("history")(history.history)
app.command("undo")(history.undo)
app.add_typer(store.app, name="store")

app.command("run")(run.run)
app.command("runs")(runs.runs)
app.command("show")(show.show)
app.command("report")(report.report)
app.command("replay")(replay.replay)
app.command("case")(evals.case)
app.command("eval")(evals.evaluate)

app.command("demo")(demo)
app.command("worker")(worker)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack someone's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="sergent")
