"""The Runs that clients have started. Each is a task of its own, so no client can hold one up."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from sergent.authority.patch import Preview, sides_of
from sergent.authority.shared import SharedSceneAuthority
from sergent.ids import random_id, run_id_from
from sergent.lifecycle.result import RunResult
from sergent.models.request import Message
from sergent.run.configured import PlanCapableRun
from sergent.run.handle import RunHandle
from sergent.waiting import Signal
from sergent.web.explain import is_fault
from sergent.web.limits import WebLimits
from sergent.web.refusals import Quota, Refusal, bad_request
from sergent.web.viewer import Viewer
from sergent.web.wire import Json, log
from sergent_observability import Progress, RunError


class ServedRun:
    """A Run as its owner may see it: a short list of events, which is all that outlasts it."""

    def __init__(self, run_id: str, viewer: Viewer, request: str) -> None:
        self.run_id = run_id
        self.request = request
        self.owner = viewer.principal
        self.events: list[tuple[str, Json]] = []
        self.events_answered = 0
        """How many events came before the answer to the preview."""
        self.preview: Json | None = None
        """Only while it waits for an answer."""
        self.result: Json | None = None
        self.refusal: Refusal | None = None
        self._viewer = viewer
        self._latest: Json = {}
        self._handle: RunHandle[Any, Any] | None = None
        self._answer: bool | None = None
        self._news = Signal()

    def summary(self) -> Json:
        told = {"run_id": self.run_id, "stage": "queued", "status": "queued"}
        if self._latest:
            told |= {key: self._latest[key] for key in ("stage", "status")}
        if self.result is None and told["status"] != "queued":
            told["status"] = "running"  # until the result is there to be read with it
        return told | {"request": self.request, "preview": self.preview, "result": self.result}

    def is_in_doubt(self) -> bool:
        error = self.result and self.result["error"]
        return bool(error and error["kind"] == "commit_unknown")

    async def event(self, index: int) -> tuple[str, Json]:
        await self._news.until(lambda: index < len(self.events))
        return self.events[index]

    async def begun(self) -> None:
        await self._news.until(lambda: self._handle or self.result)

    async def settled(self) -> None:
        await self._news.until(lambda: self.result)

    async def cancel(self) -> None:
        await self.begun()
        if self._handle:
            self._handle.cancel()

    def approve(self, digest: str) -> None:
        shown = next((data for name, data in self.events if name == "preview"), None)
        if shown and shown["digest"] != digest:
            message = "That digest is not this Run's preview. Read the Run, and review it again."
            raise Refusal(409, "wrong_preview", message)
        self._decide(True)

    def decline(self) -> None:
        self._decide(False)

    def _decide(self, answer: bool) -> None:
        if self._answer is answer:  # a retry
            return
        if self.preview is None:
            message = "This Run is not waiting for approval. Read it to see where it is."
            raise Refusal(409, "not_pending", message)
        self._answer, self.preview = answer, None
        self._news.notify()

    # The Run calls the next three, as its observer and its approver.

    def progress(self, snapshot: Progress, /) -> None:
        self._latest = attrs.asdict(snapshot)
        self._add("progress", self._latest)

    def finished(self, result: Any, /) -> None:
        self.preview = None

    async def review(self, preview: Preview[Any]) -> bool:
        self.preview = self._viewer.preview(preview)
        self._add("preview", self.preview)
        self.events_answered = len(self.events)
        await self._news.until(lambda: self._answer is not None)
        return self._answer is True

    def begin(self, handle: RunHandle[Any, Any]) -> None:
        self._handle = handle
        self._news.notify()

    def settle(self, result: Json) -> None:
        self._handle, self.result = None, result
        self._latest = {"stage": self._latest.get("stage", "queued"), "status": result["status"]}
        self._add("result", result)

    def _add(self, name: str, data: Json) -> None:
        self.events.append((name, data))
        self._news.notify()


def keyed_id(viewer: Viewer, scene_id: str, purpose: str, key: str) -> str:
    """Two principals who choose the same idempotency key get different IDs."""
    principal = viewer.principal
    return run_id_from(json.dumps(["web", scene_id, principal.tenant, principal.id, purpose, key]))


class Runs:
    def __init__(
        self,
        run: PlanCapableRun[Any, Any],
        authority: SharedSceneAuthority[Any],
        *,
        review: bool,
        limits: WebLimits,
        quota: Quota,
    ) -> None:
        self._run = run
        self._authority = authority
        self._review = review
        self._limits = limits
        self._quota = quota
        self._live: dict[str, ServedRun] = {}
        self._finished: dict[str, ServedRun] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def find(self, viewer: Viewer, run_id: str) -> ServedRun:
        served = self._live.get(run_id) or self._finished.get(run_id)
        if served is None or served.owner != viewer.principal:
            message = "You have no such Run on this server. If it committed, it is in the history."
            raise Refusal(404, "not_found", message)
        return served

    def live(self, viewer: Viewer) -> list[ServedRun]:
        return [served for served in self._live.values() if served.owner == viewer.principal]

    async def start(
        self, viewer: Viewer, request: str, *, key: str | None, messages: Sequence[Message] = ()
    ) -> tuple[ServedRun, bool]:
        """The Run, and whether it is new."""
        if not request.strip():
            raise bad_request("The request is empty. Say what is to be done.")
        if len(request) > self._limits.max_request_chars:
            limit = f"{self._limits.max_request_chars:,} characters (max_request_chars)"
            raise Refusal(413, "limit_exceeded", f"The request is over {limit}. Shorten it.")
        scene_id = self._authority.scene_id
        run_id = random_id("run") if key is None else keyed_id(viewer, scene_id, "run", key)
        if run_id in self._finished and self._finished[run_id].is_in_doubt():
            del self._finished[run_id]  # the store can tell by now, and commits a Run ID only once
        served = self._live.get(run_id) or self._finished.get(run_id)
        is_new = served is None
        if served is None:
            give_back = self._quota.take(viewer.principal)
            served = self._live[run_id] = ServedRun(run_id, viewer, request)
            task = asyncio.create_task(self._serve(served, viewer, messages, give_back))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif served.request != request:
            message = "That idempotency key was used for another request. Send a new key."
            raise Refusal(422, "key_reused", message)
        await served.begun()
        if served.refusal:
            raise served.refusal
        return served, is_new

    async def cancel_all(self) -> None:
        self._quota.close()
        live = list(self._live.values())
        for served in live:
            await served.cancel()
        for served in live:
            await served.settled()

    async def _serve(
        self,
        served: ServedRun,
        viewer: Viewer,
        messages: Sequence[Message],
        give_back: Callable[[], None],
    ) -> None:
        try:
            handle = await viewer.actor.start(
                viewer.blinkered(self._run),
                self._authority,
                served.request,
                messages=messages,
                approve=served.review if self._review else None,
                run_id=served.run_id,
                observers=[served],
                timeout=self._limits.run_seconds,
            )
        except Exception as error:
            served.refusal = viewer.refusal(error)
            told = {"status": "failure", "committed": False, "revision": None, "message": None}
            served.settle(told | {"error": served.refusal.error})
        else:
            served.begin(handle)
            served.settle(await self._told(await handle, viewer))
            self._finished[served.run_id] = served
            if len(self._finished) > self._limits.max_finished_runs:
                del self._finished[next(iter(self._finished))]
        finally:
            del self._live[served.run_id]
            give_back()

    async def _told(self, result: RunResult[Any, Any], viewer: Viewer) -> Json:
        told: Json = {
            "status": result.status,
            "committed": result.committed,
            "revision": result.revision,
            "message": result.terminal_message,
            "error": None,
        }
        if error := result.error:
            if is_fault(error):
                trace = error.metadata.get("traceback", "")
                log.error("%s failed, %s: %r\n%s", result.run_id, error.kind, error.message, trace)
            try:
                told["error"] = await self._explained(result, error, viewer)
            except Exception:  # a Run settles even if the store is down or a hook is broken
                log.exception("The failure of %s could not be explained.", result.run_id)
                told["error"] = viewer.error(error)
        return told

    async def _explained(
        self, result: RunResult[Any, Any], error: RunError, viewer: Viewer
    ) -> Json:
        revision = error.metadata.get("current_live_revision")
        if error.kind != "merge_conflict" or result.patch is None or revision is None:
            return viewer.error(error)
        base, proposed = sides_of(result.patch)
        return await viewer.conflict(
            error,
            error.metadata["scene_metadata"]["conflicts"],
            base,
            await self._authority.aread(revision=revision),
            proposed,
        )
