"""One queued Run in a worker: the body of its DBOS workflow, which a crash makes run again."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any, TypeVar

import anyio
import attrs
from anyio.to_thread import run_sync
from dbos import DBOS

from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.authority.snapshot import Snapshot
from sergent.distributed.backend import Backend
from sergent.distributed.messages import Order, Outcome, Start, error_of, outcome_of, pack
from sergent.distributed.recording import RecordedModel
from sergent.errors import Failure
from sergent.lifecycle.result import RunResult
from sergent.run.configured import AnyRun
from sergent.run.handle import RunHandle
from sergent.run.invoke import invoke_run
from sergent.stores.codec import Codec
from sergent.stores.ledger import SqlLedger
from sergent_observability import Progress

T = TypeVar("T")
OpenScene = Callable[[str], SharedSceneAuthority[Any]]

_OUTAGES = ("store_unavailable", "commit_unknown")
_OPEN_SCENES = 256
_logger = logging.getLogger("sergent.distributed")


class Executor:
    def __init__(self, backend: Backend, runs: Mapping[str, AnyRun], scenes: OpenScene) -> None:
        self._backend = backend
        self._status = backend.status
        self._runs = runs
        self._open = lru_cache(_OPEN_SCENES)(scenes)

    async def execute(self, order: Order) -> Outcome:
        try:
            outcome = await self._execute(order)
        except Exception as problem:  # the queue is wired wrongly: all else ends in a result
            _logger.error("%s could not be run.", order.run_id, exc_info=problem)
            abort = partial(self._backend.aborted, order.run_id, "failure", error_of(problem))
            outcome = await _through_outages(partial(run_sync, abort))
        with contextlib.suppress(Failure):
            await run_sync(self._status.forget, order.run_id)
        return outcome

    async def _execute(self, order: Order) -> Outcome:
        run = find_run(self._runs, order.run)
        authority, codec = await run_sync(self._scene, order.scene)
        head = await _through_outages(authority.aread)
        start: Start = await DBOS.run_step_async({"name": "start"}, _start, head.revision)
        base = head
        if start.revision != head.revision:
            base = await _through_outages(partial(authority.aread, revision=start.revision))
        model = RecordedModel(run.model)
        attempt = partial(self._attempt, order, run.evolve(model=model), authority, base, start)
        result = await _through_outages(attempt)
        outcome = outcome_of(result, keep_patch=not order.commit)
        if result.terminal_metadata.get("repeated"):  # it committed, and then its worker died
            spent = partial(run_sync, self._backend.recorded_usage, order.run_id)
            outcome = attrs.evolve(outcome, usage=await _through_outages(spent))
        return pack(outcome, codec)

    def _scene(self, name: str) -> tuple[SharedSceneAuthority[Any], Codec]:
        authority = self._open(name)
        is_authority = isinstance(authority, SharedSceneAuthority)
        ledger = committer_of(authority).ledger if is_authority else None
        if not (isinstance(ledger, SqlLedger) and ledger.url == self._backend.database.url):
            raise TypeError("scenes= must return a SharedSceneAuthority on the queue's own store.")
        return authority, ledger.codec

    async def _attempt(
        self,
        order: Order,
        run: AnyRun,
        authority: SharedSceneAuthority[Any],
        base: Snapshot[Any],
        start: Start,
    ) -> RunResult[Any, Any]:
        model, values = run.model, self._backend.codec.loads(order.values)
        assert isinstance(model, RecordedModel)
        started = Progress(order.run_id, base.scene_id, "started", "running", base.revision)
        cancelled = await run_sync(self._status.report, started)
        if cancelled:  # unless that is too late, as it committed before a crash
            cancelled = await run_sync(self._status.committed_revision, started) is None
        handle = invoke_run(
            run,
            authority,
            order.request,
            messages=order.messages,
            images=order.images,
            commit=order.commit,
            timeout=order.timeout,
            base=base,
            run_id=order.run_id,
            now=start.now,
            **values,
        )
        model.begin(handle.cancel)
        if cancelled:
            handle.cancel()
        relay = asyncio.create_task(self._relay(handle, started))
        try:
            result = await handle
        finally:
            relay.cancel()
        if model.interruption:
            raise model.interruption
        if result.error and result.error.kind in _OUTAGES:
            raise Failure(result.error.message, kind=result.error.kind)
        return result

    async def _relay(self, handle: RunHandle[Any, Any], reported: Progress) -> None:
        """Pass progress out and cancellation in. Snapshots that come in a burst count as one."""
        while True:
            await anyio.sleep(self._backend.poll_seconds)
            with contextlib.suppress(Failure):  # the Run will meet the outage itself
                if (progress := handle.progress) != reported and progress.status == "running":
                    cancelled, reported = await run_sync(self._status.report, progress), progress
                else:
                    cancelled = await run_sync(self._status.is_cancelled, handle.run_id)
                if cancelled:
                    handle.cancel()


def find_run(runs: Mapping[str, AnyRun], name: str) -> AnyRun:
    if name not in runs:
        known = ", ".join(map(repr, runs))
        raise Failure(f"There is no Run {name!r}. runs= has {known}.", kind="unknown_run")
    return runs[name]


async def _start(revision: int) -> Start:
    return Start(revision, datetime.now(UTC))


async def _through_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """Nobody is there to retry a queued Run, and its Run ID makes that safe."""
    while True:
        try:
            return await attempt()
        except Failure as failure:
            if failure.kind not in _OUTAGES:
                raise
            _logger.warning("A Run is waiting for its store. %s", failure)
        await anyio.sleep(1)
