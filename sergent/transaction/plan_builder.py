"""`PlanBuilder`: the calls made so far, and the Scene that they leave.

A `Transaction` and a Run of several rounds each drive one. `authority/stepwise.py` answers the
calls. This module numbers them, keeps them, and turns them into a Patch.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from sergent.authority.call import Call, digest_of, refused
from sergent.authority.committer import Committer
from sergent.authority.patch import Patch, ProposedPlan, plan_of, rehearsal_of
from sergent.authority.rebase import resumed_calls
from sergent.authority.rehearsal import (
    ON_REHEARSAL,
    Rehearsal,
    authority_problems_in,
    check_plan,
    rehearse,
    scene_types,
    verify,
)
from sergent.authority.source import call_hooks
from sergent.authority.stepwise import Stepwise, combined_rehearsal
from sergent.errors import Reject
from sergent.lifecycle.facts import CallEvent, Facts
from sergent.proposals.choices import NO_CHOICES, Choices
from sergent.proposals.hooks import in_hook
from sergent.proposals.key_of import KeyOf
from sergent.proposals.limits import exceeded
from sergent.scene.paths import ABSENT
from sergent.transaction.opening import invariants_for
from sergent.transaction.toolkit import Toolkit
from sergent.tuples import new_tuple
from sergent_observability import RunError

T = TypeVar("T")


class PlanBuilder:
    """It takes one call at a time. A refusal is kept in the Call, and a hook's fault is raised."""

    def __init__(self, kit: Toolkit[Any], facts: Facts, committer: Committer | None) -> None:
        assert facts.base
        self.calls: list[Call] = []
        self.scene: Any = facts.base.value
        """The sealed Scene after the accepted Operations."""
        self._kit, self._facts, self._committer, self._base = kit, facts, committer, facts.base
        self._stepwise = Stepwise(
            kit._rules, invariants_for(kit, committer), self.scene, facts.inputs
        )
        self._next_number = self.next_place = self._operations = 0
        self._journal = facts.journal = []

    async def make(self, call: Call) -> Call:
        """Answer a call, unless it is refused already, and add it to the work."""
        started_at = time.monotonic()
        call = new_tuple(Call, (*call[:3], self._next_number, self.next_place, *call[5:]))
        if call.is_planned and self._operations >= self._kit.limits.max_operations:
            full = exceeded(
                self._kit.limits,
                "max_operations",
                "There would be one more Operation",
                "Commit these",
            )
            call = call._replace(error=RunError(full.kind, full.message, full.metadata))
        try:
            if call.error is None and call.kind == "outside_lookup":
                call = await self._kit._overrides.fetched(call, self.scene, self._facts.inputs)
            elif call.error is None:
                call = await self._hooks(self._answer, call, self.scene)
        except Exception:
            self._note("failed", call, started_at)
            raise
        self._add(call)
        self._note("made", call, started_at)
        return call

    def _answer(self, call: Call, scene: Any) -> Call:
        answered = self._stepwise.answer(call, scene)
        if self.fetches and answered.value is not ABSENT:
            try:
                digest_of(answered)  # fetches the rows of any Table in it, while I/O is allowed
            except Reject as too_many:
                return refused(call, too_many)
        return answered

    async def choices(self, wanted: Sequence[KeyOf]) -> Choices:
        """The rows that a model may name, as the work so far leaves them."""
        if not wanted:
            return NO_CHOICES
        return await self._hooks(self._kit._overrides.choices, wanted, self.scene)

    def add_view(self, text: str) -> None:
        """Note that a model was shown this view of the base, so that the commit guards it."""
        self._add(Call("view", {"call": "view"}, number=self._next_number, value=text))

    async def drop(self, dropped: Call) -> None:
        started_at = time.monotonic()
        try:
            self._replace(await self._replayed(call for call in self.calls if call is not dropped))
        except Reject as refusal:
            raise Reject(
                f"{dropped.name} cannot be dropped, since a later Operation needs it. Drop that "
                f"one first. Without it: {refusal.message}",
                metadata=refusal.metadata,
            ) from None
        self._note("dropped", dropped, started_at)

    async def resume(self, patch: Patch[Any], metadata: Mapping[str, Any]) -> None:
        """Replay a Patch's calls.

        They are checked under the Patch's own metadata, and then replayed under `metadata` if that
        differs.
        """
        started_at, facts = time.monotonic(), self._facts
        calls = await self._hooks(resumed_calls, self._committer, self._stepwise, patch, self._base)
        if metadata != facts.inputs.metadata:
            facts.inputs = facts.inputs._replace(metadata=metadata)
            self._stepwise = self._stepwise._replace(inputs=facts.inputs)
            calls = await self._replayed(calls)
        self._replace(calls)
        self._next_number = calls[-1].number + 1 if calls else 0
        self.next_place = max(plan_of(patch).next_place, len(plan_of(patch).plan))
        for call in calls:
            self._note("resumed", call, started_at)

    @property
    def fetches(self) -> bool:
        """Whether a call may have to wait for a Source."""
        return self._base.fetches

    @property
    def has_operations(self) -> bool:
        return self._operations > 0

    def proposed(self) -> ProposedPlan:
        planned = [call for call in self.calls if call.is_planned]
        plan, wire = tuple(call.request for call in planned), [call.wire for call in planned]
        inputs = self._facts.inputs.detached()
        return ProposedPlan(self._base, inputs, plan, wire, (*self.calls,), self.next_place)

    def patch(self, untold: int = 0) -> Patch[Any]:
        """The work so far as a Patch. The final checks in `refusals` have not been run on it.

        Nobody was told the answers to the last `untold` calls, so the commit does not guard them.
        """
        proposed, rows = self.proposed(), self._committer.rows if self._committer else ()
        if untold:
            last = [call._replace(told=False) for call in self.calls[-untold:]]
            proposed = proposed._replace(calls=(*self.calls[:-untold], *last))
        types = scene_types(self._stepwise.all_invariants)
        return Patch(proposed, self._rehearsal(proposed), None, rows, self._kit._targets, types)

    async def refusals(self, patch: Patch[Any]) -> list[Reject]:
        """Run the checks that wait for the end: `check_plan`, record validators and `checks`."""
        (rules, all_invariants, base, inputs), (after, changes, *_) = (
            self._stepwise,
            rehearsal_of(patch),
        )
        found = []
        for judge in (
            partial(check_plan, rules, base, plan_of(patch).plan, inputs),
            partial(verify, all_invariants, base, after, changes),
        ):
            try:
                await self._hooks(judge)
            except Reject as refusal:
                found.append(refusal)
                noted = self._facts.authority_problems
                self._facts.authority_problems = (*noted, *authority_problems_in(refusal))
        return found

    def _rehearsal(self, proposed: ProposedPlan) -> Rehearsal:
        rules, all_invariants, base, inputs = self._stepwise
        if ON_REHEARSAL.get() and proposed.plan:  # tracking object identity needs a single fork
            with in_hook:
                return rehearse(rules, base, proposed.plan, inputs, all_invariants, proposed.places)
        return combined_rehearsal(base, self.calls)

    async def _replayed(self, calls: Iterable[Call]) -> list[Call]:
        return await self._hooks(partial(self._stepwise.replay, [*calls], compare=False))

    def _hooks(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return call_hooks(self._base, self._kit.limits.max_rows_read, work, *arguments)

    def _add(self, call: Call) -> None:
        self.calls.append(call)
        self._next_number += 1
        if call.is_planned:
            self.scene = call.after
            self.next_place += 1
            self._operations += 1

    def _replace(self, calls: list[Call]) -> None:
        planned = [call for call in calls if call.is_planned]
        self.calls, self._operations = calls, len(planned)
        self.scene = planned[-1].after if planned else self._base.value

    def _note(
        self, action: Literal["made", "resumed", "dropped", "failed"], call: Call, started_at: float
    ) -> None:
        stage_index = len(self._facts.stages) - 1
        self._journal.append(
            new_tuple(CallEvent, (action, call, started_at, time.monotonic(), stage_index))
        )


def problems_in(refusals: Iterable[Reject]) -> list[str]:
    return [
        problem
        for refusal in refusals
        for problem in refusal.metadata.get("verification_issues", [refusal.message])
    ]
