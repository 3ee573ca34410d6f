"""What a Run shows when it is opened."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC

from sergent_harness.records import describe
from sergent_harness.records.describe_calls import CallGroup, call_groups
from sergent_harness.records.events import RecordedEvent
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import RecordedStep
from sergent_harness.records.totals import duration
from sergent_harness.report.markup import Markup, concatenated, path, tag, user_text
from sergent_harness.text import as_json
from sergent_observability.redaction import Json


def run_section(run: RecordedRun, events: Sequence[RecordedEvent]) -> Markup:
    return concatenated(*_parts(run, events))


def event_list(events: Iterable[RecordedEvent]) -> Markup:
    items = (
        tag(
            "li",
            tag("span.muted", f"{event.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} {event.who} "),
            user_text("b", event.name),
            " ",
            None if event.payload in (None, {}) else user_text("code", as_json(event.payload)),
        )
        for event in events
    )
    return tag("ul.events", *items)


def _parts(run: RecordedRun, events: Sequence[RecordedEvent]) -> Iterator[Markup]:
    steps = list(describe.titled_steps(run))
    if error := run.error:
        where = f" in {steps[-1][0]}" if steps else ""
        message = None if run.redacted else user_text("p", error.message)
        title = tag("h3", tag("bdi", error.kind), where)
        yield tag("div.reason", title, message, _list(describe.error_details(run)))
    if run.status == "unfinished":
        yield tag("p.muted", "The file has no end for this Run.")
    if run.redacted:
        yield tag("p.muted", describe.REDACTED_NOTE)
    elif run.request:
        yield _part("Request", user_text("pre", run.request))
    if steps:
        yield _part("Timeline", tag("div.timeline", *(_bar(run, *step) for step in steps)))
    if run.intent is not None and not run.redacted:
        yield _part("Intent", user_text("pre", as_json(run.intent)))
    yield from map(_calls, call_groups(run))
    if closing := describe.closing_message(run):
        yield _part("Message", user_text("pre", closing))
    for heading, operations in describe.plans(run):
        items = (tag("li", user_text("code", as_json(operation))) for operation in operations)
        yield _part(heading, tag("ol.proposal", *items))
    if run.changes:
        yield _part(describe.changes_title(run, "Changes"), *map(_change, run.changes))
    if run.effects:
        yield _part(
            describe.changes_title(run, "Effects"), user_text("pre", as_json(run.effects, 2))
        )
    if events:
        yield _part("Events", event_list(events))
    if run._record.model_calls and not run.redacted:
        exchanges = (_exchange(title, step) for title, step in steps if step.model_call)
        yield _part("Prompts and replies", *exchanges)
    yield _part("Facts", _list(describe.facts(run).items()))


def _part(title: str, *children: Markup) -> Markup:
    return tag("section", tag("h3", title), *children)


def _list(pairs: Iterable[tuple[str, str]]) -> Markup:
    return tag(
        "dl",
        *(part for name, text in pairs for part in (user_text("dt", name), user_text("dd", text))),
    )


def _calls(group: CallGroup) -> Markup:
    items = (
        tag(
            "li",
            user_text("code", line.asked),
            tag("b.failure" if line.refused else "b.muted", line.marks) if line.marks else None,
            user_text("pre", line.answer) if line.answer else None,
        )
        for line in group.lines
    )
    remarks = (user_text("p.muted", remark) for remark in group.remarks)
    return _part(group.title, tag("ol.calls", *items), *remarks)


def _bar(run: RecordedRun, title: str, step: RecordedStep) -> Markup:
    whole, timing, offset = max(run.duration_ms or 0, 1), step.timing, 0.0
    if timing.started_at and run.started_at:
        offset = (timing.started_at - run.started_at).total_seconds() * 1000
    left = min(round(100 * offset / whole), 99)
    width = min(round(100 * (offset + (timing.duration_ms or 0)) / whole), 100) - left
    colour = step.status if step.status in ("failure", "cancelled") else "success"
    return tag(
        "div.step",
        tag("code", title),
        tag("span.track", tag(f"i.{colour}", style=f"margin-left:{left}%;width:{width}%")),
        tag("span", duration(timing.duration_ms)),
        tag("span.muted", describe.remark(step)),
    )


def _change(change: Json) -> Markup:
    if lines := describe.changed_lines(change):
        shown = (user_text({"-": "del", "+": "ins"}.get(line[0], "samp"), line) for line in lines)
        return tag("div.change", path(change["path"]), *shown)
    sides = (
        user_text(element, f"{sign} {as_json(change[side])}")
        for side, element, sign in (("before", "del", "-"), ("after", "ins", "+"))
        if side in change
    )
    return tag("div.change", path(change["path"]), *sides)


def _exchange(title: str, step: RecordedStep) -> Markup:
    assert step.model_call
    turns = [(turn.role, turn.content) for turn in step.model_call.request.messages]
    if (reply := step.model_call.payloads.raw_response) is not None:
        turns.append(("reply", reply))
    shown = (part for role, text in turns for part in (tag("h4", role), user_text("pre", text)))
    # A reply that could not be decoded is the evidence, so it is not folded away.
    state = {"open": ""} if describe.is_undecoded(step) else {}
    return tag("details.call", tag("summary", title), *shown, **state)
