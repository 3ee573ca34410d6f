"""`RunLog`: all that a client may read of a Run, and its stored form."""

import bisect
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import attrs

from sergent.models.request import Message
from sergent.web.responses import Json

_STORED_CHARS = 256 * 1024
_UNSAVED_IDS = 1_000_000


class RunRequest(NamedTuple):
    """What a client sent to start a Run."""

    request: str
    session_id: str | None = None
    target: Any = None
    messages: Sequence[Message] = ()

    def stored_form(self) -> "RunRequest":
        """As much as tells a retry from another request. Parsed JSON can take far more room."""
        return RunRequest(self.request, self.session_id, json.dumps(self.target, sort_keys=True))


class Event(NamedTuple):
    id: int
    name: str
    data: Json


@attrs.define(eq=False)
class RunLog:
    """Under `retry` it tells of several Runs of one ID, each of which may be previewed."""

    run_id: str
    asked: RunRequest
    version: int = 0
    """It rises with each change."""
    events: list[Event] = attrs.Factory(list)
    last_id: int = 0
    stage: str = "queued"
    is_running: bool = False
    shown: dict[str, int] = attrs.Factory(dict)
    """The event of each preview, by its digest."""
    answers: dict[str, bool] = attrs.Factory(dict)
    """Its owner's, by digest."""
    waits_for: str | None = None
    """The digest of the preview that needs an answer."""
    provisional: Json | None = None
    """Its latest proposal as a `Turn`, for a process that takes over. No client is sent this."""
    may_start_again: bool = False
    """It ended by the server's fault, so a retry of its start is another attempt."""

    @property
    def result(self) -> Json | None:
        return self.events[-1].data if self.events and self.events[-1].name == "result" else None

    @property
    def latest_preview(self) -> str | None:
        return next(reversed(self.shown), None)

    def has_moved_past(self, digest: str) -> bool:
        return digest in self.shown and self.waits_for != digest

    def event_after(self, seen: int) -> Event | None:
        index = bisect.bisect_right(self.events, seen, key=lambda event: event.id)
        return self.events[index] if index < len(self.events) else None

    def summary(self) -> Json:
        result = self.result
        status = result["status"] if result else "running" if self.is_running else "queued"
        payload: Json = {"run_id": self.run_id, "stage": self.stage, "status": status}
        payload |= {"session_id": self.asked.session_id} if self.asked.session_id else {}
        shown = self.event_after(self.shown[self.waits_for] - 1) if self.waits_for else None
        preview = shown.data if shown else None
        return payload | {"request": self.asked.request, "preview": preview, "result": result}

    def add(self, name: str, data: Json) -> None:
        self.version, self.last_id = self.version + 1, self.last_id + 1
        self.events.append(Event(self.last_id, name, data))
        if name == "progress":
            self.stage, self.is_running = data["stage"], data["status"] != "queued"
        elif name == "preview":
            self.shown[data["digest"]], self.waits_for = self.last_id, data["digest"]
        elif name == "result":
            self.waits_for = self.provisional = None

    def stop_waiting(self, answer: bool | None = None) -> None:
        if self.waits_for:
            self.answers |= {} if answer is None else {self.waits_for: answer}
            self.version, self.waits_for = self.version + 1, None

    def skip_unsaved_ids(self) -> None:
        """The process before this one may have sent events that it never stored."""
        self.last_id += _UNSAVED_IDS

    def as_text(self) -> str:
        """If it is long, it keeps only the events that a client cannot do without."""
        fields = attrs.asdict(self, recurse=False)
        fields["draft"] = fields.pop("provisional")  # the key of the stored format
        if len(text := json.dumps(fields)) <= _STORED_CHARS:
            return text
        needed = self.shown.get(self.waits_for or "")
        events = [each for each in self.events if each.id == needed or each.name == "result"]
        return json.dumps(fields | {"events": events})

    @classmethod
    def from_text(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["provisional"] = fields.pop("draft")
        fields["asked"] = RunRequest(*fields["asked"][:3])
        fields["events"] = [*map(Event._make, fields["events"])]
        return cls(**fields)
