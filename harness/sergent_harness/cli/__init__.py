"""The `sergent` command. Each subcommand imports what is heavy only when it runs."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from sergent_harness.cli import evals, replay, run, runs, show
from sergent_harness.cli.terminal import fail
from sergent_harness.cli.worker import worker
from sergent_harness.demo.command import demo
from sergent_harness.errors import InputError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            fail(error)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


@app.callback()
def _sergent() -> None:
    """Run, inspect, replay and evaluate Sergent Runs."""


app.command("run")(run.run)
app.command("runs")(runs.runs)
app.command("show")(show.show)
app.command("report")(runs.report)
app.command("replay")(replay.replay)
app.command("case")(evals.case)
app.command("eval")(evals.evaluate)

app.command("demo")(demo)
app.command("worker")(worker)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack someone's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="sergent")
