"""What the application and its users did, as `app_event` and `user_event` recorded it."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.shapes import Line


class Event(NamedTuple):
    at: datetime
    who: Literal["user", "app"]
    name: str
    payload: Any


class Events:
    """An event may come long after its Run, or in another file, so ask once all has been read."""

    def __init__(self) -> None:
        self._by_run: defaultdict[str | None, list[Event]] = defaultdict(list)

    def add(self, line: Line) -> None:
        who: Literal["user", "app"] = "user" if line.activity == "user_activity" else "app"
        self._by_run[line.run_id].append(Event(line.timestamp_utc, who, line.event, line.payload))

    def of(self, run: RecordedRun) -> list[Event]:
        return self._in_order(run.run_id)

    @property
    def loose(self) -> list[Event]:
        """Those that name no Run."""
        return self._in_order(None)

    def _in_order(self, run_id: str | None) -> list[Event]:
        return sorted(self._by_run.get(run_id, ()), key=lambda event: event.at)
