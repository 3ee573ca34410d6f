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
        """Return what is needed to recognise a retry. The target becomes text, which is smaller."""
        return RunRequest(self.request, self.session_id, json.dumps(self.target, sort_keys=True))


class RunEvent(NamedTuple):
    id: int
    name: str
    data: Json


@attrs.define(eq=False)
class RunLog:
    """A Run's events, and the state that follows from them. The field names are stored keys.

    Under `retry` it covers several Runs of one ID, each of which may have a preview.
    """

    run_id: str
    asked: RunRequest
    version: int = 0
    """Rises with each change."""
    events: list[RunEvent] = attrs.Factory(list)
    last_id: int = 0
    stage: str = "queued"
    is_running: bool = False
    shown: dict[str, int] = attrs.Factory(dict)
    """The event ID of each preview, by its digest."""
    answers: dict[str, bool] = attrs.Factory(dict)
    """Whether the owner approved each preview, by its digest."""
    waits_for: str | None = None
    """The digest of the preview that needs an answer."""
    provisional: Json | None = None
    """Its provisional turn, which is stored under the key `draft`. No client is sent this."""
    may_start_again: bool = False
    """Whether the server cut it short, so that the same idempotency key starts it again."""

    @property
    def result(self) -> Json | None:
        return self.events[-1].data if self.events and self.events[-1].name == "result" else None

    @property
    def latest_preview(self) -> str | None:
        return next(reversed(self.shown), None)

    def has_moved_past(self, digest: str) -> bool:
        """Tell whether that preview was shown, and waits for no answer any more."""
        return digest in self.shown and self.waits_for != digest

    def event_after(self, seen: int) -> RunEvent | None:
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
        self.events.append(RunEvent(self.last_id, name, data))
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
        """Jump past the IDs of any events that the previous process sent but never stored."""
        self.last_id += _UNSAVED_IDS

    def as_text(self) -> str:
        """Return the stored form. A long log keeps only its waiting preview or its result."""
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
        fields["events"] = [*map(RunEvent._make, fields["events"])]
        return cls(**fields)
