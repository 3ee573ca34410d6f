"""A Run in the process that carries it out: what goes into its log, and how it is answered.

- Clients are told of a preview or a result only after an attempt to save it, since their next
  request may go to another process.
- A Run that has been handed over saves nothing more, and publishes no result.
- However a Run ends here, `conclude` leaves none of its proposals waiting.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import attrs

from sergent.authority.committer import PendingCommit, one_more_guard
from sergent.authority.patch import Preview, patch_of
from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.errors import Failure, Reject
from sergent.flows.result import decided_by
from sergent.lifecycle.lifecycle import Stopped
from sergent.lifecycle.result import RunResult
from sergent.run.handle import RunHandle, life_of
from sergent.session.job import Job
from sergent.session.turns import Turn
from sergent.waiting import Signal
from sergent.web.lease import RunLease
from sergent.web.provisional_turn import (
    ExternalCommit,
    committed_fields,
    merge_provisional,
    provisional_turn,
)
from sergent.web.refusals import Refusal
from sergent.web.responses import Json, log
from sergent.web.run_log import RunLog
from sergent.web.run_proposal import RunProposal, proposal_ended_error
from sergent.web.viewer import Viewer
from sergent_observability import Progress

_OUTAGES = ("store_unavailable", "commit_unknown")


class ServedRun:
    def __init__(
        self,
        run_log: RunLog,
        viewer: Viewer,
        authority: SharedSceneAuthority[Any],
        proposal: RunProposal,
        lease: RunLease | None,
    ) -> None:
        self.run_id, self.log, self.viewer = run_log.run_id, run_log, viewer
        self.proposal = proposal
        self.lease = lease
        """`None` if no other process can know of this Run."""
        self.job: _Job | None = _Job(self, authority)
        """`None` once the Run has ended here."""
        self.changed = Signal()
        self.refusal: Refusal | None = None
        """Why the Run could not be started."""
        self.external_commit: ExternalCommit | None = None
        self.is_accepted = run_log.asked.session_id is not None
        """Whether it has started. A turn is accepted at once, since it may have to wait long."""
        self.is_taken_over = False
        """Whether another process began it."""
        self.is_handed_over = False
        """Whether it has been left for another process to finish."""
        self.is_interrupted = False
        """Whether the server, and not its owner, cancelled it."""
        self.is_saving = False
        """Whether a preview or a result is being saved, and so may not be shown yet."""
        self._committer = committer_of(authority)
        self._is_cancelled = self._is_superseded = self._is_concluded = False
        self._proposal_endings: dict[str, str | None] = {}
        self._submitted, self._stored_previews = set(run_log.shown), set(run_log.shown)
        self._handle: RunHandle[Any, Any] | None = None
        self._pieces_read = self._earlier_attempts = self._attempt = 0

    def apply_orders(self, orders: Iterable[str]) -> None:
        """Apply the owner's orders. Applying one again changes nothing."""
        for order in orders:
            verb, _, digest = order.partition(":")
            if verb == "cancel":
                self.is_interrupted = False
                self._cancel()
            elif verb == "supersede":  # decline its proposal, now or when there is one
                self._is_superseded = True
                self.log.stop_waiting(False)
            elif digest == self.log.waits_for:
                self.log.stop_waiting(verb == "approve")
        self.changed.notify()

    def proposal_ended(self, digest: str, status: str | None) -> None:
        """Note that a proposal has stopped waiting. With no `status`, it was replaced."""
        self._proposal_endings[digest] = status
        if digest == self.log.waits_for:
            self.log.stop_waiting()
            self.changed.notify()

    def shut_down(self) -> None:
        """Hand the Run over if another process could finish it, and otherwise cancel it."""
        if self.is_taken_over or (self.lease and self.log.waits_for and self.proposal.digest):
            self.hand_over()
        elif not self._is_cancelled:
            self.is_interrupted = True
            self._cancel()

    def _cancel(self) -> None:
        if self.job and not self._is_cancelled:
            self._is_cancelled = True
            self.log.stop_waiting()
            if not self.is_taken_over:  # that Job must go on, to finish its stored turn
                self.job.cancel()

    def hand_over(self) -> None:
        """Stop here, leaving the proposal, the turn and the log as they are. It is thread-safe."""
        self.is_handed_over = True
        if job := self.job:
            job.cancel()
        self.changed.notify()

    async def save(self) -> None:
        """Save the log. A failure is only logged, since the log is saved again later."""
        if self.lease is None or self.is_handed_over:
            return
        shown = set(self.log.shown)
        try:
            if await self.lease.save():
                self._stored_previews |= shown
            else:
                self.hand_over()
        except Exception:
            log.exception("The log of %s was not saved.", self.run_id)

    def guarded(self) -> AbstractContextManager[None]:
        """Within the block, the Run's commit also checks its lease and answers its proposal."""
        return one_more_guard(self._committer.scene_id, self.run_id, self._guard)

    def _guard(self, commit: PendingCommit[Any]) -> None:
        if self.lease and not self.lease.confirm(commit):
            self.hand_over()
            raise Reject("Another process has taken this Run over.", kind="cancelled")
        self.proposal.mark(commit)

    # The next three methods are the Run's observer and its approver.

    def progress(self, snapshot: Progress, /) -> None:
        if snapshot.run_id == self.run_id:  # a round of with_lookups has an ID of its own
            self._add("progress", attrs.asdict(snapshot))

    def finished(self, result: RunResult[Any, Any], /) -> None:
        self.log.stop_waiting()
        is_ours = result.patch and result.patch.run_id == self.run_id
        if is_ours and result.committed and "repeated" not in result.terminal_metadata:
            self._is_concluded = True

    async def review(self, preview: Preview[Any]) -> bool:
        if self._is_superseded:
            return False
        shown, life = self.viewer.preview(preview), self._handle and life_of(self._handle)
        life = life if life and life.facts.patch is patch_of(preview) else None
        if life and self.job:
            so_far: RunResult[Any, Any] = RunResult(life.facts, ())
            flow_result = decided_by(so_far, (*self.job.runs, so_far))
            self.log.provisional = provisional_turn(
                flow_result, is_turn=self.log.asked.session_id is not None
            )
        self._submitted.add(preview.digest)
        await self.proposal.submit(patch_of(preview))
        if not self._is_cancelled:
            await self._publish("preview", shown)
        if self._is_superseded:
            self.apply_orders(["supersede"])
        try:
            return await self.answer_to(preview.digest)
        except Failure:
            if life:  # if a reviewer committed it, the Run's record must show that commit
                earlier = partial(self._committer.earlier_commit, self.run_id)
                await life.under_commit_lock(self._committer, earlier)
                if life.facts.committed:
                    life.enter("commit")
            raise

    async def answer_to(self, digest: str) -> bool:
        """Wait for the owner's answer to a preview.

        If a reviewer answers, this raises, or a policy would audit that answer as the owner's.
        """
        await self.changed.until(lambda: self.log.waits_for != digest)
        if digest in self._proposal_endings:
            raise proposal_ended_error(self._proposal_endings[digest])
        if self._is_cancelled or digest not in self.log.answers:
            raise Stopped
        return self.log.answers[digest]

    async def relay_deltas(self) -> None:
        """Add the model's closing message to the log as it streams, until this is cancelled."""
        while True:
            await self.changed.until(lambda: self._handle and not self._handle.result.done())
            assert self._handle
            async for _ in self._handle.deltas():
                self._log_new_deltas()

    async def conclude(self) -> None:
        """Withdraw any proposal that still waits, and learn whether someone else committed it."""
        digests: set[str] | None = self._submitted
        if self.is_handed_over:  # only those that the next process cannot know of
            digests = self._submitted - self._stored_previews
        elif self.is_taken_over and self.proposal.digest is None:
            digests = None  # the last process may have submitted a Patch, and never shown it
        if self._is_concluded or digests == set():
            return
        self._is_concluded = True
        try:
            self.external_commit = await self.proposal.withdraw(digests)
        except Exception as error:
            log.exception("The proposal of %s was not withdrawn.", self.run_id)
            if self.lease and isinstance(error, Failure) and error.kind in _OUTAGES:
                self.hand_over()  # a takeover finishes it once the store is back

    def amended_turn(self, turn: Turn) -> Turn:
        """Add to `turn` the work of an earlier process, and any commit that someone else made."""
        provisional, is_partial = self.log.provisional, self.viewer.is_partial
        if self.is_taken_over:
            turn = merge_provisional(turn, provisional, is_partial=is_partial)
        if self.external_commit:
            ending = committed_fields(provisional, self.external_commit, is_partial=is_partial)
            turn = turn.model_copy(update=ending | {"run_id": self.run_id})
        return turn

    async def settle(self, result: Json) -> None:
        """Publish the Run's result."""
        kind = result["error"] and result["error"]["kind"]
        was_interrupted = self.is_interrupted and kind in ("cancelled", "timeout")
        self.log.may_start_again = was_interrupted or kind == "commit_unknown"
        self.log.stage = "commit" if result["committed"] else self.log.stage
        await self._publish("result", result)
        self._handle = None

    async def _publish(self, name: str, data: Json) -> None:
        self.is_saving = True
        try:
            self._add(name, data)
            await self.save()
        finally:
            self.is_saving = False
            self.changed.notify()

    def _begin(self, handle: RunHandle[Any, Any]) -> None:
        self._handle, self._pieces_read, self._earlier_attempts = handle, 0, self._attempt
        self.is_accepted = True
        self.changed.notify()

    def _add(self, name: str, data: Json) -> None:
        self._log_new_deltas()  # so that the events are in the order in which they happened
        self.log.add(name, data)
        self.changed.notify()

    def _log_new_deltas(self) -> None:
        pieces = life_of(self._handle).pieces[self._pieces_read :] if self._handle else []
        self._pieces_read += len(pieces)
        for text, kind, _, attempt in pieces:
            if kind == "message":
                self._attempt = self._earlier_attempts + attempt
                self.log.add("delta", {"text": text, "attempt": self._attempt})
                self.changed.notify()


class _Job(Job):
    earlier_turns: Callable[[], Awaitable[object]] | None = None

    def __init__(self, served: ServedRun, authority: SharedSceneAuthority[Any]) -> None:
        super().__init__(served.run_id, authority, served.viewer.actor, served._begin)
        self._served = served

    @property
    def runs(self) -> tuple[RunResult[Any, Any], ...]:
        return self._flow.runs if self._flow else ()

    async def before_turn(self) -> None:
        if self.earlier_turns:
            await self.earlier_turns()

    async def finish_turn(self, turn: Turn, save: Callable[[Turn], Awaitable[None]]) -> None:
        await self._served.conclude()
        if not self._served.is_handed_over:
            await save(self._served.amended_turn(turn))
