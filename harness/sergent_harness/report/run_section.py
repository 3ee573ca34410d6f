"""One Run on the page."""

from collections.abc import Iterable, Iterator

from sergent_harness.records import account
from sergent_harness.records.call_account import CallGroup, call_groups
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.shapes import Step
from sergent_harness.records.totals import dollars, duration, token_count
from sergent_harness.report.markup import Markup, tag
from sergent_harness.text import as_json, clipped
from sergent_observability.redaction import Json


def run_section(run: RecordedRun) -> Markup:
    usage = run.usage
    summary = tag(
        "summary.row",
        tag(f"span.ending.{run.status}", account.ending(run)),
        tag("span.request", clipped(account.headline(run) or run.run_id, 200)),
        tag("span", account.started(run)),
        tag("span", duration(run.duration_ms)),
        tag("span", token_count(usage.input_tokens, usage.output_tokens)),
        tag("span", dollars(usage.cost)),
    )
    body = tag("div.body", *_parts(run))
    return tag("details.run", summary, body, id=run.run_id, data_status=run.status)


def _parts(run: RecordedRun) -> Iterator[Markup]:
    steps = list(account.titled_steps(run))
    if error := run.error:
        where = f" in {steps[-1][0]}" if steps else ""
        message = None if run.redacted else tag("p", error.message)
        yield tag(
            "div.reason", tag("h3", error.kind + where), message, _list(account.error_details(run))
        )
    if run.status == "unfinished":
        yield tag("p.muted", "The file has no end for this Run.")
    if run.redacted:
        yield tag("p.muted", account.REDACTED_NOTE)
    elif run.request:
        yield _part("Request", tag("pre", run.request))
    if steps:
        yield _part("Timeline", tag("div.timeline", *(_bar(run, *step) for step in steps)))
    if run.intent is not None and not run.redacted:
        yield _part("Intent", tag("pre", as_json(run.intent)))
    yield from map(_calls, call_groups(run))
    if closing := account.closing_message(run):
        yield _part("Message", tag("pre", closing))
    if run.operations:
        items = (tag("li", tag("code", as_json(operation))) for operation in run.operations)
        yield _part("Proposal", tag("ol.proposal", *items))
    if run.changes:
        yield _part(account.changes_title(run, "Changes"), *map(_change, run.changes))
    if run.effects:
        yield _part(account.changes_title(run, "Effects"), tag("pre", as_json(run.effects, 2)))
    if run._record.model_calls and not run.redacted:
        exchanges = (_exchange(title, step) for title, step in steps if step.model_call)
        yield _part("Prompts and replies", *exchanges)
    yield _part("Facts", _list(account.facts(run).items()))


def _part(title: str, *children: Markup) -> Markup:
    return tag("section", tag("h3", title), *children)


def _list(pairs: Iterable[tuple[str, str]]) -> Markup:
    return tag("dl", *(part for name, text in pairs for part in (tag("dt", name), tag("dd", text))))


def _calls(group: CallGroup) -> Markup:
    items = (
        tag(
            "li",
            tag("code", line.asked),
            tag("b.failure" if line.refused else "b.muted", line.marks) if line.marks else None,
            tag("pre", line.answer) if line.answer else None,
        )
        for line in group.lines
    )
    remarks = (tag("p.muted", remark) for remark in group.remarks)
    return _part(group.title, tag("ol.calls", *items), *remarks)


def _bar(run: RecordedRun, title: str, step: Step) -> Markup:
    whole, timing, offset = max(run.duration_ms or 0, 1), step.timing, 0.0
    if timing.started_at and run.started_at:
        offset = (timing.started_at - run.started_at).total_seconds() * 1000
    left = min(offset / whole, 0.99)
    width = min((timing.duration_ms or 0) / whole, 1 - left)
    colour = step.status if step.status in ("failure", "cancelled") else "success"
    return tag(
        "div.step",
        tag("code", title),
        tag("span.track", tag(f"i.{colour}", style=f"margin-left:{left:.1%};width:{width:.1%}")),
        tag("span", duration(timing.duration_ms)),
        tag("span.muted", account.remark(step)),
    )


def _change(change: Json) -> Markup:
    sides = (
        tag(element, f"{sign} {as_json(change[side])}")
        for side, element, sign in (("before", "del", "-"), ("after", "ins", "+"))
        if side in change
    )
    return tag("div.change", tag("code", "/".join(map(str, change["path"]))), *sides)


def _exchange(title: str, step: Step) -> Markup:
    assert step.model_call
    turns = [(turn.role, turn.content) for turn in step.model_call.request.messages]
    if (reply := step.model_call.payloads.raw_response) is not None:
        turns.append(("reply", reply))
    shown = (part for role, text in turns for part in (tag("h4", role), tag("pre", text)))
    # A reply that could not be decoded is the evidence, so it is not folded away.
    state = {"open": ""} if account.is_undecoded(step) else {}
    return tag("details.call", tag("summary", title), *shown, **state)
