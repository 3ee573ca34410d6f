"""The page: the totals, the filter and the list of Runs."""

import base64
import hashlib
from collections import deque
from collections.abc import Iterable, Sequence
from importlib.resources import files

from sergent_harness.records.reader import Problem
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.totals import Totals, counted
from sergent_harness.report.markup import Markup, tag
from sergent_harness.report.run_section import run_section

_STATUSES = "success", "failure", "cancelled", "unfinished"
_COLUMNS = "Outcome", "Request", "Started (UTC)", "Time", "Tokens", "Cost"
_PROBLEMS_SHOWN = 20


def render(
    runs: Iterable[RecordedRun], sources: Sequence[str], problems: Sequence[Problem], limit: int
) -> tuple[str, Totals]:
    """Totals of every Run, and the last `limit` in full. `problems` fills as `runs` is read."""
    totals, listed = Totals(), deque[RecordedRun](maxlen=limit)
    for run in runs:
        totals.add(run)
        listed.append(run)
    style, script = _asset("page.css"), _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Sergent Runs"),
        tag("style", style),
    )
    cut = f"The last {len(listed):,} of {totals.runs:,} Runs are listed. --limit shows more."
    main = tag(
        "main",
        tag("h1", "Sergent Runs"),
        tag("p.muted", ", ".join(sources)),
        _glance(totals),
        _problems(problems),
        _filter(totals),
        tag("p.muted", cut) if len(listed) < totals.runs else None,
        tag("div.row.heads", *(tag("span", name) for name in _COLUMNS), aria_hidden="true"),
        *map(run_section, listed),
    )
    page = tag("html", head, tag("body", main, tag("script", script)), lang="en")
    return f"<!doctype html>\n{page}\n", totals


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _glance(totals: Totals) -> Markup:
    def card(label: str, figure: str, *more: object) -> Markup:
        return tag("div.card", tag("h2", label), tag("strong", figure), *more, id=label.lower())

    def lacking(runs: int) -> Markup | None:
        return tag("p.muted", f"not known for {counted(runs, 'Run')}") if runs else None

    present = [(status, totals.statuses[status]) for status in _STATUSES if totals.statuses[status]]
    shares = tag("div.shares", *(tag(f"i.{status}", style=f"flex:{n}") for status, n in present))
    legend = tag("p.legend", *(tag(f"span.{status}", f"{n:,} {status} ") for status, n in present))
    kinds = [tag("li", tag("code", kind), f" {n:,}") for kind, n in totals.errors.most_common()]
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
    return tag("ul.problems", *(tag("li", item) for item in items))


def _filter(totals: Totals) -> Markup:
    options = [tag("option", status) for status in _STATUSES if totals.statuses[status]]
    return tag(
        "div.filter",
        tag(
            "input", type="search", id="search", placeholder="Search the Runs", aria_label="Search"
        ),
        tag("select", tag("option", "any status", value=""), *options, aria_label="Status"),
        tag("output.muted"),
    )
