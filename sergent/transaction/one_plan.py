"""Tries a whole plan at once on a single fork, for a Run of one plan and `apply_blocking`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from sergent.authority.committer import Committer
from sergent.authority.patch import Patch, ProposedPlan
from sergent.authority.rehearsal import (
    Invariants,
    PlanRules,
    Rehearsal,
    admit,
    authority_problems_in,
    check_target,
    rehearse,
    scene_types,
    verify,
)
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.authority.source import call_hooks
from sergent.errors import Reject
from sergent.lifecycle.blocking import block_on
from sergent.lifecycle.committing import commit_rehearsed
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.lifecycle import Lifecycle
from sergent.lifecycle.repeats import RunIdUse
from sergent.lifecycle.result import RunResult
from sergent.proposals.decoding import DecodeError, decoder_for
from sergent.proposals.hooks import refuse_inside_hook
from sergent.proposals.limits import exceeded
from sergent.proposals.operation import Operation, wire_form
from sergent.scene.sealing import seal
from sergent.transaction.opening import (
    check_toolkit,
    checked_inputs,
    choose_target,
    go_back_if_committed,
    invariants_for,
    new_life,
    read_base,
    resolve_scene,
)
from sergent.transaction.toolkit import Toolkit
from sergent_observability import Observer

S = TypeVar("S")


async def rehearse_plan(
    kit: Toolkit[Any],
    life: Lifecycle,
    committer: Committer | None,
    proposed: ProposedPlan,
    view: str | None,
) -> None:
    """Admit, apply and check the plan, and put the resulting Patch in the facts.

    These are the stages from `execution_plan` to `dry_run`.
    """
    rules, version, base = kit._rules, proposed.base, proposed.base.value
    max_rows = rules.max_rows_read
    life.facts.proposed = proposed
    life.enter("execution_plan")
    if kit._admits:
        await call_hooks(version, max_rows, admit, rules, base, proposed.plan, proposed.inputs)
    life.enter("patch")
    if rules.target_exists:
        await call_hooks(
            version, max_rows, check_target, rules.target_exists, base, proposed.inputs
        )
    life.checkpoint("before_dry_run")
    life.enter("dry_run")
    all_invariants = invariants_for(kit, committer)
    try:
        rehearsal = await call_hooks(
            version, max_rows, _rehearse_and_verify, rules, all_invariants, proposed
        )
    except Reject as refusal:
        life.facts.authority_problems = authority_problems_in(refusal)
        raise
    rows = committer.rows if committer else ()
    life.facts.patch = Patch(
        proposed, rehearsal, view, rows, kit._targets, scene_types(all_invariants)
    )


def _rehearse_and_verify(
    rules: PlanRules, all_invariants: Sequence[Invariants], proposed: ProposedPlan
) -> Rehearsal:
    rehearsal = rehearse(rules, proposed.base.value, proposed.plan, proposed.inputs, all_invariants)
    verify(all_invariants, proposed.base.value, rehearsal.after, rehearsal.changes)
    return rehearsal


def apply_blocking(
    toolkit: Toolkit[S],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    operations: Iterable[Operation[S]],
    *,
    request: str = "",
    target: object = None,
    base: Snapshot[S] | None = None,
    run_id: str | None = None,
    now: datetime | None = None,
    metadata: Mapping[str, Any] | None = None,
    observers: Iterable[Observer] = (),
) -> RunResult[S]:
    """Commit a list of Operations, all or none, with no model and from code that is not async.

    The Operations are validated, checked and committed as a model's plan would be.

    Args:
        toolkit: A Toolkit that offers these Operations.
        scene: The state to work on: a plain value, a `Snapshot` or a `SharedSceneAuthority`. A
            plain value or a Snapshot is never changed, and the new Scene is `result.scene`.
        operations: The Operations, in order. An empty list succeeds with no commit.
        request: What the change is for. Hooks and the record have it.
        target: What the work is about, such as the ID of the selected card. Hooks read it as
            `context.target`. By default it is what `targeting` selects, or else the whole Scene.
        base: A Snapshot, read from the authority given as `scene`, to work on in place of the
            latest revision. Use it when a person was looking at an earlier one.
        run_id: The Run ID, by default a random one. A Run ID commits at most once, so giving the
            same one makes a retry safe. `run_id_from` makes one from any text.
        now: The time that hooks read as `context.now`, with a time zone. By default it is the
            current time.
        metadata: Data of your own for hooks, guards and the history, such as who asked.
        observers: Objects to tell of the progress and the result, besides the configured ones.

    Returns:
        The result. A refusal or a conflict is in `result.error`, and is not raised.

    Raises:
        TypeError: An argument has the wrong type, or the Scene is not of the Toolkit's type.
        ValueError: An argument is not valid, or the Toolkit does not offer one of the Operations.
        InvalidScene: The Scene is not a tree of data that can be copied.
        RuntimeError: It was called from inside a hook, to commit to an authority.

    Example:
        ```python
        result = sg.apply_blocking(kit, board, [MoveCard(card="c1", to="done")])
        ```
    """
    check_toolkit(toolkit)
    plan = _checked_plan(toolkit, operations)
    if isinstance(scene, SharedSceneAuthority):
        refuse_inside_hook()
    facts = Facts(checked_inputs(request, target, run_id, now, metadata), "")
    wanted = toolkit._rules.invariants.scene_type
    committer, facts.base = resolve_scene(wanted, scene, base, facts.inputs.run_id)
    life = new_life(facts, toolkit.observers, observers, None)

    async def stages() -> None:
        if run_id and not base:
            await go_back_if_committed(facts, committer)
        version = await read_base(facts, committer)
        life.enter("started")
        await choose_target(facts, toolkit.targeting, toolkit._overrides, toolkit.limits)
        if len(plan) > toolkit.limits.max_operations:
            found = f"The plan has {len(plan):,} Operations"
            raise exceeded(toolkit.limits, "max_operations", found, "Split it")
        if plan:
            proposed = ProposedPlan(version, facts.inputs, plan, [wire_form(each) for each in plan])
            await rehearse_plan(toolkit, life, committer, proposed, None)
            use: RunIdUse = "operations" if run_id else "new"
            await commit_rehearsed(life, committer, toolkit._rules, None, use)

    block_on(lambda: life.drive(stages))
    assert life.result
    return life.result


def _checked_plan(kit: Toolkit[Any], operations: object) -> tuple[Operation[Any], ...]:
    if isinstance(operations, Operation) or not isinstance(operations, Iterable):
        raise TypeError(f"The Operations are a list. Put {operations!r} in one.")
    plan = tuple(operations)
    for each in plan:
        if not isinstance(each, Operation):
            raise TypeError(f"A plan holds instances of Operations, not {each!r}.")
        if type(each) not in kit.operations:
            raise ValueError(
                f"This Toolkit does not offer {type(each).__name__}. List it in operations=."
            )
    try:
        return seal(tuple(decoder_for(type(e)).as_decoded(e, type(e).__name__) for e in plan))
    except DecodeError as misfit:
        raise ValueError(f"{misfit.problem}.") from None
