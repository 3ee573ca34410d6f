"""`sergent runs`."""

import json
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sergent_harness.cli import selection as only
from sergent_harness.cli.options import AsJson, Files
from sergent_harness.cli.terminal import STATUS_COLOURS, console, say
from sergent_harness.text import clipped, visible

if TYPE_CHECKING:
    from sergent_harness.records.recorded import RecordedRun
    from sergent_harness.records.totals import Totals

_ROW = "{:<12}  {:<19}  {}  {:>7}  {:>7}  {:>9}  {}"
_ENDING_WIDTH = 24


def runs(
    files: Files,
    status: only.Status = None,
    error: only.ErrorKind = None,
    model: only.ModelName = None,
    call: only.Call = None,
    request: only.Request = None,
    since: only.Since = None,
    until: only.Until = None,
    totals_only: Annotated[bool, typer.Option("--totals", help="Print only the totals.")] = False,
    as_json: AsJson = False,
) -> None:
    """List recorded Runs, oldest first, with totals of tokens and cost."""
    from sergent_harness.records.totals import Totals

    selection = only.Selection(status, error, model, call, request, since, until)
    selected, totals = selection.read(files), Totals()
    row_of = _json_row if as_json else _text_rows()

    def listed() -> Iterator[tuple[datetime, str]]:
        for run in selected:
            totals.add(run)
            if not totals_only:
                yield run._sort_time, row_of(run)

    if as_json:
        _print_json(_in_time_order(listed()), totals, selection)
    else:
        _print_rows(_in_time_order(listed()))
        _print_totals(totals)
    selection.exit_if_damaged()


def _in_time_order(rows: Iterable[tuple[datetime, str]]) -> Iterator[str]:
    """Sort the rows in a temporary database on disk, so memory does not grow with the files."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE listed (moment, text)")
        stored = ((moment.timestamp(), text) for moment, text in rows)
        database.executemany("INSERT INTO listed VALUES (?, ?)", stored)
        for (text,) in database.execute("SELECT text FROM listed ORDER BY moment, rowid"):
            yield text


def _json_row(run: "RecordedRun") -> str:
    from sergent_harness.records.recorded import summary_json

    return json.dumps(summary_json(run))


def _print_json(rows: Iterable[str], totals: "Totals", selection: only.Selection) -> None:
    opening, separator = '{"runs": [', ""
    for row in rows:
        sys.stdout.write(f"{separator or opening}\n{row}")
        separator = ","
    problems = [
        {"kind": each.kind, "path": str(each.path), "line": each.line, "message": each.message}
        for each in selection.problems
    ]
    rest = json.dumps({"totals": totals.as_json(), "problems": problems})
    print(f"{'' if separator else opening}], {rest[1:]}")


def _text_rows() -> Callable[["RecordedRun"], str]:
    """Make a row formatter. Its columns are fixed, since measuring would need all rows at once."""
    from sergent_harness.records import describe
    from sergent_harness.records.totals import duration

    screen = console()
    coloured = screen.is_terminal and not screen.no_color
    room = max(screen.width - 90, 24) if screen.is_terminal else 80

    def row_of(run: "RecordedRun") -> str:
        ending = visible(describe.ending(run), one_line=True).ljust(_ENDING_WIDTH)
        return _ROW.format(
            visible(run.run_id[:12], one_line=True),
            describe.started(run),
            typer.style(ending, fg=STATUS_COLOURS[run.status]) if coloured else ending,
            duration(run.duration_ms),
            describe.tokens(run, at_least=">="),
            describe.cost(run, at_least=">="),
            clipped(visible(describe.headline(run)[: room + 1], one_line=True), room),
        )

    return row_of


def _print_rows(rows: Iterable[str]) -> None:
    for index, row in enumerate(rows):
        if index == 0:
            outcome = "Outcome".ljust(_ENDING_WIDTH)
            print(_ROW.format("Run", "Started (UTC)", outcome, "Time", "Tokens", "Cost", "Request"))
        print(row.rstrip())


def _print_totals(totals: "Totals") -> None:
    from sergent_harness.records.totals import counted

    def lacking(runs: int) -> str:
        return f" (not known for {counted(runs, 'Run')})" if runs else ""

    statuses = ", ".join(f"{number:,} {name}" for name, number in totals.statuses.most_common())
    say(counted(totals.runs, "Run"), statuses and f": {statuses}")
    if totals.errors:
        say("Errors: ", ", ".join(f"{n:,} {kind}" for kind, n in totals.errors.most_common()))
    say(f"Model calls: {totals.calls:,}")
    say(f"Tokens: {totals.tokens_text()}", lacking(totals.without_tokens))
    say(f"Cost: {totals.cost_text()}", lacking(totals.without_cost))
