"""What came of several Runs."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

import attrs

from sergent.lifecycle.result import RunResult
from sergent.models.usage import Usage
from sergent.proposals.intent import I
from sergent.proposals.lookup import Citation

S = TypeVar("S")


def _distinct(citations: Iterable[Citation]) -> tuple[Citation, ...]:
    return tuple(dict.fromkeys(citations))


def total_usage(runs: Iterable[RunResult[Any, Any]]) -> Usage:
    return sum((run.usage for run in runs), Usage())


@attrs.frozen(kw_only=True)
class FlowResult(Generic[S, I]):
    """The result of a flow: the Run that decided its outcome, and every Run that it took.

    Attributes:
        result: The deciding Run's result, such as the last try or the winning candidate.
        runs: The result of every Run, in the order in which they settled, `result` included.
        citations: The sources that the deciding Run's lookups gave, each once.
    """

    result: RunResult[S, I]
    runs: tuple[RunResult[Any, Any], ...]
    citations: tuple[Citation, ...] = attrs.field(default=(), converter=_distinct)

    @property
    def usage(self) -> Usage:
        """The total calls, tokens and cost of all the `runs`."""
        return total_usage(self.runs)


def decided_by(result: RunResult[S, I], runs: Iterable[RunResult[Any, Any]]) -> FlowResult[S, I]:
    return FlowResult(result=result, runs=tuple(runs), citations=result.citations)


FlowStep = Callable[..., Awaitable[FlowResult[Any, Any]]]
"""Anything that is called like `invoke`: with a Run, a Scene, a request and options."""
