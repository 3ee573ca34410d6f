"""Runs counted by when they started, in memory that does not grow with their number."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import attrs

from sergent_harness.records.recorded import RecordedRun

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86_400, 604_800
# Each width is a multiple of the one before, so periods can merge when the Runs turn out to span
# more time. After the last, the width doubles.
_WIDTHS = (1, 5, 10, 30, MINUTE, 300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, WEEK)
_FEWEST, _MOST = 12, 96
_ORIGIN = datetime(1, 1, 1, tzinfo=UTC)  # a Monday, so weeks start on one
_LAST_SECOND = (datetime.max.replace(tzinfo=UTC) - _ORIGIN) // timedelta(seconds=1)


@attrs.define
class Period:
    runs: int = 0
    failures: int = 0
    cost: Decimal = Decimal(0)
    without_cost: int = 0
    """How many Runs have a cost that is partly unknown."""
    durations: Counter[int] = attrs.field(factory=Counter)
    """How many Runs took so many milliseconds, to four digits so that there are few keys."""

    def absorb(self, other: "Period") -> None:
        self.runs += other.runs
        self.failures += other.failures
        self.cost += other.cost
        self.without_cost += other.without_cost
        self.durations.update(other.durations)

    def percentile(self, percent: int) -> int | None:
        """The shortest time within which that share of the Runs ended."""
        wanted = math.ceil(self.durations.total() * percent / 100)
        for milliseconds in sorted(self.durations):
            wanted -= self.durations[milliseconds]
            if wanted <= 0:
                return milliseconds
        return None


class Periods:
    """Equal periods of `width` seconds, as narrow as will fit side by side."""

    def __init__(self) -> None:
        self.width = _WIDTHS[0]
        self._periods: defaultdict[int, Period] = defaultdict(Period)

    def add(self, run: RecordedRun) -> None:
        if run.started_at is None:
            return
        period = self._periods[self.number_of(run.started_at)]
        period.runs += 1
        period.failures += run.status == "failure"
        period.cost += run._spent.cost or 0
        period.without_cost += run.usage.cost is None
        if (taken := run.duration_ms) is not None:
            period.durations[round(taken, 4 - len(str(taken)))] += 1
        while max(self._periods) - min(self._periods) >= _MOST:
            self._widen()

    def number_of(self, moment: datetime) -> int:
        return (moment - _ORIGIN) // timedelta(seconds=self.width)

    def start_of(self, number: int) -> datetime:
        return _ORIGIN + timedelta(seconds=max(0, min(number * self.width, _LAST_SECOND)))

    def in_order(self, marked: Iterable[int]) -> dict[int, Period]:
        """Give the periods to draw, by number, including the empty ones between.

        The range grows to include any `marked` period nearby, such as that of a deployment just
        before the first Run. A short range is padded, so that its bars stay narrow.
        """
        if not self._periods:
            return {}
        first, last = min(self._periods), max(self._periods)
        near = [number for number in marked if first - _FEWEST <= number <= last + _FEWEST]
        first, last = min([first, *near]), max([last, *near])
        margin = max(0, _FEWEST - (last - first)) // 2
        numbers = range(first - margin, last + margin + 1)
        return {number: self._periods.get(number) or Period() for number in numbers}

    def _widen(self) -> None:
        wider = next((width for width in _WIDTHS if width > self.width), 2 * self.width)
        narrow, self._periods = self._periods, defaultdict(Period)
        for number, period in narrow.items():
            self._periods[number * self.width // wider].absorb(period)
        self.width = wider
