"""The `Observer` protocol, and calling an observer so that its exceptions cannot fail a Run."""

from collections.abc import Mapping
from decimal import Decimal
from functools import singledispatch
from typing import Any, Literal, Protocol

from sergent_observability.progress import Progress, RunError, Stage, Status
from sergent_observability.record import RunRecord

MESSAGE_CHARS = 2048
"""How much of an exception's message a result or a record keeps."""


class ObservedUsage(Protocol):
    """What a Run's model calls used. `None` means unknown."""

    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def cost(self) -> Decimal | None: ...


class ObservedResult(Protocol):
    """The part of a Run's result that can be read without importing the engine."""

    @property
    def run_id(self) -> str:
        """The Run's ID."""

    @property
    def status(self) -> Status:
        """How the Run ended: `success`, `failure` or `cancelled`."""

    @property
    def stage(self) -> Stage:
        """The last stage that the Run reached."""

    @property
    def revision(self) -> int:
        """The revision that the Run committed, or else the one that it started from."""

    @property
    def error(self) -> RunError | None:
        """Why the Run did not succeed, or `None` if it did."""

    @property
    def usage(self) -> ObservedUsage:
        """The tokens and cost of the Run's model calls."""

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata that the Run was started with."""

    @property
    def run_record(self) -> RunRecord:
        """The record of all that the Run did."""


class Observer(Protocol):
    """The protocol of an object that follows Runs, such as a logger.

    Both methods are called on the Run's own task, so they must be quick. An exception from either
    is added to the result's `observer_errors`, and does not fail the Run.
    """

    def progress(self, snapshot: Progress, /) -> None:
        """Called once for each stage that is reached, and once more with the final status.

        Args:
            snapshot: Where the Run is.
        """

    def finished(self, result: Any, /) -> None:
        """Called once, after the last `progress`.

        Args:
            result: The `RunResult`. Annotate it as `ObservedResult` to avoid importing the engine.
        """


@singledispatch
def known_usage(result: ObservedResult) -> ObservedUsage:
    """What a Run is known to have spent. The engine registers a closer answer for its results."""
    return result.usage


def message_of(error: BaseException) -> str:
    """`str(error)`, even for an exception whose `__str__` is broken."""
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def deliver(
    observer: Observer, callback: Literal["progress", "finished"], value: object, stage: Stage
) -> RunError | None:
    """Call one observer, and return what it raised as an `observer_error`."""
    try:
        getattr(observer, callback)(value)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        details = {
            "callback": callback,
            "observer_type": type(observer).__name__,
            "exception_type": type(error).__name__,
            "stage": stage,
        }
        return RunError("observer_error", message_of(error)[:MESSAGE_CHARS], details)
    return None
