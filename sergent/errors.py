"""The exceptions that stop a write. In a Run, each becomes the result's `error`."""

from collections.abc import Sequence
from typing import Any

from sergent_observability import RunError


class Failure(Exception):
    """The base class of the errors that Sergent foresees.

    A Run does not raise these. It reports the same three values in `result.error`. Calls that are
    not Runs, such as `edit`, `undo` and `begin`, do raise them.

    Args:
        message: What went wrong, and what to do about it.
        kind: A stable string that names the cause. By default it is the class's own.
        metadata: Details for programs, as JSON data.

    Attributes:
        message: What went wrong, for people.
        kind: The cause, such as `"merge_conflict"`, for programs to test.
        metadata: The details, which may be empty.
    """

    kind = "internal_error"

    def __init__(
        self, message: str, *, kind: str | None = None, metadata: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.kind = kind or self.kind
        self.metadata = metadata or {}


class Reject(Failure):
    """The change is not allowed. Raise it from an Operation, a lookup, a check or a guard.

    A model may be told the message, so say what would be accepted. The `kind` is
    `"validation_error"` unless you give another.
    """

    kind = "validation_error"


class Conflict(Failure):
    """The change cannot be combined with what others have committed since its base revision.

    Read the Scene again and start over. The `kind` is `"merge_conflict"`. A `rebase` function
    raises it to give up.

    Args:
        message: What has changed.
        conflicts: The rows that have changed.

    Attributes:
        conflicts: A dict for each row, with its `path` and its `base`, `current` and `proposed`
            value as JSON. The list is empty if no row was the cause.
    """

    kind = "merge_conflict"

    def __init__(self, message: str, *, conflicts: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.conflicts = list(conflicts)


class HistoryExpired(Conflict):
    """The revision asked for is older than the history that the authority keeps."""

    kind = "history_expired"


class InvalidScene(Reject, ValueError):
    """A value breaks its declared type or a validator, or the Scene is not a tree of data."""


class InvalidPatch(Failure, ValueError):
    """A Patch cannot be written as text, or the text cannot be read as a Patch."""

    kind = "patch_validation"


class RunFailed(Exception):
    """Raised by `RunResult.unwrap()` for a Run that failed or was cancelled.

    Args:
        error: The result's error.

    Attributes:
        error: The result's error, with its `kind`, `message` and `metadata`.
    """

    def __init__(self, error: RunError) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        return f"{self.error.kind}: {self.error.message}"
