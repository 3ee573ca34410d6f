"""A Run that pauses at its approval, while the command asks its question and writes its file.

So the Run commits, and its record says so, only if the file is written. The event loop does not
run meanwhile, which lets Ctrl-C interrupt the question.
"""

import asyncio
from typing import Any

import sergent as sg
from sergent.lifecycle.blocking import block_on
from sergent.lifecycle.lifecycle import Stopped
from sergent.run.configured import AnyRun
from sergent.run.handle import life_of


class PausedRun:
    def __init__(self, run: AnyRun, scene: object, request: str, **options: Any) -> None:
        """Returns once the Run waits for approval, or has ended."""

        async def start() -> None:
            self._paused, self._answered = asyncio.Event(), asyncio.Event()
            approve = self._pause if options["commit"] else None
            self._handle = sg.invoke_run(run, scene, request, approve=approve, **options)
            ended = asyncio.ensure_future(self._handle)
            ended.add_done_callback(lambda _: self._paused.set())
            await self._paused.wait()

        self._refusal: BaseException | None = None
        try:
            block_on(start)
        except KeyboardInterrupt:
            self._handle.cancel()
            self.end(Stopped())
            raise

    @property
    def so_far(self) -> sg.RunResult[Any, Any]:
        """The result up to this point. It has no `status` while the Run is paused."""
        return sg.RunResult(life_of(self._handle).facts, ())

    def end(self, refusal: BaseException | None) -> sg.RunResult[Any, Any]:
        """Let a paused Run commit, or make it fail with `refusal` if that is given."""

        async def finish() -> sg.RunResult[Any, Any]:
            self._refusal = refusal
            self._answered.set()
            return await self._handle

        return block_on(finish)

    async def _pause(self, preview: object) -> bool:
        life_of(self._handle).lift_deadline()  # it is for the model, not for the person
        self._paused.set()
        await self._answered.wait()
        if self._refusal:
            raise self._refusal
        return True
