"""The Scene of a Folder. This needs no database."""

from pydantic import BaseModel

from sergent.scene.markers import Text
from sergent.scene.table import Table

MAX_PATH_BYTES = 1000
"""The limit on the path of a new file."""


class FolderScene(BaseModel):
    """Each file's text by its relative path, such as "notes/may.md"."""

    files: Table[str, Text]
    """The text of each file, by its path relative to the folder, with `/` between the parts."""


def parents_of(path: str) -> list[str]:
    """The directories above `path`, outermost first: `a` and `a/b` for `a/b/c`."""
    return [path[:at] for at, character in enumerate(path) if character == "/"]


def placeholder(what: str) -> str:
    """The Scene's value for a file that cannot be read as text, with `what` as the reason.

    It starts with a NUL, which no text file has, so it equals no real text.
    """
    return f"\0({what})"


def why_not_text(value: str) -> str | None:
    """The reason in a `placeholder`, or `None` if `value` is a real text."""
    return value[2:-1] if value.startswith("\0(") else None
