"""`sergent show`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from sergent_harness.cli.options import AsJson, File, RunId
from sergent_harness.cli.terminal import (
    STATUS_COLOURS,
    json_diff,
    plain,
    say,
    say_json,
    section,
    warn,
)
from sergent_harness.text import as_json as json_text
from sergent_harness.text import visible

if TYPE_CHECKING:
    from sergent_harness.records.describe_calls import CallGroup
    from sergent_harness.records.recorded import RecordedRun


def show(
    file: File,
    run_id: RunId,
    prompts: Annotated[bool, typer.Option("--prompts", help="Show prompts and replies.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show one recorded Run: what was asked, what was proposed and what came of it."""
    from sergent_harness.records.events import Events
    from sergent_harness.records.reader import pick_run, runs_and_events
    from sergent_harness.records.recorded import summary_json
    from sergent_observability.record import timestamp

    gathered = Events()
    run = pick_run(runs_and_events([file], warn, gathered), run_id, file)
    events = [each._asdict() | {"at": timestamp(each.at)} for each in gathered.of(run)]
    if as_json:
        work = {"operations": run.operations, "changes": run.changes, "effects": run.effects}
        whole = {"terminal_message": run.terminal_message, "run_record": run._source}
        say_json(summary_json(run) | work | whole | {"events": events})
        return
    _print_outcome(run)
    _print_work(run)
    section("Events", *map(_event_entry, events))
    _print_exchanges(run, prompts)


def _event_entry(event: dict[str, Any]) -> str:
    name, payload = visible(event["name"], one_line=True), event["payload"]
    return f"{event['at']}  {event['who']}: {name} {json_text(payload) if payload != {} else ''}"


def _print_exchanges(run: "RecordedRun", prompts: bool) -> None:
    from sergent_harness.records import describe

    for title, step in describe.titled_steps(run):
        if (call := step.model_call) and not run.redacted:
            for turn in call.request.messages if prompts else ():
                section(f"Prompt for {title}: {turn.role}", turn.content)
            undecoded = describe.is_undecoded(step)
            if call.payloads.raw_response is not None and (prompts or undecoded):
                section(f"Reply for {title}", call.payloads.raw_response)


def _print_outcome(run: "RecordedRun") -> None:
    from sergent_harness.records import describe
    from sergent_harness.records.totals import duration

    say(plain(f"{run.status}: {describe.ending(run)}", f"bold {STATUS_COLOURS[run.status]}"))
    for name, value in describe.facts(run).items():
        say(plain(f"{name:<9}", "dim"), value)
    if run.redacted:
        say(plain(describe.REDACTED_NOTE, "dim"))
    elif run.request:
        section("Request", run.request)
    if error := run.error:
        details = (f"{key}: {value}" for key, value in describe.error_details(run))
        section("Error", plain(error.message, "red"), *details)
    steps = [
        f"{title:<15}{step.status:<10}{duration(step.timing.duration_ms):>8}  "
        f"{describe.remark(step)}".rstrip()
        for title, step in describe.titled_steps(run)
    ]
    section("Steps", *steps)


def _print_work(run: "RecordedRun") -> None:
    from sergent_harness.records.describe import changes_title, closing_message, plans
    from sergent_harness.records.describe_calls import call_groups

    if run.intent is not None and not run.redacted:
        section("Intent", json_text(run.intent))
    for group in call_groups(run):
        section(group.title, *_call_entries(group))
    if message := closing_message(run):
        section("Message", message)
    for title, operations in plans(run):
        section(title, *map(json_text, operations))
    if run.changes:
        section(changes_title(run, "Changes"), json_diff(run.changes))
    section(changes_title(run, "Effects"), *map(json_text, run.effects or ()))


def _call_entries(group: "CallGroup") -> Iterator[Text]:
    for number, line in enumerate(group.lines, 1):
        marks = plain(line.marks and f"  ({line.marks})", "red" if line.refused else "yellow")
        yield Text.assemble(f"{number}. ", visible(line.asked, one_line=True), marks)
        if line.answer:  # indented further, so that none of its lines looks like a call
            yield plain("\n".join(f"     {each}" for each in line.answer.split("\n")), "dim")
    for remark in group.remarks:
        yield plain(visible(remark, one_line=True), "yellow")
