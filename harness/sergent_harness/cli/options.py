"""Arguments and options that several commands take, and what they do with them."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import attrs
import typer

from sergent.lifecycle.result import spent_by
from sergent_harness.cli.loading import load_object
from sergent_harness.cli.terminal import warn
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent import Observer, RunResult, Toolkit, Usage
    from sergent.run.configured import AnyRun
    from sergent_harness.records.recorded import RecordedRun

_NAME_A_RUN = "Name what configure_plan_capable_run or configure_intent_only_run returned."

RunName = Annotated[
    str,
    typer.Argument(
        metavar="MODULE:RUN", help="Where to import a configured Run from, as in app.board:run."
    ),
]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A record file, or a folder of them.")]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Record files or folders.")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="A Run ID, or the start of one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Model = Annotated[
    str | None, typer.Option(metavar="PROVIDER/MODEL", help="Use this model, not the Run's own.")
]
Timeout = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Stop the Run if it takes longer than this."),
]
Record = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help="Write a record file there, with prompts, replies and data."
    ),
]
BaseScene = Annotated[
    Path | None,
    typer.Option(
        "--scene",
        metavar="FILE",
        help="A JSON file of the Scene that the Run started from, if its record lacks that.",
    ),
]


def load_run_or_toolkit(name: str) -> "AnyRun | Toolkit[Any]":
    from sergent import IntentOnlyRun, PlanCapableRun, Toolkit

    with user_prints_to_stderr():
        run: Any = load_object(name)
    if not isinstance(run, PlanCapableRun | IntentOnlyRun | Toolkit):
        raise InputError(f"{name} is a {type(run).__name__}, not a configured Run. {_NAME_A_RUN}")
    return run


def load_run(name: str, model: str | None = None) -> "AnyRun":
    from sergent import Toolkit

    run = load_run_or_toolkit(name)
    if isinstance(run, Toolkit):
        raise InputError(f"{name} is a Toolkit, which has no model to ask. {_NAME_A_RUN}")
    try:
        return run if model is None else run.evolve(model=model)
    except ValueError as error:
        raise InputError(str(error)) from None


def load_recorded(file: Path, run_id: str) -> "RecordedRun":
    from sergent_harness.records.reader import find_run

    return find_run(file, run_id, on_problem=warn)


@contextlib.contextmanager
def recording(folder: Path | None) -> Iterator[list["Observer"]]:
    from sergent_harness.records.writer import RecordFile

    if folder is None:
        yield []
        return
    try:
        records = RecordFile(folder, capture="full")
    except OSError as error:
        raise InputError(f"No record file can be made in {folder}: {error.strerror}.") from None
    with records:
        yield [records]


def user_prints_to_stderr() -> contextlib.AbstractContextManager[object]:
    """A `print` in the user's module or hooks must not spoil the command's own output."""
    return contextlib.redirect_stdout(sys.stderr)


class Spending:
    """An observer that adds up usage, since a result's own omits the rounds of `with_lookups`."""

    def __init__(self) -> None:
        from sergent import Usage

        self.usage = self.known = Usage()

    def progress(self, snapshot: object, /) -> None:
        pass

    def finished(self, result: "RunResult[Any, Any]", /) -> None:
        self.usage += result.usage
        self.known += spent_by(result)

    def as_json(self) -> dict[str, Any]:
        from sergent_harness.records.details import known_json

        return usage_json(self.usage) | {"known": known_json(self.known)}


def usage_json(usage: "Usage") -> dict[str, Any]:
    return attrs.asdict(usage) | {"cost": None if usage.cost is None else f"{usage.cost:f}"}
