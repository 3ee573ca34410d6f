"""Threads and tasks append to lists, having read others through a prompt or by lookups."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle

import pytest

import sergent as sg
from tests.authority.serializability import Transaction, faults, observed
from tests.authority.two_boards import PATIENCE, configure, outcome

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


class Read(sg.SceneLookup[dict]):
    key: str

    def read(self, scene, context):
        return scene[self.key]


class StepwiseWorkload(Workload):
    """Each job is a Transaction, or a resumed one, or a Patch, or an edit by hand."""

    def __init__(self, authority, rule, routes=("commit", "resume", "commit_patch", "edit")):
        super().__init__(authority, rule)
        self._kit = sg.configure_toolkit(dict, operations=[Append], lookups=[Read], rebase=rule)
        self._routes = routes

    async def overlap(self, jobs):
        """No job commits until all have made their calls."""
        ready = asyncio.Barrier(len(jobs))
        routed = zip(cycle(self._routes), jobs)
        await asyncio.gather(*(self._perform(route, *job, ready) for route, job in routed))

    async def _perform(self, route, reads, appends, ready):
        if route == "edit":
            await ready.wait()
            committed = await self._edit(appends)
            self.transactions.append(Transaction({}, appends, committed))
            return
        calls = [Read(key=key) for key in reads] + [Append(key=k, value=v) for k, v in appends]
        random.Random(str(appends)).shuffle(calls)  # so some lookups see their own appends
        async with sg.begin(self._kit, self.authority) as tx:
            told = [(call, (await tx.call(call)).value) for call in calls]
            await ready.wait()
            result = await (tx.commit() if route == "commit" else self._from_text(route, tx.patch))
        self.results += [result] if result else []
        events = [(call.key, seen if type(call) is Read else call.value) for call, seen in told]
        self.transactions.append(observed(events, committed=bool(result and result.committed)))

    async def _from_text(self, route, patch):
        patch = self._kit.load_patch(patch.to_json())
        if route == "commit_patch":
            return await sg.commit_patch(self._kit, self.authority, patch)
        with suppress(sg.Conflict):
            async with sg.begin(self._kit, self.authority, patch=patch) as tx:
                await asyncio.sleep(0)
                return await tx.commit()

    async def _edit(self, appends):
        with suppress(sg.Conflict):
            async with self.authority.aedit() as draft:
                await asyncio.sleep(0)
                for key, value in appends:
                    draft.scene[key].append(value)
            return True
        return False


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


@pytest.mark.usefixtures("eager_threads")
def test_transactions_with_lookups_are_serializable_among_edits(share, store):
    rounds = 20 if store is None else 5
    workload = StepwiseWorkload(share({key: [] for key in KEYS}, policy="rebase"), "view")

    drive(workload, rounds)

    assert workload.faults() == []
    assert len(workload.transactions) == THREADS * TASKS * rounds
    assert set(map(outcome, workload.results)) == {"success", "merge_conflict"}
    if store is None:  # a store gets too few rounds to be sure of these
        assert {commit.writer for commit in workload.authority.history()} == {
            "run",
            "patch",
            "edit",
        }
        assert any(each.revision > each.base.revision + 1 for each in workload.results)


@pytest.mark.parametrize("route", ["commit", "resume", "commit_patch"])
@pytest.mark.parametrize(("rule", "found"), [("view", []), ("rows", ["cycle"])])
def test_the_checker_fails_once_answers_are_not_compared(share, route, rule, found):
    workload = StepwiseWorkload(share({"a": [], "b": []}, policy="rebase"), rule, [route])

    asyncio.run(workload.overlap([(["a"], [("b", 1)]), (["b"], [("a", 2)])]))

    assert workload.faults() == found
    assert any(each.committed for each in workload.transactions)


def test_the_whole_workload_fails_the_checker_if_every_answer_passes_for_the_same(monkeypatch):
    monkeypatch.setattr("sergent.authority.stepwise.digest_of", lambda call: "the same")
    authority = sg.SharedSceneAuthority({key: [] for key in KEYS}, policy="rebase")
    workload = StepwiseWorkload(authority, "view")

    drive(workload, rounds=5)

    assert workload.faults() == ["cycle"]


@pytest.mark.parametrize(
    ("events", "found"),
    [
        ([("a", [1]), ("a", 2), ("a", [1, 2])], []),
        ([("a", 2), ("a", [1])], ["inconsistent read"]),
        ([("a", []), ("a", [1]), ("a", 2)], ["inconsistent read"]),
        ([("a", 2), ("a", [2])], ["cycle"]),
    ],
    ids=["sound", "blind to its own append", "not repeatable", "stale beneath its own append"],
)
def test_the_checker_takes_a_transactions_own_appends_out_of_its_reads(events, found):
    assert faults([writes("a1"), observed(events)], {"a": [1, 2]}) == found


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
