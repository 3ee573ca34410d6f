"""`retry`: trying again with a new Run, whose model is told why the earlier tries were refused."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any, TypeVar

import attrs

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.flows.recap import CONFLICT_KINDS, RETRYABLE_KINDS, as_messages, recap_of
from sergent.flows.result import FlowResult, FlowStep
from sergent.flows.scope import flow
from sergent.flows.single_run import invoke
from sergent.models.request import Message
from sergent.proposals.intent import I
from sergent.proposals.limits import check_count
from sergent.run.configured import IntentOnlyRun, PlanCapableRun

S = TypeVar("S")


async def retry(
    run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    attempts: int = 3,
    max_cost: Decimal | float | None = None,
    kinds: Collection[str] = RETRYABLE_KINDS,
    step: FlowStep = invoke,
    messages: Iterable[Message] = (),
    **options: Any,
) -> FlowResult[S, I]:
    """Try a request until it succeeds, telling the model why each earlier try was refused.

    Each try is a new Run on the current Scene.

    Example:
        ```python
        tried = await retry(run, board, "Finish c1", attempts=2)
        print(tried.result.status, len(tried.runs))
        ```

    Args:
        run: The configured Run.
        scene: An authority, or a Scene or Snapshot, which is not changed.
        request: What the person asks for.
        attempts: The most tries.
        max_cost: A budget in dollars. After the first try, another begins only if the cost so far
            is known, and one more at the last one's cost would fit.
        kinds: The kinds of error to retry. By default: `validation_error`,
            `schema_validation_failed`, `invalid_response`, `merge_conflict` and `stale_patch`. With
            `base=`, conflicts are never retried.
        step: The flow that makes each try. It is called like `invoke`.
        messages: Earlier messages of the conversation.
        **options: The other options of `invoke`. A `timeout` applies to each try.

    Returns:
        The last try's result, with the Runs of every try.

    Raises:
        TypeError: `kinds` is a single string.
        ValueError: `attempts` is below 1, or `max_cost` is not an amount.
    """
    check_count("attempts=", attempts)
    if isinstance(kinds, str):
        raise TypeError(f"kinds= is a list. Put {kinds!r} in one.")
    if not (
        max_cost is None or (isinstance(max_cost, Decimal | int | float) and float(max_cost) >= 0)
    ):
        raise ValueError(f"max_cost= is an amount in dollars, not {max_cost!r}.")
    budget = None if max_cost is None else Decimal(str(max_cost))
    if options.get("base") is not None:  # every try would plan on the same outdated Scene
        kinds = set(kinds) - CONFLICT_KINDS
    conversation = list(messages)
    options |= {key: tuple(options[key]) for key in ("images", "observers") if key in options}
    with flow() as whole:
        for attempt in range(attempts):
            with flow(f"retry[{attempt}]"):
                last = await step(run, scene, request, messages=tuple(conversation), **options)
            error = last.result.error
            if not (error and error.kind in kinds):
                break
            if not _affordable(budget, whole.usage.cost, last.usage.cost):
                break
            conversation += as_messages(recap_of(last.result))
    return attrs.evolve(last, runs=whole.runs)


def _affordable(budget: Decimal | None, spent: Decimal | None, last: Decimal | None) -> bool:
    if budget is None:
        return True
    return spent is not None and last is not None and spent + last <= budget
