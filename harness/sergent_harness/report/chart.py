"""The chart: Runs, failures, time taken and cost, as four rows of bars over one time axis."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import count, pairwise
from typing import Any

from sergent_harness.records.events import RecordedEvent
from sergent_harness.records.totals import UNKNOWN, counted, dollars, duration, total_text
from sergent_harness.report.markup import Markup, tag
from sergent_harness.report.periods import DAY, HOUR, MINUTE, WEEK, Period, Periods
from sergent_harness.text import clipped

_UNITS = (WEEK, "week"), (DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (1, "second")
_COLUMNS = "From (UTC)", "Runs", "Failures", "Median time", "95th percentile", "Cost", "Events"
_MOST_TICKS = 8


def chart(periods: Periods, loose_events: Iterable[RecordedEvent]) -> Markup | None:
    events: defaultdict[int, dict[str, None]] = defaultdict(dict)  # each name once, in order
    for event in loose_events:
        events[periods.number_of(event.at)][event.name] = None
    numbered = periods.in_order(events)
    if not numbered:
        return None
    shown = list(numbered.values())
    starts = [_time_label(periods.start_of(number), periods.width) for number in numbered]
    names = [clipped(", ".join(events[number]), 60) for number in numbered]

    def panel(title: str, text: Callable[[Any], str], **series: Sequence[Any]) -> Markup:
        return _panel(title, starts, text, series)

    is_all_known = not any(each.without_cost for each in shown)
    costs = [each.cost if each.cost or is_all_known else None for each in shown]
    plot = tag(
        "div.plot",
        panel("Runs", "{:,}".format, runs=[each.runs for each in shown]),
        panel("Failures", "{:,}".format, failure=[each.failures for each in shown]),
        panel(
            "Time taken",
            duration,
            slow=[each.percentile(95) for each in shown],
            median=[each.percentile(50) for each in shown],
        ),
        panel("Cost", dollars, cost=costs),
        tag("div.axis", *_ticks(periods, list(numbered)), aria_hidden="true"),
        # Laid over all four rows, to be pointed at. The table says the same to a screen reader.
        tag("div.periods", *(tag("span.marked" if n else "span") for n in names)),
    )
    rows = (
        _row(periods, number, period, name)
        for (number, period), name in zip(numbered.items(), names, strict=True)
    )
    heads = tag("tr", *(tag("th", name, scope="col") for name in _COLUMNS))
    table = tag("div.wide", tag("table", tag("thead", heads), tag("tbody", *rows)))
    hint = f"Each bar is {_length(periods.width)}, from {starts[0]} UTC. Pick one to list its Runs."
    hint += " ▲ marks an event." if any(names) else ""
    return tag(
        "section.card",
        tag("h2", "Over time"),
        plot,
        tag("p.readout", hint),
        tag("details", tag("summary.muted", "As a table"), table),
        id="chart",
    )


def _panel(
    title: str,
    starts: Sequence[str],
    text: Callable[[Any], str],
    series: dict[str, Sequence[int | Decimal | None]],
) -> Markup:
    """Each series is named by its CSS class. The first is the tallest, and is drawn behind."""
    tallest = next(iter(series.values()))
    peak = max((value for value in tallest if value is not None), default=None)
    scale = UNKNOWN if peak is None else f"peak {text(peak)}"
    label = f"{title}: {scale}" + (f", from {starts[tallest.index(peak)]} UTC" if peak else "")
    columns = (
        tag(
            "span",
            *(
                tag(f"i.{name}", style=f"height:{value / peak:.1%}")
                for name, value in zip(series, values, strict=True)
                if value and peak
            ),
        )
        for values in zip(*series.values(), strict=True)
    )
    keys = tag("span.key.median", "median"), tag("span.key.slow", "95th percentile")
    return tag(
        "div.panel",
        tag("p", tag("b", title), *(keys if len(series) > 1 else ()), tag("span.peak", scale)),
        tag("div.bars", *columns, role="img", aria_label=label),
    )


def _row(periods: Periods, number: int, period: Period, events: str) -> Markup:
    start, end = periods.start_of(number), periods.start_of(number + 1)
    share = f" ({period.failures / period.runs:.0%})" if period.failures else ""
    figures = (
        f"{period.runs:,}",
        f"{period.failures:,}{share}",
        duration(period.percentile(50)),
        duration(period.percentile(95)),
        total_text(dollars(period.cost), period.cost, period.without_cost),
    )
    return tag(
        "tr",
        tag("th", tag("button", _time_label(start, periods.width)), scope="row"),
        *(tag("td", figure) for figure in figures),
        tag("td", events, dir="auto"),
        data_from=int(start.timestamp() * 1000),
        data_until=int(end.timestamp() * 1000),
        data_length=_length(periods.width),
        **({} if period.runs or events else {"hidden": ""}),
    )


def _ticks(periods: Periods, numbers: Sequence[int]) -> Iterator[Markup]:
    """Labels at round times."""
    shortest = math.ceil(len(numbers) / _MOST_TICKS)
    stride = next(each for each in count(shortest) if _is_round(each * periods.width))
    lefts = {number: place / len(numbers) for place, number in enumerate(numbers)}
    # A label at the very edge would stick out of the picture.
    labelled = [
        number for number in numbers if number % stride == 0 and 0.04 < lefts[number] < 0.96
    ]
    for number in labelled:
        label = _tick(periods.start_of(number), stride * periods.width)
        is_minor = len(labelled) > 3 and number // stride % 2  # a phone has room for half
        yield tag("span.minor" if is_minor else "span", label, style=f"left:{lefts[number]:.2%}")


def _is_round(step: int) -> bool:
    """Whether a step in seconds is whole days, or divides the next unit as 15 minutes does."""
    for unit, larger in pairwise((1, MINUTE, HOUR, DAY)):
        if step < larger:
            return step % unit == 0 and larger % step == 0
    return step % DAY == 0


def _tick(moment: datetime, step: int) -> str:
    if step > 31 * DAY:
        return f"{moment:%b %Y}"
    if step >= DAY or (step >= HOUR and moment.hour == 0):
        return f"{moment.day} {moment:%b}"
    return f"{moment:%H:%M}" if step >= MINUTE else f"{moment:%H:%M:%S}"


def _time_label(moment: datetime, width: int) -> str:
    clock = "" if width >= DAY else " %H:%M" if width >= MINUTE else " %H:%M:%S"
    return moment.strftime(f"%Y-%m-%d{clock}")


def _length(seconds: int) -> str:
    unit, name = next(each for each in _UNITS if seconds >= each[0])
    return counted(seconds // unit, name)
