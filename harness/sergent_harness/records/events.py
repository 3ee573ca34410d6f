"""What the application and its users did, as `app_event` and `user_event` recorded it."""

from collections import defaultdict
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Line


class RecordedEvent(NamedTuple):
    at: datetime
    who: Literal["user", "app"]
    name: str
    payload: Any


class Events:
    """The events of some files. Read all first, since an event may come long after its Run."""

    def __init__(self) -> None:
        self._by_run: defaultdict[str | None, list[RecordedEvent]] = defaultdict(list)
        self.run_ids: set[str] = set()
        """The IDs of the Runs that have been read."""

    def add(self, line: Line) -> None:
        who: Literal["user", "app"] = "user" if line.activity == "user_activity" else "app"
        self._by_run[line.run_id].append(
            RecordedEvent(line.timestamp_utc, who, line.event, line.payload)
        )

    def of(self, run: RecordedRun) -> list[RecordedEvent]:
        return self._in_order(run.run_id)

    @property
    def loose(self) -> list[RecordedEvent]:
        """The events that name no Run."""
        return self._in_order(None)

    @property
    def without_a_run(self) -> list[RecordedEvent]:
        """The events that name no Run, or whose Run is in none of the files."""
        return self._in_order(*(run_id for run_id in self._by_run if run_id not in self.run_ids))

    def _in_order(self, *run_ids: str | None) -> list[RecordedEvent]:
        events = (event for run_id in run_ids for event in self._by_run.get(run_id, ()))
        return sorted(events, key=lambda event: event.at)
