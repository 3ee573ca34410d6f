"""`begin`: start a Transaction, or resume one from its Patch."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from sergent.authority.committer import Committer
from sergent.authority.patch import Patch, is_of_one_plan_run, plan_of
from sergent.authority.patch_merging import stored_base
from sergent.authority.rebase import base_to_resume
from sergent.authority.rehearsal import check_target
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot, Version
from sergent.authority.source import call_hooks
from sergent.authority.stepwise import Stepwise
from sergent.lifecycle.committing import check_scene_id
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.lifecycle import Lifecycle, Stopped, is_task_cancellation
from sergent.lifecycle.repeats import RESUMED, RunIdUse
from sergent.proposals.choices import Choices
from sergent.proposals.context import sealed_metadata
from sergent.transaction.opening import (
    check_offers,
    check_toolkit,
    checked_inputs,
    choose_target,
    go_back_if_committed,
    invariants_for,
    may_have_committed,
    new_life,
    read_base,
    resolve_scene,
)
from sergent.transaction.plan_builder import PlanBuilder
from sergent.transaction.toolkit import Toolkit
from sergent.transaction.transaction import Transaction, cancelled, close_transaction
from sergent_observability import Observer

S = TypeVar("S")


@asynccontextmanager
async def begin(
    toolkit: Toolkit[S],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str = "",
    *,
    patch: Patch[S] | None = None,
    target: object = None,
    base: Snapshot[S] | None = None,
    run_id: str | None = None,
    now: datetime | None = None,
    metadata: Mapping[str, Any] | None = None,
    observers: Iterable[Observer] = (),
    timeout: float | None = None,
) -> AsyncIterator[Transaction[S]]:
    """Begin a Transaction, in an `async with` block.

    In the block, you or your agent make calls one at a time on a private copy of the Scene, and
    `tx.commit()` commits all the accepted Operations or none. Leaving the block without a commit
    cancels the Transaction. No lock or connection is held while it is open.

    Args:
        toolkit: What may be called, from `configure_toolkit` or `run.toolkit`.
        scene: The state to work on: a plain value, a `Snapshot` or a `SharedSceneAuthority`. A
            plain value or a Snapshot is never changed, and the new Scene is `result.scene`.
        request: What the work is for. Hooks and the record have it.
        patch: A Patch to resume. Its calls are replayed on the current Scene, and it supplies
            `request`, `target`, `base`, `run_id` and `now`, so leave those out.
        target: What the work is about, such as the ID of the selected card. Hooks read it as
            `context.target`. By default it is what `targeting` selects, or else the whole Scene.
        base: A Snapshot, read from the authority given as `scene`, to work on in place of the
            latest revision. Use it when a person was looking at an earlier one.
        run_id: The Run ID, by default a random one. A Run ID commits at most once, so giving the
            same one makes a retry safe. `run_id_from` makes one from any text.
        now: The time that hooks read as `context.now`, with a time zone. By default it is the
            current time.
        metadata: Data of your own for hooks, guards and the history. With `patch`, it is added to
            the Patch's own.
        observers: Objects to tell of the progress and the result, besides the configured ones.
        timeout: The most seconds that the Transaction may take. A call after that fails.

    Yields:
        The open Transaction.

    Raises:
        Conflict: The calls of `patch` would not give the same answers or changes any more.
        Failure: There is no Target, the store cannot be read, or `patch` cannot be resumed on this
            Scene. Its `kind` says which.
        InvalidScene: The Scene is not a tree of data that can be copied.
        TypeError: An argument has the wrong type, or the Scene is not of the Toolkit's type.
        ValueError: An argument is not valid, or cannot be combined with `patch`.

    Example:
        ```python
        async with sg.begin(kit, board) as tx:
            step = await tx.call(MoveCard(card="c1", to="done"))
            result = await tx.commit()
        ```
    """
    transaction = await open_transaction(
        toolkit,
        scene,
        request,
        patch=patch,
        target=target,
        base=base,
        run_id=run_id,
        now=now,
        metadata=metadata,
        observers=observers,
        timeout=timeout,
    )
    try:
        yield transaction
    finally:
        await close_transaction(transaction)


async def open_transaction(
    toolkit: Toolkit[S],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    patch: Patch[S] | None,
    run_id: str | None,
    metadata: Mapping[str, Any] | None,
    target: object = None,
    base: Snapshot[S] | None = None,
    now: datetime | None = None,
    observers: Iterable[Observer] = (),
    timeout: float | None = None,
) -> Transaction[S]:
    """`begin` without the `with` block. The caller must see to it that the Transaction ends."""
    check_toolkit(toolkit)
    if patch is None:
        inputs = checked_inputs(request, target, run_id, now, metadata)
    else:
        given = {"request": request or None, "target": target, "base": base}
        _check_resumable(toolkit, patch, given | {"run_id": run_id, "now": now})
        inputs, metadata = plan_of(patch).inputs.detached(), _metadata_to_resume(patch, metadata)
    facts = Facts(inputs, "")
    committer, facts.base = resolve_scene(
        toolkit._rules.invariants.scene_type, scene, base, inputs.run_id
    )
    facts.partly_hidden = toolkit._overrides.visibility is not None
    life = new_life(facts, toolkit.observers, observers, timeout)
    may_repeat = patch is not None or may_have_committed(run_id)

    async def read() -> None:
        if may_repeat and base is None:
            await go_back_if_committed(facts, committer)
        await read_base(facts, committer)
        if committer and patch:
            await committer.off_loop(lambda: _check_lineage(committer, patch))

    try:
        if may_repeat or facts.base is None:
            await life.interruptibly(read)
        start = partial(_start, toolkit, life, committer, patch, metadata or {})
        fetches = facts.base and facts.base.fetches
        work, choices = await (life.interruptibly(start) if fetches else start())
    except BaseException as error:
        life.settle(Stopped() if is_task_cancellation(error) else error)
        if isinstance(error, Stopped):
            raise cancelled() from None
        raise
    use: RunIdUse = "operations" if may_repeat else "new"
    return Transaction(toolkit, life, committer, work, use, choices)


async def _start(
    kit: Toolkit[Any],
    life: Lifecycle,
    committer: Committer | None,
    patch: Patch[Any] | None,
    metadata: Mapping[str, Any],
) -> tuple[PlanBuilder, Choices]:
    """Choose the Target, or replay `patch`. Returns the work, and the rows for `tx.tools()`."""
    facts = life.facts
    assert facts.base
    life.enter("started")
    if patch is None:
        await choose_target(facts, kit.targeting, kit._overrides, kit.limits)
        if exists := kit._rules.target_exists:
            base, max_rows = facts.base, kit.limits.max_rows_read
            await call_hooks(base, max_rows, check_target, exists, base.value, facts.inputs)
    facts.target_chosen = True
    life.enter("execution_plan")
    if patch is not None:
        facts.proposed, facts.resuming = plan_of(patch), True
        if committer:
            facts.base = await _base_to_resume(kit, facts, committer, patch)
    work = PlanBuilder(kit, facts, committer)
    if patch is not None:
        await work.resume(patch, metadata)
        facts.resuming = False
    return work, await work.choices(kit._rules.decoder.key_ofs)


async def _base_to_resume(
    kit: Toolkit[Any], facts: Facts, committer: Committer, patch: Patch[Any]
) -> Version:
    head, old_base = facts.base, await stored_base(committer, patch)
    assert head
    stepwise = Stepwise(kit._rules, invariants_for(kit, committer), head.value, facts.inputs)
    find = partial(base_to_resume, committer, stepwise, patch, head, old_base)
    return await call_hooks(head, kit.limits.max_rows_read, find)


def _check_resumable(kit: Toolkit[Any], patch: object, given: Mapping[str, object]) -> None:
    if not isinstance(patch, Patch):
        raise TypeError("patch= is a Patch. To read a Patch's text, use toolkit.load_patch(text).")
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"A resumed Transaction takes its {name} from patch=. Leave it out.")
    check_offers(kit, patch)


def _metadata_to_resume(patch: Patch[Any], given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    mark = {RESUMED: True} if is_of_one_plan_run(patch) else {}
    return {**plan_of(patch).inputs.metadata, **sealed_metadata(given), **mark}


def _check_lineage(committer: Committer, patch: Patch[Any]) -> None:
    check_scene_id(patch, committer)
    committer.check_lineage(plan_of(patch).base, committer.ledger.head(), may_be_repeat=True)
