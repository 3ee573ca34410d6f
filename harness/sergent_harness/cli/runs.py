"""`sergent runs`."""

import json
import sys
from collections.abc import Iterable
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
    totals_only: Annotated[bool, typer.Option("--totals", help="Leave out the list.")] = False,
    as_json: AsJson = False,
) -> None:
    """List recorded Runs, with totals of tokens and cost."""
    from sergent_harness.records.totals import Totals

    selection = only.Selection(status, error, model, call, request, since, until)
    selected, totals = selection.read(files), Totals()

    def listed() -> Iterable["RecordedRun"]:
        for run in selected:
            totals.add(run)
            if not totals_only:
                yield run

    if as_json:
        _print_json(listed(), totals, selection)
    else:
        _print_rows(listed())
        _print_totals(totals)
    selection.exit_if_damaged()


def _print_json(runs: Iterable["RecordedRun"], totals: "Totals", selection: only.Selection) -> None:
    from sergent_harness.records.recorded import summary_json

    opening, separator = '{"runs": [', ""
    for run in runs:
        sys.stdout.write(f"{separator or opening}\n{json.dumps(summary_json(run))}")
        separator = ","
    problems = [
        {"kind": each.kind, "path": str(each.path), "line": each.line, "message": each.message}
        for each in selection.problems
    ]
    rest = json.dumps({"totals": totals.as_json(), "problems": problems})
    print(f"{'' if separator else opening}], {rest[1:]}")


def _print_rows(runs: Iterable["RecordedRun"]) -> None:
    """In fixed columns, since a table that measures its rows would have to hold them all."""
    from sergent_harness.records import account
    from sergent_harness.records.totals import dollars, duration, token_count

    screen = console()
    coloured = screen.is_terminal and not screen.no_color
    room = max(screen.width - 90, 24) if screen.is_terminal else 80
    for index, run in enumerate(runs):
        if index == 0:
            outcome = "Outcome".ljust(_ENDING_WIDTH)
            print(_ROW.format("Run", "Started (UTC)", outcome, "Time", "Tokens", "Cost", "Request"))
        ending = visible(account.ending(run), one_line=True).ljust(_ENDING_WIDTH)
        row = _ROW.format(
            visible(run.run_id[:12], one_line=True),
            account.started(run),
            typer.style(ending, fg=STATUS_COLOURS[run.status]) if coloured else ending,
            duration(run.duration_ms),
            token_count(run.usage.input_tokens, run.usage.output_tokens),
            dollars(run.usage.cost),
            clipped(visible(account.headline(run)[: room + 1], one_line=True), room),
        )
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
