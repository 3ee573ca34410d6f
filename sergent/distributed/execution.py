"""One queued Run in a worker. This is the body of its DBOS workflow, which reruns after a crash."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import anyio
import attrs
from anyio.to_thread import run_sync
from dbos import DBOS

from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.distributed.attempt import JobAttempt, recorded_usage_and_message
from sergent.distributed.backend import Backend
from sergent.distributed.messages import Order, Outcome, Start, error_of, outcome_of, pack
from sergent.distributed.outages import LOG, OUTAGES, through_outages
from sergent.distributed.recording import Recording
from sergent.errors import Failure, Reject
from sergent.flows import FlowResult
from sergent.flows.result import FlowStep
from sergent.policy import Principal
from sergent.policy.actor import actor_on
from sergent.policy.caller import NOBODY
from sergent.policy.on_behalf import check_may_use_run_id
from sergent.run.configured import AnyRun
from sergent.session.job import Conversation
from sergent.stores.codec.codec import Codec
from sergent.stores.folder.ledger import FolderLedger
from sergent.stores.log.ledger import SqlLedger
from sergent.stores.tables.ledger import TablesLedger
from sergent_observability import Progress

OpenScene = Callable[[str], SharedSceneAuthority[Any]]

_OPEN_SCENES = 256


class Executor:
    def __init__(
        self, backend: Backend, runs: Mapping[str, AnyRun], scenes: OpenScene, step: FlowStep
    ) -> None:
        self._step = step
        self._backend = backend
        self._status = backend.status
        self._runs = runs
        self._open = lru_cache(_OPEN_SCENES)(scenes)

    async def execute(self, order: Order) -> Outcome:
        try:
            outcome = await self._execute(order)
        except Exception as problem:  # a set-up error or a policy's refusal, before any Run began
            if not isinstance(problem, Reject):
                LOG.error("%s could not be run.", order.run_id, exc_info=problem)
            abort = partial(self._backend.aborted, order.run_id, "failure", error_of(problem))
            outcome = await through_outages(partial(run_sync, abort))
        with contextlib.suppress(Failure):
            await run_sync(self._status.forget, order.run_id)
        return outcome

    async def _execute(self, order: Order) -> Outcome:
        run = find_run(self._runs, order.run)
        authority, codec = await run_sync(self._scene, order.scene)
        try:
            head = await through_outages(authority.aread)
        except Failure as failure:
            if failure.kind != "store_damaged":
                raise
            self._open.cache_clear()  # the Scene may have been deleted, and its name used again
            authority, codec = await run_sync(self._scene, order.scene)
            head = await through_outages(authority.aread)
        start: Start = await DBOS.run_step_async({"name": "start"}, _start, head.revision)
        attempt = partial(self._attempt, order, run, authority, codec, start, Recording())
        flow_result = await through_outages(attempt)
        outcome = outcome_of(order, flow_result)
        if flow_result.result.terminal_metadata.get(
            "repeated"
        ):  # it committed, and then its worker died
            usage, message = await recorded_usage_and_message(self._backend, order.run_id)
            outcome = attrs.evolve(outcome, usage=usage, terminal_message=message)
        return pack(outcome, codec)

    def _scene(self, name: str) -> tuple[SharedSceneAuthority[Any], Codec]:
        authority = self._open(name)
        is_authority = isinstance(authority, SharedSceneAuthority)
        ledger = committer_of(authority).ledger if is_authority else None
        url = self._backend.database.url
        if not (isinstance(ledger, SqlLedger | TablesLedger | FolderLedger) and ledger.url == url):
            raise TypeError("scenes= must return a SharedSceneAuthority on the queue's own store.")
        return authority, ledger.codec

    async def _attempt(
        self,
        order: Order,
        run: AnyRun,
        authority: SharedSceneAuthority[Any],
        codec: Codec,
        start: Start,
        recording: Recording,
    ) -> FlowResult[Any, Any]:
        options = self._backend.codec.loads(order.values)
        who, session_id = options.pop("principal", None), options.pop("session_id", None)
        caller = NOBODY
        if who:
            caller = actor_on(authority, Principal(who[0], tenant=who[1]))
            # Once progress is reported, any commit of this Run ID is taken for this Run's own.
            await check_may_use_run_id(caller, authority, order.run_id)
        conversation = Conversation(self._backend.sessions, session_id) if session_id else None
        options |= {} if conversation else {"messages": order.messages}
        # A turn plans on the Scene that the previous turn leaves, so its base is not yet known.
        first_base = None if conversation else start.revision
        attempt = JobAttempt(
            self._backend, order.run_id, authority, codec, caller, recording, first_base
        )
        started = Progress(order.run_id, authority.scene_id, "started", "running", start.revision)
        if await run_sync(self._status.report, started):
            await self._cancel(attempt, started)
        relay = asyncio.create_task(self._relay(attempt, started))
        try:
            flow_result = await attempt.carry_out(
                self._step,
                run,
                order.request,
                conversation,
                images=order.images,
                commit=order.commit,
                timeout=order.timeout,
                now=start.now,
                **options,
            )
        finally:
            relay.cancel()
        if recording.interruption:
            raise recording.interruption
        if (error := flow_result.result.error) and error.kind in OUTAGES:
            raise Failure(error.message, kind=error.kind)
        return flow_result

    async def _relay(self, attempt: JobAttempt, reported: Progress) -> None:
        """At each poll, store the Run's latest progress, and cancel it if that has been asked."""
        while True:
            await anyio.sleep(self._backend.poll_seconds)
            progress = attempt.handle.progress if attempt.handle else reported
            with contextlib.suppress(Failure):  # the Run will meet the outage itself
                if progress != reported and progress.status == "running":
                    cancelled, reported = await run_sync(self._status.report, progress), progress
                else:
                    cancelled = await run_sync(self._status.is_cancelled, reported.run_id)
                if cancelled:
                    await self._cancel(attempt, reported)

    async def _cancel(self, attempt: JobAttempt, progress: Progress) -> None:
        """Cancel the attempt, unless the Run had already committed before a crash."""
        if await run_sync(self._status.committed_revision, progress) is None:
            attempt.cancel()


def find_run(runs: Mapping[str, AnyRun], name: str) -> AnyRun:
    if name not in runs:
        known = ", ".join(map(repr, runs))
        raise Failure(f"There is no Run {name!r}. runs= has {known}.", kind="unknown_run")
    return runs[name]


async def _start(revision: int) -> Start:
    return Start(revision, datetime.now(UTC))
