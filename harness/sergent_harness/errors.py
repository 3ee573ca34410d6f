"""The error for a file or a name that the harness cannot use, and helpers for its messages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """A file or a name cannot be used. The message gives the place, the cause and the remedy."""


def at(path: Sequence[object], problem: object) -> str:
    return f"at {'/'.join(map(str, path)) or 'the top'}: {problem}"


def first_problem(error: "ValidationError", within: Sequence[object] = ()) -> str:
    first, *others = error.errors(include_url=False)
    more = f" (and {len(others)} more)" if others else ""
    return at([*within, *first["loc"]], first["msg"] + more)
