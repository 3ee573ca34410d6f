"""The exceptions that stop a write. In a Run, each becomes the result's `error`."""

from collections.abc import Sequence
from typing import Any

from sergent_observability import RunError


class Failure(Exception):
    """A foreseen failure with a stable `kind` and JSON `metadata`."""

    kind = "internal_error"

    def __init__(
        self, message: str, *, kind: str | None = None, metadata: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.kind = kind or self.kind
        self.metadata = metadata or {}


class Reject(Failure):
    """The change is not allowed. Raise it from an Operation, a check or a guard."""

    kind = "validation_error"
    _of_authority: Sequence[str] = ()
    """Those of its problems that only an authority's checks found, and not the Run's own."""


class Conflict(Failure):
    """The change cannot be combined with what was committed since its base."""

    kind = "merge_conflict"

    def __init__(self, message: str, *, conflicts: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.conflicts = list(conflicts)
        """For each row: its `path`, and its `base`, `current` and `proposed` value as JSON."""


class HistoryExpired(Conflict):
    """The revision asked for is older than the history that the authority keeps."""

    kind = "history_expired"


class InvalidScene(Reject, ValueError):
    """A value breaks its declared type or a validator, or the Scene is not a tree."""


class InvalidPatch(Failure, ValueError):
    """A Patch cannot be written as text, or the text cannot be read as a Patch."""

    kind = "patch_validation"


class RunFailed(Exception):
    """Raised by `RunResult.unwrap()` for a Run that failed or was cancelled."""

    def __init__(self, error: RunError) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        return f"{self.error.kind}: {self.error.message}"
