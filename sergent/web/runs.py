"""The Runs that clients have started. Each is a task of its own, so no client can hold one up."""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any, cast

import attrs

from sergent.authority.patch import sides_of
from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.errors import Failure
from sergent.flows.result import Step
from sergent.ids import random_id, run_id_from
from sergent.lifecycle.result import RunResult
from sergent.policy import Actor, Principal
from sergent.run.configured import PlanCapableRun
from sergent.scene.json_form import json_form
from sergent.session import Session, SessionStore, Turn
from sergent.session.job import Conversation
from sergent.session.stores import check_session_id
from sergent.web.explain import is_fault
from sergent.web.limits import WebLimits
from sergent.web.refusals import Quota, Refusal, bad_request
from sergent.web.served_run import Asked, ServedRun
from sergent.web.viewer import Viewer
from sergent.web.wire import Json, log
from sergent_observability import RunError

TargetFor = Callable[[Any, Principal], object]


def keyed_id(viewer: Viewer, scene_id: str, purpose: str, key: str) -> str:
    """Two principals who choose the same idempotency key get different IDs."""
    principal = viewer.principal
    return run_id_from(json.dumps(["web", scene_id, principal.tenant, principal.id, purpose, key]))


@attrs.define(kw_only=True, eq=False)
class Runs:
    _run: PlanCapableRun[Any, Any]
    _authority: SharedSceneAuthority[Any]
    _review: bool
    _step: Step
    _sessions: SessionStore | None
    _target: TargetFor | None
    _limits: WebLimits
    _quota: Quota
    _live: dict[str, ServedRun] = attrs.field(init=False, factory=dict)
    _finished: dict[str, ServedRun] = attrs.field(init=False, factory=dict)
    _tasks: set[asyncio.Task[None]] = attrs.field(init=False, factory=set)

    @property
    def keeps_sessions(self) -> bool:
        return self._sessions is not None

    @property
    def takes_targets(self) -> bool:
        return self._target is not None

    def find(self, viewer: Viewer, run_id: str) -> ServedRun:
        served = self._live.get(run_id) or self._finished.get(run_id)
        if served is None or served.owner != viewer.principal:
            message = "You have no such Run on this server. If it committed, it is in the history."
            raise Refusal(404, "not_found", message)
        return served

    def live(self, viewer: Viewer) -> list[ServedRun]:
        return [served for served in self._live.values() if served.owner == viewer.principal]

    async def turns(self, viewer: Viewer, session_id: str) -> list[Turn]:
        within, actor = self._conversation(session_id), cast(Actor, viewer.actor)
        return await Session(self._run, self._authority, actor=actor, **within._asdict()).history()

    async def start(self, viewer: Viewer, asked: Asked, key: str | None) -> tuple[ServedRun, bool]:
        """The Run, and whether it is new."""
        if not asked.request.strip():
            raise bad_request("The request is empty. Say what is to be done.")
        kept = asked.kept()
        for name, text in (("request", kept.request), ("target", asked.target and kept.target)):
            if len(text or "") > self._limits.max_request_chars:
                limit = f"{self._limits.max_request_chars:,} characters (max_request_chars)"
                raise Refusal(413, "limit_exceeded", f"The {name} is over {limit}. Shorten it.")
        within = None if asked.session_id is None else self._conversation(asked.session_id)
        options = {"target": await self._target_for(asked.target, viewer.principal)}
        options |= {} if within else {"messages": asked.messages}
        scene_id = self._authority.scene_id
        run_id = random_id("run") if key is None else keyed_id(viewer, scene_id, "run", key)
        if run_id in self._finished and self._finished[run_id].is_in_doubt():
            del self._finished[run_id]  # the store can tell by now, and commits a Run ID only once
        served = self._live.get(run_id) or self._finished.get(run_id)
        is_new = served is None
        if served is None:
            give_back = self._quota.take(viewer.principal)
            served = ServedRun(run_id, viewer, kept, self._authority)
            for earlier in self.live(viewer) if within else ():
                if earlier.asked.session_id == asked.session_id:
                    earlier.supersede()
            self._live[run_id] = served
            task = asyncio.create_task(self._serve(served, viewer, within, options, give_back))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif served.asked != kept:
            message = "That idempotency key was used for another request. Send a new key."
            raise Refusal(422, "key_reused", message)
        await served.accepted()
        if served.refusal:
            raise served.refusal
        return served, is_new

    async def cancel_all(self) -> None:
        self._quota.close()
        live = list(self._live.values())
        for served in live:
            served.cancel()
        for served in live:
            await served.settled()

    def _conversation(self, session_id: str) -> Conversation:
        if self._sessions is None:
            raise Refusal(404, "not_found", "This app keeps no sessions. Give it sessions=.")
        try:
            return Conversation(self._sessions, check_session_id(session_id))
        except ValueError as error:
            raise bad_request(str(error)) from None

    async def _target_for(self, given: Any, principal: Principal) -> Any:
        if self._target is None:
            if given is not None:
                raise bad_request("This app takes no Target. Leave it out, or give it target=.")
            return None
        try:
            target = self._target(given, principal)
            return await target if inspect.isawaitable(target) else target
        except Failure:
            raise
        except (ValueError, TypeError, LookupError):
            log.info("target= could not read what a client sent.", exc_info=True)
            raise bad_request("The target is missing, or is not one that this app takes.") from None

    async def _serve(
        self,
        served: ServedRun,
        viewer: Viewer,
        within: Conversation | None,
        options: dict[str, Any],
        give_back: Callable[[], None],
    ) -> None:
        assert served.job
        relay = asyncio.create_task(served.relay_message())
        try:
            made = await served.job.carry_out(
                self._step,
                viewer.blinkered(self._run),
                served.asked.request,
                within,
                approve=served.review if self._review else None,
                observers=[served],
                timeout=self._limits.run_seconds,
                **options,
            )
            told = await self._told(made.result, viewer)
        except Exception as error:
            refusal = viewer.refusal(error)
            served.refusal = None if served.is_accepted else refusal
            told = {"status": "failure", "committed": False, "revision": None, "message": None}
            told["error"] = refusal.error
        finally:
            relay.cancel()
            del self._live[served.run_id]
            give_back()
        served.settle(told)
        if served.refusal is None:
            self._finished[served.run_id] = served
            if len(self._finished) > self._limits.max_finished_runs:
                del self._finished[next(iter(self._finished))]

    async def _told(self, result: RunResult[Any, Any], viewer: Viewer) -> Json:
        told: Json = {
            "status": result.status,
            "committed": result.committed,
            "revision": result.revision,
            "message": result.terminal_message,
            "error": None,
        }
        if result.citations:
            told["citations"] = json_form(result.citations)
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
        rows = error.metadata["scene_metadata"]["conflicts"]
        if committer_of(self._authority).source:
            return viewer.source_conflict(error, rows, base, revision)
        current = await self._authority.aread(revision=revision)
        return await viewer.conflict(error, rows, base, current, proposed)
