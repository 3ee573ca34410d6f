"""Threads and tasks append to lists, having read others through the prompt."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import sergent as sg
from tests.authority.board import PATIENCE, configure, outcome
from tests.authority.serializability import Transaction, faults

KEYS = "abcdefgh"
THREADS = TASKS = 4


class Append(sg.Operation[dict], commutes=True):
    """Append to a list. It commutes, so that only the rule under test orders the Runs."""

    key: str
    value: int

    def apply(self, scene, context):
        scene[self.key].append(self.value)


class Workload:
    def __init__(self, authority, rule):
        self.authority, self.transactions, self.results, self._seen = authority, [], [], {}
        self._run = configure(self._think, [Append], view=self._view, rebase=rule)

    @staticmethod
    def _view(scene, context):
        return {key: scene[key] for key in context.metadata["reads"]}

    async def _think(self, request):
        state, _, asked = request.messages[-1].content.partition("\n\nRequest: ")
        self._seen[asked] = json.loads(state.removeprefix("State:\n"))
        await asyncio.sleep(0)
        return [Append(key=key, value=value) for key, value in json.loads(asked)]

    async def overlap(self, jobs):
        """Run the jobs, each the keys to read and the appends to make, from one base."""
        base = await self.authority.aread()
        handles = [
            sg.invoke_run(
                self._run, self.authority, json.dumps(appends), base=base, metadata={"reads": reads}
            )
            for reads, appends in jobs
        ]
        for handle, (_, appends) in zip(handles, jobs, strict=True):
            result = await handle
            self.results.append(result)
            self.transactions.append(
                Transaction(self._seen[result.request], appends, result.committed)
            )

    def faults(self):
        return faults(self.transactions, self.authority.read().scene)


def drive(workload, rounds):
    async def work(thread):
        chance = random.Random(thread)
        values = iter(range(thread * 10_000, (thread + 1) * 10_000))
        for _ in range(rounds):
            jobs = [
                (chance.sample(KEYS, 2), [(key, next(values)) for key in chance.sample(KEYS, 2)])
                for _ in range(TASKS)
            ]
            await workload.overlap(jobs)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda thread: asyncio.run(work(thread)), range(THREADS), timeout=PATIENCE))


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(
    ("policy", "rule", "refusal"),
    [("strict", "rows", "stale_patch"), ("rebase", "view", "merge_conflict")],
)
def test_the_history_is_serializable(share, store, policy, rule, refusal):
    rounds = 30 if store is None else 6
    workload = Workload(share({key: [] for key in KEYS}, policy=policy), rule)

    drive(workload, rounds)

    assert workload.faults() == []
    assert len(workload.transactions) == THREADS * TASKS * rounds
    assert set(map(outcome, workload.results)) == {"success", refusal}
    committed = [result for result in workload.results if result.committed]
    assert len(committed) >= rounds
    assert any(each.revision > each.base.revision + 1 for each in committed) == (rule == "view")


def test_the_checker_finds_the_write_skew_that_rows_allows(share):
    workload = Workload(share({"a": [], "b": []}), "rows")

    asyncio.run(workload.overlap([(["a"], [("b", 1)]), (["b"], [("a", 2)])]))

    assert workload.faults() == ["cycle"]


def test_the_checker_accepts_a_serial_history_listed_in_any_order():
    history = [
        Transaction({"a": [1], "b": [2]}, [("a", 3), ("a", 4)]),
        Transaction({"a": []}, [("b", 9)], committed=False),
        Transaction({"a": [1]}, [("b", 2)]),
        Transaction({"a": [], "b": []}, [("a", 1)]),
    ]
    assert faults(history, {"a": [1, 3, 4], "b": [2]}) == []


def writes(*appends, committed=True, **reads):
    return Transaction(reads, [(key, int(value)) for key, value in appends], committed)


BROKEN = {
    "an acknowledged append is missing": ([writes("a1"), writes("a2")], "2", "", "lost append"),
    "half of a plan is applied": ([writes("a1", "b2")], "1", "", "lost append"),
    "a failed Run left a mark": ([writes("a1", committed=False)], "1", "", "uncommitted append"),
    "a Run is applied twice": ([writes("a1")], "11", "", "repeated append"),
    "a failed Run's append is read": (
        [writes("a1", committed=False), writes("b2", a=[1])],
        *("", "2", "impossible read"),
    ),
    "a read skips an append": (
        [writes("a1"), writes("a2"), writes(a=[2])],
        *("12", "", "impossible read"),
    ),
    "two writers interleave": ([writes("a1", "b1"), writes("a2", "b2")], "12", "21", "cycle"),
    "lost update": ([writes("a1", a=[]), writes("a2", a=[])], "12", "", "cycle"),
    "write skew": ([writes("b1", a=[]), writes("a2", b=[])], "2", "1", "cycle"),
    "each reads the other": ([writes("a1", b=[2]), writes("b2", a=[1])], "1", "2", "cycle"),
    "half of a commit is read": ([writes("a1", "b2"), writes(a=[1], b=[])], "1", "2", "cycle"),
    "a read lands inside a plan": ([writes("a1", "a2"), writes(a=[1])], "12", "", "cycle"),
    "two readers disagree on the order": (
        [writes("a1"), writes("b2"), writes(a=[1], b=[]), writes(a=[], b=[2])],
        *("1", "2", "cycle"),
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_the_checker_rejects_a_broken_history(name):
    history, a, b, fault = BROKEN[name]
    assert faults(history, {"a": list(map(int, a)), "b": list(map(int, b))}) == [fault]
