"""`sergent report`."""

from pathlib import Path
from typing import Annotated

import typer

from sergent_harness.cli import selection as only
from sergent_harness.cli.options import Files
from sergent_harness.cli.terminal import say
from sergent_harness.errors import InputError


def report(
    files: Files,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = Path("report.html"),
    limit: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="List only the latest N Runs. The totals cover all."),
    ] = 5000,
    status: only.Status = None,
    error: only.ErrorKind = None,
    model: only.ModelName = None,
    call: only.Call = None,
    request: only.Request = None,
    since: only.Since = None,
    until: only.Until = None,
) -> None:
    """Write one self-contained HTML page about recorded Runs."""
    from sergent_harness.files import replace_file
    from sergent_harness.records.events import Events
    from sergent_harness.records.reader import record_files
    from sergent_harness.records.totals import counted
    from sergent_harness.report.page import Origin, render

    sources = [file.resolve() for file in record_files(files)]
    if output.resolve() in sources or output.suffix == ".jsonl":
        raise InputError(f"The page would replace the record file {output}. Name another with -o.")
    selection = only.Selection(status, error, model, call, request, since, until)
    names = [file.name for file in sources] if len(sources) <= 3 else [f"{len(sources)} files"]
    origin = Origin(names, selection.described(), selection.problems, Events())
    page, totals = render(selection.read(files, origin.events), origin, limit)
    replace_file(output, page)
    say(f"Wrote {output}, about {counted(totals.runs, 'Run')}.")
    selection.exit_if_damaged()
