"""The filters of `sergent runs` and `sergent report`, and reading the Runs that match."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import attrs
import typer

from sergent_harness.cli.terminal import FAILED, warn

if TYPE_CHECKING:
    from sergent_harness.records.events import Events
    from sergent_harness.records.reader import Problem
    from sergent_harness.records.recorded import RecordedRun


class RunStatus(StrEnum):
    success = "success"
    failure = "failure"
    cancelled = "cancelled"
    unfinished = "unfinished"


def _parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("Write a time such as 2026-03-01 or 2026-03-01T14:30Z.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Status = Annotated[
    RunStatus | None,
    typer.Option(metavar="STATUS", help=f"Only Runs with this status: {', '.join(RunStatus)}."),
]
ErrorKind = Annotated[
    str | None, typer.Option(metavar="KIND", help="Only Runs with this kind of error.")
]
ModelName = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only Runs whose model's name contains this.")
]
Call = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only Runs that use this Operation or lookup.")
]
Request = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only Runs whose request contains this.")
]
Since = Annotated[
    datetime | None,
    typer.Option(
        parser=_parse_time,
        metavar="TIME",
        help="Only Runs started then or later, as in 2026-03-01T14:30 (UTC).",
    ),
]
Until = Annotated[
    datetime | None,
    typer.Option(parser=_parse_time, metavar="TIME", help="Only Runs started before then (UTC)."),
]


@attrs.frozen
class Selection:
    status: str | None
    error: str | None
    model: str | None
    call: str | None
    request: str | None
    since: datetime | None
    until: datetime | None
    problems: list["Problem"] = attrs.field(factory=list, init=False)

    def read(
        self, files: Sequence[Path], events: "Events | None" = None
    ) -> Iterator["RecordedRun"]:
        """Read the matching Runs file by file, which is not in order of time."""
        from sergent_harness.records.reader import runs_and_events

        return filter(self._wants, runs_and_events(files, self._note, events))

    def described(self) -> list[str]:
        """The filters, as they would be typed."""
        given = {
            each.name: getattr(self, each.name) for each in attrs.fields(Selection) if each.init
        }
        return [
            f"--{name} {shlex.quote(value.isoformat() if isinstance(value, datetime) else value)}"
            for name, value in given.items()
            if value is not None
        ]

    def exit_if_damaged(self) -> None:
        """Fail if a line was damaged. Torn ends and unfinished Runs are normal in a live file."""
        if any(problem.kind == "damaged_line" for problem in self.problems):
            raise typer.Exit(FAILED)

    def _note(self, problem: "Problem") -> None:
        self.problems.append(problem)
        warn(problem)

    def _wants(self, run: "RecordedRun") -> bool:
        start = run.started_at
        return (
            self.status in (None, run.status)
            and (self.error is None or (run.error is not None and run.error.kind == self.error))
            and (self.model is None or self.model in (run.model_name or ""))
            and (self.call is None or self.call in _names_called(run))
            and (self.request is None or self.request.casefold() in (run.request or "").casefold())
            and (self.since is None or (start is not None and start >= self.since))
            and (self.until is None or (start is not None and start < self.until))
        )


def _names_called(run: "RecordedRun") -> list[object]:
    made = [*run._record.calls, *(run._content.looked_up if run._content else ())]
    return [each.get("call") for each in (*run.operations, *(call.call for call in made))]
