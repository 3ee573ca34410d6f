"""`sergent show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sergent_harness.cli.options import AsJson, File, RunId, load_recorded
from sergent_harness.cli.terminal import STATUS_COLOURS, json_diff, plain, say, say_json, section
from sergent_harness.text import as_json as json_text

if TYPE_CHECKING:
    from sergent_harness.records.recorded import RecordedRun


def show(
    file: File,
    run_id: RunId,
    prompts: Annotated[bool, typer.Option("--prompts", help="Show prompts and replies.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one recorded Run: what was asked, what was proposed and what came of it."""
    from sergent_harness.records.recorded import summary_json

    run = load_recorded(file, run_id)
    if as_json:
        work = {"operations": run.operations, "changes": run.changes, "effects": run.effects}
        say_json(summary_json(run) | work | {"run_record": run._source})
        return
    _print_outcome(run)
    _print_work(run)
    for step in run._record.steps:
        if (call := step.model_call) and not run.redacted:
            for turn in call.request.messages if prompts else ():
                section(f"Prompt for {step.name}: {turn.role}", turn.content)
            undecoded = step.error and step.output is None
            if call.payloads.raw_response is not None and (prompts or undecoded):
                section(f"Reply for {step.name}", call.payloads.raw_response)


def _print_outcome(run: "RecordedRun") -> None:
    from sergent_harness.records import account
    from sergent_harness.records.totals import duration

    say(plain(f"{run.status}: {account.ending(run)}", f"bold {STATUS_COLOURS[run.status]}"))
    for name, value in account.facts(run).items():
        say(plain(f"{name:<9}", "dim"), value)
    if run.redacted:
        say(plain(account.REDACTED_NOTE, "dim"))
    elif run.request is not None:
        section("Request", run.request)
    if error := run.error:
        details = (f"{key}: {value}" for key, value in account.error_details(run))
        section("Error", plain(error.message, "red"), *details)
    steps = [
        f"{step.name:<15}{step.status:<10}{duration(step.timing.duration_ms):>8}  "
        f"{account.remark(step)}".rstrip()
        for step in run._record.steps
    ]
    section("Steps", *steps)


def _print_work(run: "RecordedRun") -> None:
    from sergent_harness.records.account import changes_title

    if run.intent is not None and not run.redacted:
        section("Intent", json_text(run.intent))
    section("Operations", *map(json_text, run.operations))
    if run.changes:
        section(changes_title(run, "Changes"), json_diff(run.changes))
    section(changes_title(run, "Effects"), *map(json_text, run.effects or ()))
