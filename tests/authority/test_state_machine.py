"""Every kind of writer, interleaved at random, against the sequential model."""

import asyncio
import contextlib
from collections import Counter
from typing import NamedTuple

import jsonpatch
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import sergent as sg
from tests.authority import two_boards as b
from tests.authority.sequential import CAP, Refused, Sequential, board_of, play, rows_of

cards, words = st.sampled_from(["c1", "c2", "c3"]), st.sampled_from(["todo", "x", "y"])
plans = st.lists(
    st.one_of(
        st.builds(b.Move, card=cards, to=words),
        st.builds(b.Assign, card=cards, to=words),
        st.builds(b.Create, card=st.sampled_from(["c3", "c4"])),
        st.builds(b.Delete, card=st.sampled_from(["c3", "c4"])),
        st.builds(b.SetTotal, to=st.integers(0, 3)),
        st.builds(b.Add, amount=st.integers(-1, 4)),
        st.builds(b.Prepend, line=words),
    ),
    min_size=1,
    max_size=3,
)
BROKEN_HOOKS = [None] * 8 + ["check", "replay", "guard", "observer"]
broken_hooks = st.sampled_from(BROKEN_HOOKS)
mishaps = st.sampled_from([*BROKEN_HOOKS, "cancel"])
runs = st.tuples(
    plans, st.sampled_from(["rows", "view"]), st.sampled_from([None, "approve", "store"])
)
picks = st.integers(0, 5)
VIEWED = "c2"


class Flight(NamedTuple):
    """A Run whose model is thinking."""

    handle: sg.RunHandle
    reply: asyncio.Event
    base: int
    plan: list
    rule: str
    review: str | None


