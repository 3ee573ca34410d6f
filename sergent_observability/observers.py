"""What an observer is, what it is shown, and how a call to it is contained."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, Protocol

from sergent_observability.progress import Progress, RunError, Stage, Status
from sergent_observability.record import RunRecord

_MESSAGE_LIMIT = 2048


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
    def run_id(self) -> str: ...
    @property
    def status(self) -> Status: ...
    @property
    def stage(self) -> Stage: ...
    @property
    def revision(self) -> int: ...
    @property
    def error(self) -> RunError | None: ...
    @property
    def usage(self) -> ObservedUsage: ...
    @property
    def metadata(self) -> Mapping[str, Any]: ...
    @property
    def run_record(self) -> RunRecord: ...


class Observer(Protocol):
    """Follows Runs. Both methods are called on the Run's own task, so they must be quick."""

    def progress(self, snapshot: Progress, /) -> None:
        """Called once per stage reached, then once more with the final status."""

    def finished(self, result: Any, /) -> None:
        """Called once, last, with the `RunResult`, which is an `ObservedResult`."""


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
        return RunError("observer_error", message_of(error)[:_MESSAGE_LIMIT], details)
    return None
