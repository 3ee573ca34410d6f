"""A Run as one HTTP request follows, answers or cancels it, whichever process carries it out."""

import asyncio
from collections.abc import Awaitable, Callable

from sergent.web.local_runs import LocalRuns
from sergent.web.refusals import Refusal
from sergent.web.run_log import RunEvent, RunLog
from sergent.web.served_run import ServedRun

Reload = Callable[[RunLog | None], Awaitable[RunLog | ServedRun]]
"""Finds the Run again. It may return the log that it is given, if that has not changed."""

_LONGEST_PAUSE = 0.5


class FollowedRun:
    """Gives one interface to a Run of this process and to the stored log of any other Run.

    It waits on a `ServedRun`'s signal, and polls a stored log. The Run may move from one form to
    the other while it is followed.
    """

    def __init__(self, found: RunLog | ServedRun, reload: Reload, local_runs: LocalRuns) -> None:
        self._found, self._reload, self._local_runs = found, reload, local_runs
        self.run_id = found.run_id
        self._answered: str | None = None

    @property
    def log(self) -> RunLog:
        return self._found.log if isinstance(self._found, ServedRun) else self._found

    @property
    def is_up_to_date(self) -> bool:
        """Whether `log` has every event. Another process may have sent some not yet stored."""
        return isinstance(self._found, ServedRun) or self.log.result is not None

    async def until(self, condition: Callable[[RunLog], object]) -> None:
        """Wait until `condition` holds for the Run's log."""
        pause = self._local_runs.poll_seconds
        while True:
            if isinstance(found := self._found, ServedRun):
                await _until_or_handed_over(found, condition)
                if not found.is_handed_over:
                    return
                self._found = await self._reload(None)
            elif condition(found):
                return
            else:
                await asyncio.sleep(min(pause, _LONGEST_PAUSE))
                self._found = await self._reload(found)
                pause = min(pause * 1.5, _LONGEST_PAUSE)

    async def readable(self) -> None:
        """Wait until the log may be shown, which it may not while an event is being saved."""
        await self.until(lambda log: True)

    async def event_after(self, seen: int) -> RunEvent | None:
        """Wait for the event that follows the ID `seen`. Return `None` if there will be none."""
        await self.until(lambda log: log.event_after(seen) or log.result)
        return self.log.event_after(seen)

    async def accepted(self) -> None:
        """Wait until the Run has been accepted, or raise the reason why it could not start."""
        if isinstance(served := self._found, ServedRun):
            await served.changed.until(lambda: served.is_accepted or served.job is None)
            if served.refusal:
                raise served.refusal
        await self.readable()

    async def settled(self) -> None:
        await self.until(lambda log: log.result)

    async def settled_or_waiting(self) -> None:
        """Wait until the Run has settled, or waits for a new answer."""
        # After a takeover, the stored log may not yet have the answer that was just given.
        await self.until(lambda log: log.result or log.waits_for not in (None, self._answered))

    async def cancel(self) -> None:
        if self.log.result is None:
            await self._local_runs.order(self.run_id, "cancel")
            await self.settled()

    async def supersede(self) -> None:
        """Decline the Run's proposal, now or when it comes, because a later turn has begun."""
        await self._local_runs.order(self.run_id, "supersede")

    async def approve(self, digest: str) -> None:
        if self.log.answers.get(digest) is not True and self.log.latest_preview not in (
            None,
            digest,
        ):
            message = "That digest is not this Run's preview. Read the Run, and review it again."
            raise Refusal(409, "wrong_preview", message)
        await self._answer(digest, True)

    async def decline(self) -> None:
        await self._answer(self.log.latest_preview or "", False)

    async def _answer(self, digest: str, answer: bool) -> None:
        """Send the owner's answer. The first answer stands, and may be repeated."""
        self._answered = digest
        if self.log.waits_for == digest:
            await self._local_runs.order(
                self.run_id, f"{'approve' if answer else 'decline'}:{digest}"
            )
            await self.until(lambda log: log.waits_for != digest)
        if self.log.answers.get(digest) is not answer:
            message = "This Run is not waiting for approval. Read it to see where it is."
            raise Refusal(409, "not_pending", message)


async def _until_or_handed_over(served: ServedRun, condition: Callable[[RunLog], object]) -> None:
    await served.changed.until(
        lambda: served.is_handed_over or (not served.is_saving and condition(served.log))
    )
