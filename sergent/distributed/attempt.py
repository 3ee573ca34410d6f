"""One attempt at a queued Run. It replays what earlier attempts recorded, and then goes on."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any

from anyio.to_thread import run_sync

from sergent.authority.shared import SharedSceneAuthority, base_version, committer_of
from sergent.authority.snapshot import Snapshot, snapshot_of, version_of
from sergent.distributed.backend import Backend
from sergent.distributed.outages import OUTAGES, through_outages
from sergent.distributed.recorded_rows import RecordedRows
from sergent.distributed.recording import RecordedModel, Recording
from sergent.errors import Failure
from sergent.models.usage import Usage, usage_of
from sergent.policy.caller import Caller
from sergent.proposals.context import KEYS, sealed_metadata
from sergent.run.configured import lookup_rounds_of, with_models
from sergent.run.handle import RunHandle, life_of
from sergent.run.rounds import closing_message
from sergent.session import Turn
from sergent.session.job import Job
from sergent.stores.codec.codec import Codec
from sergent.transaction.overrides import overrides_of


class JobAttempt(Job):
    """A Job whose Runs record their base revisions, model replies and outside lookups."""

    handle: RunHandle[Any, Any] | None = None
    """The handle of the latest Run."""
    _could_not_start = False

    def __init__(
        self,
        backend: Backend,
        run_id: str,
        authority: SharedSceneAuthority[Any],
        codec: Codec,
        caller: Caller,
        recording: Recording,
        first_base: int | None,
    ) -> None:
        """`first_base` is the first Run's revision. Without it, that Run takes the latest."""
        super().__init__(run_id, authority, caller, lambda handle: setattr(self, "handle", handle))
        self._backend, self._recording, self._first_base = backend, recording, first_base
        self._codec, self._numbers = codec, count()
        recording.begin(self.cancel)

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        try:
            return await self._start(run, scene, request, options)
        except Failure as failure:
            self._could_not_start = failure.kind in OUTAGES
            raise

    async def finish_turn(self, turn: Turn, save: Callable[[Turn], Awaitable[None]]) -> None:
        """Save the turn, unless it will be taken again: its cost would then count twice."""
        result = self.handle.result.result() if self.handle and self.handle.result.done() else None
        in_outage = self._could_not_start or (
            result and result.error and result.error.kind in OUTAGES
        )
        worker_stops = turn.outcome == "cancelled" and not self._cancelled
        if in_outage or worker_stops:
            return
        if result and result.terminal_metadata.get("repeated"):
            usage, message = await recorded_usage_and_message(self._backend, self._run_id)
            turn = turn.model_copy(update={"usage": usage, "message": message or ""})
        await through_outages(partial(save, turn))

    async def _start(
        self, run: Any, scene: Any, request: str, options: dict[str, Any]
    ) -> RunHandle[Any, Any]:
        rows = None
        if scene is self._authority:
            number = next(self._numbers)
            if options.get("base") is None:
                options["base"] = await self._base()
            if committer_of(scene).source:
                rows = await run_sync(self._recorded_rows, number, options["base"])
        if rows and rows.keys:  # recorded replies may use the keys that were drawn before
            options["metadata"] = {**sealed_metadata(options.get("metadata")), KEYS: rows.keys}
        recording, has_lookups = self._recording, lookup_rounds_of(run) is not None
        recorded = partial(RecordedModel, recording=recording, has_lookups=has_lookups, rows=rows)
        run = with_models(
            run, recorded, overrides=overrides_of(run)._replace(fetch=recording.fetch)
        )
        handle = await super().start(run, scene, request, **options)
        if rows:
            rows.keys_now = lambda: life_of(handle).facts.inputs.metadata.get(KEYS, {})
        return handle

    async def _base(self) -> Snapshot[Any]:
        authority, revision, self._first_base = self._authority, self._first_base, None
        if revision is None:
            # Read outside the DBOS step, or a passing outage would be recorded as its result.
            latest = (await authority.aread()).revision
            revision = await self._recording.noted(["base"], partial(_given, latest))
        if committer_of(authority).source:  # `RecordedRows` supplies the rows as they were
            return snapshot_of(version_of(await authority.aread())._replace(revision=revision))
        return await authority.aread(revision=revision)

    def _recorded_rows(self, number: int, base: Snapshot[Any]) -> RecordedRows:
        scene = base_version(committer_of(self._authority), base).value
        recorded = self._backend.recorded_answers(self._run_id)
        return RecordedRows(str(number), scene, self._codec, recorded)


async def recorded_usage_and_message(backend: Backend, run_id: str) -> tuple[Usage, str | None]:
    """Recover the usage and closing message of a Run that committed before its worker died."""
    replies = await through_outages(partial(run_sync, backend.recorded_replies, run_id))
    message = closing_message(replies[-1].text) if replies and replies[-1] else None
    return sum(map(usage_of, replies), Usage()), message


async def _given(revision: int) -> int:
    return revision
