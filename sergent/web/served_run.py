"""A Run as the client who started it follows it, answers it and cancels it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from sergent.authority.patch import Preview
from sergent.authority.shared import SharedSceneAuthority
from sergent.models.request import Message
from sergent.run.handle import RunHandle
from sergent.session.job import Job
from sergent.waiting import Signal
from sergent.web.refusals import Refusal
from sergent.web.viewer import Viewer
from sergent.web.wire import Json
from sergent_observability import Progress


class Asked(NamedTuple):
    """What a client sent to start a Run."""

    request: str
    session_id: str | None = None
    target: Any = None
    messages: Sequence[Message] = ()

    def kept(self) -> "Asked":
        """As much as tells a retry from another request. Parsed JSON can take far more room."""
        return Asked(self.request, self.session_id, json.dumps(self.target, sort_keys=True))


class ServedRun:
    """A Run as its owner may see it: a short list of events, which is all that outlasts it.

    Under `retry` it is several Runs of one ID, one after another, each of which may be previewed.
    """

    def __init__(
        self, run_id: str, viewer: Viewer, asked: Asked, authority: SharedSceneAuthority[Any]
    ) -> None:
        self.run_id = run_id
        self.asked = asked
        self.owner = viewer.principal
        self.job: Job | None = Job(run_id, authority, viewer.actor, self._begin)
        self.events: list[tuple[str, Json]] = []
        self.preview: Json | None = None
        """Only while it waits for an answer."""
        self.result: Json | None = None
        self.refusal: Refusal | None = None
        """Why it could not be started."""
        self.is_accepted = asked.session_id is not None
        """Whether it has started, or is a turn, which may have to wait for another."""
        self._is_superseded = False
        self._viewer = viewer
        self._latest: Json = {}
        self._handle: RunHandle[Any, Any] | None = None
        self._answer: bool | None = None
        self._approved: set[str] = set()
        self._pieces_read = self._earlier_attempts = self._attempt = 0
        self._news = Signal()

    def summary(self) -> Json:
        told = {"run_id": self.run_id, "stage": "queued", "status": "queued"}
        if self._latest:
            told |= {key: self._latest[key] for key in ("stage", "status")}
        if self.result is None and told["status"] != "queued":
            told["status"] = "running"  # until the result is there to be read with it
        told |= {"session_id": self.asked.session_id} if self.asked.session_id else {}
        request = self.asked.request
        return told | {"request": request, "preview": self.preview, "result": self.result}

    def is_in_doubt(self) -> bool:
        error = self.result and self.result["error"]
        return bool(error and error["kind"] == "commit_unknown")

    def position_after(self, digest: str) -> int:
        """Of the first event that follows that preview."""
        shown = (n for n, (_, data) in enumerate(self.events, 1) if data.get("digest") == digest)
        return next(shown, 0)

    async def event(self, index: int) -> tuple[str, Json]:
        await self._news.until(lambda: index < len(self.events))
        return self.events[index]

    async def accepted(self) -> None:
        await self._news.until(lambda: self.is_accepted or self.result)

    async def settled(self) -> None:
        await self._news.until(lambda: self.result)

    async def at_rest(self) -> None:
        """Wait until it has settled, or needs an answer."""
        await self._news.until(lambda: self.result or self.preview)

    def cancel(self) -> None:
        if self.job:
            self.preview = None
            self.job.cancel()

    def approve(self, digest: str) -> None:
        if digest in self._approved:  # a retry
            return
        shown = next((data for name, data in reversed(self.events) if name == "preview"), None)
        if shown and shown["digest"] != digest:
            message = "That digest is not this Run's preview. Read the Run, and review it again."
            raise Refusal(409, "wrong_preview", message)
        self._decide(True)
        self._approved.add(digest)

    def decline(self) -> None:
        if self._answer is not False:  # or it is a retry
            self._decide(False)

    def supersede(self) -> None:
        """A new message in its session answers its proposal, now or when that comes, with a no."""
        self._is_superseded = True
        if self.preview:
            self.decline()

    def _decide(self, answer: bool) -> None:
        if self.preview is None:
            message = "This Run is not waiting for approval. Read it to see where it is."
            raise Refusal(409, "not_pending", message)
        self._answer, self.preview = answer, None
        self._news.notify()

    # The Run calls the next three, as its observer and its approver.

    def progress(self, snapshot: Progress, /) -> None:
        if snapshot.run_id == self.run_id:  # a round of with_lookups has an ID of its own
            self._latest = attrs.asdict(snapshot)
            self._add("progress", self._latest)

    def finished(self, result: Any, /) -> None:
        self.preview = None

    async def review(self, preview: Preview[Any]) -> bool:
        if self._is_superseded:
            return False
        self._answer, self.preview = None, self._viewer.preview(preview)
        self._add("preview", self.preview)
        await self._news.until(lambda: self._answer is not None)
        return self._answer is True

    async def relay_message(self) -> None:
        """Pass the closing message on as it streams, until this is cancelled."""
        while True:
            await self._news.until(lambda: self._handle and not self._handle.result.done())
            assert self._handle
            async for _ in self._handle.deltas():
                self._catch_up()

    def settle(self, result: Json) -> None:
        self._latest = {"stage": self._latest.get("stage", "queued"), "status": result["status"]}
        self.job, self.result = None, result
        self._add("result", result)
        self._handle = None

    def _begin(self, handle: RunHandle[Any, Any]) -> None:
        self._handle, self._pieces_read, self._earlier_attempts = handle, 0, self._attempt
        self.is_accepted = True
        self._news.notify()

    def _add(self, name: str, data: Json) -> None:
        self._catch_up()  # so that the events are in the order in which they happened
        self.events.append((name, data))
        self._news.notify()

    def _catch_up(self) -> None:
        pieces = self._handle._life.pieces[self._pieces_read :] if self._handle else []
        self._pieces_read += len(pieces)
        for text, kind, _, attempt in pieces:
            if kind == "message":
                self._attempt = self._earlier_attempts + attempt
                self.events.append(("delta", {"text": text, "attempt": self._attempt}))
                self._news.notify()
