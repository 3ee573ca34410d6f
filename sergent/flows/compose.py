"""`parallel` and `sequence`: running several flows at once, or one after another."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import anyio.lowlevel

from sergent.flows.result import FlowResult
from sergent.flows.scope import flow
from sergent.proposals.limits import check_count
from sergent.waiting import joined

T = TypeVar("T")
F = TypeVar("F")


async def parallel(
    steps: Iterable[Callable[[], Awaitable[T]]], *, limit: int = 8
) -> list[T | Exception]:
    """Call several async functions concurrently, as one flow.

    If one raises, the others go on.

    Example:
        ```python
        results = await parallel([partial(invoke, run, board, text) for text in requests])
        ```

    Args:
        steps: Async functions that take no arguments.
        limit: How many may be under way at once.

    Returns:
        What each function returned, or the exception that it raised, in the order of `steps`.

    Raises:
        TypeError: One of `steps` is not a function, as when it has been called already.
        ValueError: `limit` is below 1.
    """
    return await run_concurrently("parallel", steps, limit)


async def run_concurrently(
    label: str, steps: Iterable[Callable[[], Awaitable[T]]], limit: int
) -> list[T | Exception]:
    """Do what `parallel` does, with `label` in the flow path of each function's Runs."""
    listed = _functions(steps, "partial(invoke, run, scene, request)")
    waiting = iter(enumerate(listed))
    outcomes: dict[int, T | Exception] = {}

    async def work() -> None:
        for index, step in waiting:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with flow(f"{label}[{index}]"):
                try:
                    outcomes[index] = await step()
                except Exception as error:
                    outcomes[index] = error

    with flow():
        async with joined() as group:
            for _ in range(min(check_count("limit=", limit), len(listed))):
                group.start_soon(work)
    return [outcomes[index] for index in range(len(listed))]


async def sequence(
    steps: Iterable[Callable[[Any], Awaitable[FlowResult[Any, Any]]]],
) -> FlowResult[Any, Any]:
    """Call several flows one after another, and stop at the first that fails or is cancelled.

    It is not a transaction: what the earlier flows committed stays.

    Args:
        steps: Async functions that each return a `FlowResult`. Each is called with the result of
            the one before, and the first with `None`.

    Returns:
        The result of the last one called, with the Runs and citations of them all.

    Raises:
        TypeError: One of `steps` is not a function, or returned something else.
        ValueError: `steps` is empty.
    """
    listed = _functions(steps, "lambda previous: invoke(run, scene, request)")
    if not listed:
        raise ValueError("A sequence needs at least one step.")
    done: list[FlowResult[Any, Any]] = []
    with flow() as whole:
        for index, step in enumerate(listed):
            with flow(f"sequence[{index}]"):
                outcome = await step(done[-1] if done else None)
            if not isinstance(outcome, FlowResult):
                raise TypeError(
                    f"Step {index} returned a {type(outcome).__name__}. Return a FlowResult, "
                    "as sergent.flows.invoke does."
                )
            done.append(outcome)
            if outcome.result.error:
                break
    citations = [citation for outcome in done for citation in outcome.citations]
    return FlowResult(result=done[-1].result, runs=whole.runs, citations=citations)


def _functions(steps: Iterable[F], example: str) -> list[F]:
    listed = list(steps)
    for step in listed:
        if not callable(step):
            raise TypeError(
                f"A step is a function that has yet to be called, such as {example}, "
                f"not a {type(step).__name__}."
            )
    return listed