class Interleavings(RuleBasedStateMachine):
    def __init__(self, share, seen):
        super().__init__()
        self.share, self.seen = share, seen
        self.loop = asyncio.Runner()
        self.flights, self.patches, self.committed, self.prompts = [], [], {}, asyncio.Queue()
        self.broken, self.raised = None, False
        rows = b.configure(
            self.think,
            view=lambda scene, context: scene["cards"].get(VIEWED),
            observers=[self],
        )
        self.runs = {"rows": rows, "view": rows.evolve(rebase="view")}

    @initialize(
        make=st.sampled_from([b.typed_board, b.json_board]),
        policy=st.sampled_from(["rebase", "rebase", "rebase", "strict"]),
        first=st.tuples(runs, runs, runs),
    )
    def open(self, make, policy, first):
        self.model = Sequential(policy)
        self.authority = self.share(
            make(),
            policy=policy,
            checks=[lambda transition: self.hook("check"), b.total_at_most(CAP)],
            guards=[lambda pending: self.hook("guard")],
        )
        for each in first:
            self.start_run(*each)

    def teardown(self):
        self.loop.close()

    async def think(self, request):
        reply = asyncio.Event()
        plan = self.next_plan
        self.prompts.put_nowait(reply)
        await reply.wait()
        return plan

    def hook(self, name):
        if name == self.broken:
            self.raised = name != "observer"
            raise ZeroDivisionError(name)

    def progress(self, snapshot):
        if snapshot.stage == "commit" and self.broken == "replay":
            self.broken = "check"
        self.hook("observer")

    def finished(self, result):
        self.hook("observer")

    def compare(self, writer, broken, write, expect):
        """Have the authority `write`, and hold its outcome to what the model's `expect` gives."""
        self.broken, self.raised = broken, False
        try:
            ended = write()
        except sg.Failure as refusal:
            ended = refusal.kind
        except ZeroDivisionError:
            ended = "internal_error"
        finally:
            self.broken = None
        try:
            state, expected = expect(), "success"
        except Refused as refusal:
            state, expected = None, refusal.args[0]
        if state is not None and broken in ("check", "guard"):
            assert self.raised
        if self.raised:
            assert ended != "success"
            assert ended in ("internal_error", expected)
        else:
            assert ended == expected
            self.model.states += [state] if state else []
        self.seen[writer, ended] += 1
        return ended == "success"

    def land(self, flight):
        async def wait():
            flight.reply.set()
            return await flight.handle

        return self.loop.run(wait())

    def expect(self, flight):
        viewed = [VIEWED] if flight.rule == "view" else []
        return self.model.run(flight.base, flight.plan, viewed=viewed, shown=bool(flight.review))

    def start_run(self, plan, rule_name, review):
        async def start():
            asked = {"approve": {"approve": lambda preview: True}, "store": {"commit": False}}
            run = self.runs[rule_name]
            handle = sg.invoke_run(run, self.authority, "Go", **asked.get(review, {}))
            return handle, await self.prompts.get()

        self.next_plan = plan
        handle, reply = self.loop.run(start())
        self.flights.append(Flight(handle, reply, self.model.revision, plan, rule_name, review))

    @rule(endings=st.lists(st.tuples(picks, mishaps, runs), min_size=1, max_size=3))
    def end_runs(self, endings):
        """Three Runs are always in flight: each that ends makes way for another."""
        for pick, mishap, following in endings:
            flight = self.flights.pop(pick % len(self.flights))
            if mishap == "cancel":
                self.cancel_run(flight)
            else:
                self.finish_run(flight, mishap)
            self.agrees_with_the_model()
            self.start_run(*following)

    def finish_run(self, flight, broken):
        def rehearse_only():
            self.model.dry_run(flight.base, flight.plan)

        is_stored = flight.review == "store"
        expect = rehearse_only if is_stored else lambda: self.expect(flight)
        if self.compare("run", broken, lambda: b.outcome(self.land(flight)), expect):
            result = flight.handle.result.result()
            assert result.committed != is_stored
            if flight.review:
                self.patches.append((flight, result.patch.to_json()))
            if result.committed:
                assert rows_of(result.scene) == self.model.states[result.revision]
                self.committed[result.run_id] = result.revision

    def cancel_run(self, flight):
        flight.handle.cancel()
        assert self.land(flight).status == "cancelled"
        self.seen["run", "cancelled"] += 1

    @precondition(lambda self: self.patches)
    @rule(pick=picks, broken=broken_hooks)
    def commit_patch(self, pick, broken):
        flight, text = self.patches[-1 - pick % len(self.patches)]
        run = self.runs[flight.rule]
        patch = run.load_patch(text)

        def write():
            return self.loop.run(sg.commit_patch(run, self.authority, patch))

        if first := self.committed.get(patch.run_id):
            repeat = write()
            assert (repeat.revision, repeat.terminal_metadata) == (first, {"repeated": True})
            assert rows_of(repeat.scene) == self.model.states[first]
            self.seen["patch", "repeated"] += 1
        elif self.compare("patch", broken, lambda: b.outcome(write()), lambda: self.expect(flight)):
            self.committed[patch.run_id] = self.model.revision

    @rule(behind=st.integers(0, 3), plan=plans, broken=broken_hooks)
    def edit(self, behind, plan, broken):
        base = max(0, self.model.revision - behind)
        with contextlib.suppress(Refused):  # the person could not have made this draft
            drafted, _ = play(self.model.states[base], plan, None)
            self.compare(
                "edit",
                broken,
                lambda: b.by_hand(self.authority, *plan, base=base) and "success",
                lambda: self.model.edit(base, drafted),
            )

    @precondition(lambda self: self.model.revision)
    @rule(pick=picks, broken=broken_hooks)
    def undo(self, pick, broken):
        revision = self.model.revision - pick % self.model.revision
        self.compare(
            "undo",
            broken,
            lambda: self.authority.undo(revision) and "success",
            lambda: self.model.undo(revision),
        )

    @precondition(lambda self: self.model.revision)
    @rule(pick=picks)
    def look_back(self, pick):
        revision = pick % self.model.revision
        states = self.model.states[revision:]
        assert rows_of(self.authority.read(revision=revision).scene) == states[0]
        board = board_of(states[0])
        for commit, state in zip(self.authority.history(after=revision), states[1:], strict=True):
            board = jsonpatch.apply_patch(board, commit.changes.json_patch())
            assert board == board_of(state)

    @invariant()
    def agrees_with_the_model(self):
        now = self.authority.read()
        assert (now.revision, rows_of(now.scene)) == (self.model.revision, self.model.states[-1])


@pytest.mark.slow
def test_the_authority_does_what_the_sequential_model_does(share, store):
    seen = Counter()

    run_state_machine_as_test(
        lambda: Interleavings(share, seen),
        settings=settings(
            max_examples=70 if store is None else 6,
            stateful_step_count=30,
            suppress_health_check=list(HealthCheck),
        ),
    )

    if store is None:  # a search that met none of these would prove little
        writers = ("run", "patch", "edit", "undo")
        assert {(w, end) for w in writers for end in ("success", "merge_conflict")} <= set(seen)
        assert {("run", "cancelled"), ("run", "internal_error"), ("patch", "repeated")} <= set(seen)
