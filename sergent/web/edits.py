"""A person's own changes, with no model: an edit that is made of Operations, and an undo."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import anyio

from sergent.authority.rehearsal import Plan, PlanRules, Rehearsal, admit, rehearse, validate_types
from sergent.authority.shared import SharedSceneAuthority, committer_of, revision_of
from sergent.authority.snapshot import Snapshot, Version, version_of
from sergent.authority.source import call_hooks
from sergent.errors import Conflict, HistoryExpired
from sergent.ids import random_id
from sergent.policy.grants import author_metadata
from sergent.policy.on_behalf import open_edit_as
from sergent.proposals.context import Inputs
from sergent.proposals.decoding import DecodeError
from sergent.proposals.operation import Operation
from sergent.run.configured import PlanCapableRun
from sergent.scene.changes import steps_of
from sergent.scene.shapes import fork
from sergent.scene.steps import inverse
from sergent.transaction.toolkit import rules_of
from sergent.web.error_messages import error_of
from sergent.web.refusals import Refusal, bad_request
from sergent.web.responses import Json
from sergent.web.viewer import Viewer


async def snapshot_at(authority: SharedSceneAuthority[Any], revision: int | None) -> Snapshot[Any]:
    head = await authority.aread()
    if revision is None or revision == head.revision:
        return head
    _check_exists(revision, head)
    if committer_of(authority).source:
        raise bad_request(
            "Other programs write to this Scene too, so a past revision cannot be read. "
            "Leave revision out, and see /history for what changed."
        )
    return await authority.aread(revision=revision)


def _check_exists(revision: int, head: Snapshot[Any]) -> None:
    if revision > head.revision:
        message = f"There is no revision {revision}. The latest is {head.revision}."
        raise Refusal(404, "not_found", message)


def _rehearsed(rules: PlanRules, base: Version, plan: Plan, inputs: Inputs) -> Rehearsal:
    admit(rules, base.value, plan, inputs)
    rehearsal = rehearse(rules, base.value, plan, inputs, (rules.invariants,))
    if base.fetches:  # a Source's commit compares rows, so validate them before it locks
        validate_types((rules.invariants,), base.value, rehearsal.after)
    return rehearsal


class Edits:
    """Carries out `/edits` and `/undo`. Each method returns the revision that it made."""

    def __init__(
        self,
        run: PlanCapableRun[Any, Any],
        authority: SharedSceneAuthority[Any],
        edits: Sequence[type[Operation[Any]]],
    ) -> None:
        self._authority = authority
        self._on_source = committer_of(authority).source is not None
        self._edit_lock = anyio.Lock()
        # Edits are decoded and rehearsed as plans are, without the Run's plan check and Target.
        self._rules = None
        if edits:
            editing = run.toolkit.evolve(
                operations=edits, lookups=(), check_plan=None, targeting=None
            )
            self._rules = rules_of(editing)

    async def edit(
        self, viewer: Viewer, operations: list[Json], base: int | None, run_id: str | None
    ) -> int:
        if (rules := self._rules) is None:
            raise Refusal(404, "not_found", "This app takes no edits. List Operations in edits=.")
        if base is not None and self._on_source:
            raise bad_request(
                "Other programs write to this Scene too, so a revision does not say what the "
                "person saw. Leave base out."
            )
        try:
            plan = rules.decoder.decode({"operations": operations})
        except DecodeError as error:
            raise bad_request(f"{error.problem}.") from None
        # Edits that read the latest Scene at the same time would conflict with one another.
        async with self._edit_lock:
            # Look for a repeat first, since its Operations might be refused on the new Scene.
            if run_id and (earlier := await revision_of(self._authority, run_id)):
                return earlier
            seen = await snapshot_at(self._authority, base)
            version, metadata = version_of(seen), author_metadata(viewer.principal)
            before = version.value
            inputs = Inputs(run_id or random_id("run"), "", datetime.now(UTC), metadata)
            rehearsal = await call_hooks(
                version, rules.max_rows_read, _rehearsed, rules, version, plan, inputs
            )
            if rehearsal.effects:
                raise TypeError("An edit carries no effects. Keep what emits out of edits=.")
            viewer.refuse_hidden(before, rehearsal.changes)
            if base is not None:  # a row that was visible at the base may be hidden by now
                latest = version_of(await self._authority.aread()).value
                viewer.refuse_hidden(latest, rehearsal.changes)

            async def scenes() -> tuple[Any, Any]:
                return before, rehearsal.after

            editing = open_edit_as(viewer.actor, self._authority, seen, run_id)
            async with self._reporting_conflicts(viewer, scenes), editing as draft:
                draft.scene = fork(rehearsal.after)
            return draft.revision

    async def undo(self, viewer: Viewer, revision: int, run_id: str | None) -> int:
        if run_id and (earlier := await revision_of(self._authority, run_id)):
            return earlier  # what it undid may have been pruned or erased since
        _check_exists(revision, await self._authority.aread())

        async def scenes() -> tuple[Any, Any]:
            after = await self._authority.aread(revision=revision)
            before = await self._authority.aread(revision=revision - 1)
            return version_of(after).value, version_of(before).value

        if viewer.is_partial:
            [commit] = await self._authority.ahistory(after=revision - 1, limit=1)
            if not viewer.is_author_of(commit):  # one's own commit may have put a row out of sight
                after, before = await scenes()
                viewer.refuse_hidden(before, steps_of(commit.changes))
                viewer.refuse_hidden(after, inverse(steps_of(commit.changes)))
        async with self._reporting_conflicts(viewer, scenes):
            return await viewer.actor.undo(self._authority, revision, run_id=run_id)

    @contextlib.asynccontextmanager
    async def _reporting_conflicts(
        self, viewer: Viewer, scenes: Callable[[], Awaitable[tuple[Any, Any]]]
    ) -> AsyncIterator[None]:
        """Turn a `Conflict` into a 409 that lists its rows. `scenes` gives base and proposed."""
        try:
            yield
        except HistoryExpired:
            raise
        except Conflict as conflict:
            error, rows = error_of(conflict), conflict.conflicts
            if self._on_source:
                head = version_of(await self._authority.aread())
                payload = viewer.source_conflict(error, rows, head.value, head.revision)
            else:
                (base, proposed), current = await scenes(), await self._authority.aread()
                payload = await viewer.conflict(error, rows, base, current, proposed)
            raise Refusal(409, **payload) from None
