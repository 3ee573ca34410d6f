import asyncio
from decimal import Decimal
from functools import partial

import anyio
import anyio.to_thread
import pytest

import sergent as sg
from sergent.flows import best_of, flow, invoke, parallel, retry, sequence
from sergent_observability.flow_path import FLOW_PATH
from tests.policy.bank import (
    NOTE,
    PAY,
    Gated,
    Note,
    Pay,
    Priced,
    new_authority,
    new_bank,
    run_on,
    scripted,
)

pytestmark = pytest.mark.anyio
TOO_MUCH = Pay(account="b", amount=50)


class Paths:
    def __init__(self):
        self.seen = []

    def progress(self, snapshot):
        pass

    def finished(self, result):
        self.seen.append(FLOW_PATH.get())


async def test_parallel_keeps_the_order_and_failures_in_place():
    bank, last_done = new_authority(), anyio.Event()

    async def slow():
        await last_done.wait()
        return await invoke(scripted([NOTE]), bank, "First")

    async def broken():
        last_done.set()
        raise KeyError("mine")

    first, second, third = await parallel(
        [slow, partial(invoke, scripted([TOO_MUCH]), bank, "Second"), broken]
    )
    assert first.result.committed
    assert second.result.error.kind == "validation_error"
    assert isinstance(third, KeyError)
    assert await parallel([]) == []


async def test_parallel_runs_as_many_as_its_limit_and_no_more():
    model = Gated(*[[NOTE]] * 7)
    steps = [partial(invoke, run_on(model), new_bank(), "Go")] * 7
    async with anyio.create_task_group() as group:
        group.start_soon(partial(parallel, steps, limit=3))
        await anyio.wait_all_tasks_blocked()
        assert model.waiting.value == 3
        model.release.set()
    assert len(model.requests) == 7


async def test_a_sequence_passes_results_on_and_stops_at_a_failure():
    never = scripted([NOTE])
    done = await sequence(
        [
            lambda _: invoke(scripted([PAY]), new_bank(), "One"),
            lambda previous: invoke(scripted([PAY]), previous.result.scene, "Two"),
            lambda previous: invoke(scripted([TOO_MUCH]), previous.result.scene, "Three"),
            lambda previous: invoke(never, previous.result.scene, "Four"),
        ]
    )
    assert [run.status for run in done.runs] == ["success", "success", "failure"]
    assert done.result.scene.accounts["a"].balance == 40
    assert never.model.requests == []


async def test_nested_flows_give_paths_and_sum_usage():
    paths = Paths()

    def step(*replies, through=invoke):
        run = run_on(Priced("0.01", *replies), observers=[paths])
        return lambda *_: through(run, new_bank(), "Go")

    async def inner():
        with flow("mend") as mending:
            await sequence([step([TOO_MUCH], [NOTE], through=retry)])
        return mending.usage.cost

    with flow() as whole:
        await step([NOTE])()
        outcomes = await parallel([step([NOTE]), inner], limit=1)
        await step([NOTE], through=partial(best_of, n=1))()
    assert paths.seen == [
        "root",
        "root/parallel[0]",
        "root/parallel[1]/mend/sequence[0]/retry[0]",
        "root/parallel[1]/mend/sequence[0]/retry[1]",
        "root/best_of[0]",
        "root/best_of[commit]",
    ]
    assert (outcomes[1], whole.usage.cost) == (Decimal("0.02"), Decimal("0.05"))
    assert (FLOW_PATH.get(), whole.cancelled) == (None, False)


@pytest.mark.parametrize("from_a_thread", [False, True])
async def test_a_flow_is_cancelled_as_one(from_a_thread):
    bank, model = new_authority(), Gated()
    waits = partial(retry, run_on(model), bank, "Go")

    async def cancel_when_all_wait():
        await model.called(3)
        await anyio.to_thread.run_sync(whole.cancel) if from_a_thread else whole.cancel()

    with flow() as whole:
        await invoke(scripted([Note(account="b", text="stands")]), bank, "First")
        await parallel([waits, partial(parallel, [waits] * 5, limit=2), cancel_when_all_wait])
        pytest.fail("The block went on.")
    assert whole.cancelled
    assert [run.status for run in whole.runs] == ["success", *["cancelled"] * 3]
    assert bank.read().revision == 1


@pytest.mark.parametrize("by", ["the flow", "the caller"])
def test_the_engine_s_own_calls_are_counted_and_cancelled_too(by):
    async def main():
        bank, run, model = new_authority(), run_on(Priced("0.01", [PAY])), Gated([NOTE])
        with anyio.CancelScope() as caller, flow() as whole:
            proposed = await sg.invoke_run(run, bank, "Pay", commit=False)
            await sg.commit_patch(run, bank, proposed.patch)
            assert (whole.runs[0], whole.usage.cost) == (proposed, Decimal("0.01"))
            handle = sg.invoke_run(run_on(model), bank, "Greet")
            await model.called()
            (whole if by == "the flow" else caller).cancel()
            await anyio.sleep_forever()
        model.release.set()
        await handle
        return [run.status for run in whole.runs], bank.read().revision

    assert asyncio.run(main()) == (["success", "success", "cancelled"], 1)


def test_a_task_that_outlives_a_flow_is_no_longer_in_it():
    async def main():
        with flow() as whole:
            later = asyncio.create_task(invoke(scripted([NOTE]), new_bank(), "Go"))
        return (await later).result.committed, whole.runs

    assert asyncio.run(main()) == (True, ())


async def test_no_run_starts_in_a_cancelled_flow():
    run = scripted([NOTE])
    with flow() as whole:
        whole.cancel()
        await invoke(run, new_bank(), "Go")
    assert (whole.runs, run.model.requests) == ((), [])


def test_asyncio_s_own_cancellation_settles_the_runs():
    async def main():
        with flow() as whole:
            model = Gated()
            task = asyncio.create_task(parallel([partial(invoke, run_on(model), new_bank(), "")]))
            await model.called()
            task.cancel()
            await asyncio.wait([task])
        return task.cancelled(), [run.status for run in whole.runs]

    assert asyncio.run(main()) == (True, ["cancelled"])


async def test_wiring_mistakes_come_as_themselves():
    with pytest.raises(TypeError, match="aprove"):
        await invoke(scripted(), new_bank(), "Go", aprove=print)
    for step in (invoke, best_of):
        with pytest.raises(TypeError, match="acting_as"):
            await step(scripted(), new_bank(), "Go", actor="ann")
    for amount in ("$1", -1, float("nan")):
        with pytest.raises(ValueError, match="in dollars"):
            await retry(scripted(), new_bank(), "Go", max_cost=amount)
    with pytest.raises(TypeError, match="yet to be called"):
        await parallel([new_bank()])
    with pytest.raises(ValueError, match="limit="):
        await parallel([], limit=0)
    with pytest.raises(TypeError, match="Return a FlowResult"):
        await sequence([lambda _: anyio.lowlevel.checkpoint()])
