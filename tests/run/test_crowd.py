"""Many Runs that are ready at once leave room on the event loop for other tasks."""

import asyncio

import anyio
import pytest

import sergent as sg
from sergent.lifecycle.pacing import IN_FLIGHT
from sergent.run.handle import life_of
from sergent.testing import FunctionModel
from tests.run.run_parts import Board, new_board

pytestmark = pytest.mark.anyio
RUNS = 300


class Count(sg.Operation[Board]):
    """Changes nothing."""

    def apply(self, scene, context):
        pass


class Crowd:
    """Runs that all wait for one another, for their reply and again for their approval."""

    def __init__(self, group):
        self.done = {"asked": 0, "rehearsed": 0, "settled": 0}
        self._all = {"asked": anyio.Event(), "rehearsed": anyio.Event()}
        run = sg.configure_plan_capable_run(
            Board,
            model=FunctionModel(self._reply),
            operations=[Count],
            intent=sg.pass_through_intent_source(),
            observers=[self],
        )
        options = {"approve": self._approve, "task_group": group}
        self.handles = [sg.invoke_run(run, new_board(), "Count", **options) for _ in range(RUNS)]

    async def _meet(self, point):
        self.done[point] += 1
        if self.done[point] == RUNS:
            self._all[point].set()
        await self._all[point].wait()

    async def _reply(self, request):
        await self._meet("asked")
        return [Count()]

    async def _approve(self, preview):
        await self._meet("rehearsed")
        return True

    def progress(self, snapshot):
        pass

    def finished(self, result):
        self.done["settled"] += 1


async def test_only_a_few_runs_work_between_two_turns_of_another_task():
    most = 0
    async with anyio.create_task_group() as group:
        crowd = Crowd(group)
        while crowd.done["settled"] < RUNS:
            before = sum(crowd.done.values())
            await anyio.lowlevel.checkpoint()
            most = max(most, sum(crowd.done.values()) - before)
    assert all(handle.result.result().committed for handle in crowd.handles)
    assert 0 < most <= 100


def test_a_run_that_settles_as_its_task_is_made_is_forgotten():
    """Python 3.12's `eager_task_factory` does that. This one does it on 3.11 too."""

    def eagerly(loop, coroutine, **options):
        with pytest.raises(StopIteration):
            coroutine.send(None)
        return asyncio.Task(asyncio.sleep(0), loop=loop)

    async def main():
        run = sg.configure_intent_only_run(Board, intent=sg.pass_through_intent_source())
        asyncio.get_running_loop().set_task_factory(eagerly)
        handle = sg.invoke_run(run, new_board(), "Look")
        asyncio.get_running_loop().set_task_factory(None)
        assert handle.result.result().status == "success"
        assert life_of(handle) not in IN_FLIGHT

    asyncio.run(main())


async def test_runs_that_are_cancelled_in_the_queue_settle_and_are_forgotten():
    before = set(IN_FLIGHT)
    async with anyio.create_task_group() as group:
        crowd = Crowd(group)
        while not crowd.done["asked"]:
            await anyio.lowlevel.checkpoint()
        assert any(handle.progress.status == "queued" for handle in crowd.handles)
        for handle in crowd.handles:
            handle.cancel()
    assert {handle.result.result().status for handle in crowd.handles} == {"cancelled"}
    assert before >= IN_FLIGHT
