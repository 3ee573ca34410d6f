"""The page: what it covers, the totals, the chart, and the controls of the list."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from sergent_harness.records.events import Events, RecordedEvent
from sergent_harness.records.reader import Problem
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.totals import Totals, counted
from sergent_harness.report.chart import chart
from sergent_harness.report.latest import Latest
from sergent_harness.report.listing import listing
from sergent_harness.report.markup import Markup, tag, user_text
from sergent_harness.report.periods import Periods
from sergent_harness.report.run_section import event_list

_SCRIPTS = "runs.js", "search.js", "rows.js", "list.js", "links.js", "chart.js"
_STATUSES = "success", "failure", "cancelled", "unfinished"
_SORTS = {"started": "Started (UTC)", "taken": "Time", "tokens": "Tokens", "cost": "Cost"}
_PROBLEMS_SHOWN = 20
_EVENTS_SHOWN = 500


class Origin(NamedTuple):
    """Where the Runs come from. `problems` and `events` fill as the Runs are read."""

    files: Sequence[str]
    filters: Sequence[str]
    problems: Sequence[Problem]
    events: Events


def render(runs: Iterable[RecordedRun], origin: Origin, limit: int) -> tuple[str, Totals]:
    """Make the page, with totals and a chart of every Run, and the last `limit` Runs in full."""
    totals, periods, latest, redacted = Totals(), Periods(), Latest(limit), 0
    for run in runs:
        totals.add(run)
        periods.add(run)
        latest.add(run)
        redacted += run.redacted
    cut = f"The last {limit:,} of {totals.runs:,} Runs are listed. --limit shows more."
    main = tag(
        "main",
        tag("h1", "Sergent Runs"),
        user_text("p.muted", ", ".join(origin.files)),
        *_caveats(origin.filters, redacted, totals.runs),
        _summary_cards(totals),
        _problems(origin.problems),
        chart(periods, origin.events.loose),
        _other_events(origin.events.without_a_run),
        _filter(totals),
        tag("p.muted", cut, id="cut") if limit < totals.runs else None,
        *_empty_list(),
    )
    script = Markup('"use strict";\n' + "\n".join(map(_asset, _SCRIPTS)))
    body = tag("body", main, listing(latest, origin.events), tag("script", script))
    return f"<!doctype html>\n{tag('html', _head(script), body, lang='en')}\n", totals


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _head(script: str) -> Markup:
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Sergent Runs"),
        tag("style", _asset("page.css"), _asset("chart.css")),
    )


def _caveats(filters: Sequence[str], redacted: int, runs: int) -> Iterator[Markup]:
    """Say if the Runs are filtered or redacted, which a reader of the page could not know."""
    if filters:
        named = (part for each in filters for part in (" ", user_text("code", each)))
        lead = "Every figure here is only of the Runs that match"
        yield tag("p.note", tag("b", "Filtered. "), lead, *named, id="filtered")
    if redacted:
        share = "these Runs" if redacted == runs else f"{redacted:,} of {runs:,} Runs"
        note = (
            f"Requests, prompts and changes were not recorded for {share}. "
            'RecordFile(..., capture="full") keeps them.'
        )
        yield tag("p.note", tag("b", "Redacted. "), note, id="redacted")


def _summary_cards(totals: Totals) -> Markup:
    def card(label: str, figure: str, *more: object) -> Markup:
        return tag("div.card", tag("h2", label), tag("strong", figure), *more, id=label.lower())

    def lacking(runs: int) -> Markup | None:
        return tag("p.muted", f"not fully known for {counted(runs, 'Run')}") if runs else None

    present = [(status, totals.statuses[status]) for status in _STATUSES if totals.statuses[status]]
    shares = tag("div.shares", *(tag(f"i.{status}", style=f"flex:{n}") for status, n in present))
    legend = tag("p.legend", *(tag(f"span.{status}", f"{n:,} {status} ") for status, n in present))
    kinds = [
        tag("li", user_text("code", kind), tag("span", f"{n:,}"))
        for kind, n in totals.errors.most_common()
    ]
    calls = tag("p.muted", counted(totals.calls, "model call"))
    return tag(
        "section.glance",
        card("Outcomes", counted(totals.runs, "Run"), shares, legend),
        card("Cost", totals.cost_text(), lacking(totals.without_cost)),
        card("Tokens", totals.tokens_text(), calls, lacking(totals.without_tokens)),
        card("Errors", f"{totals.errors.total():,}", tag("ul", *kinds)),
    )


def _problems(problems: Sequence[Problem]) -> Markup | None:
    if not problems:
        return None
    more = len(problems) - _PROBLEMS_SHOWN
    items = [*problems[:_PROBLEMS_SHOWN], *([f"and {more:,} more"] if more > 0 else [])]
    return tag("ul.problems.note", *(tag("li", item) for item in items))


def _other_events(events: Sequence[RecordedEvent]) -> Markup | None:
    if not events:
        return None
    title = f"{counted(len(events), 'event')} outside any Run here"
    if len(events) > _EVENTS_SHOWN:
        title += f" (the last {_EVENTS_SHOWN} are listed)"
    last = events[-_EVENTS_SHOWN:]
    return tag("details.card", tag("summary", title), event_list(last), id="events")


def _filter(totals: Totals) -> Markup:
    options = [tag("option", status) for status in _STATUSES if totals.statuses[status]]
    return tag(
        "div.filter",
        tag(
            "input", type="search", id="search", placeholder="Search the Runs", aria_label="Search"
        ),
        tag("select", tag("option", "any status", value=""), *options, aria_label="Status"),
        tag("label", tag("input", type="checkbox", id="group"), "Group conversations and flows"),
        tag("button", id="period", title="List the Runs of any time", hidden=""),
        tag("output.muted"),
    )


def _empty_list() -> Iterator[Markup]:
    """`list.js` fills it."""
    sorts = (tag("button", title, data_sort=field) for field, title in _SORTS.items())
    yield tag("p.note", id="notice", role="status")
    yield tag("noscript", tag("p.note", "The list of Runs needs JavaScript."))
    heads = tag("span", "Outcome"), tag("span", "Request"), *sorts
    yield tag("div.row.heads", *heads, role="group", aria_label="Sort the Runs")
    yield tag("button.more", id="previous", hidden="")
    yield tag("div", id="list")
    yield tag("button.more", id="next", hidden="")
