"""The Scene of a Folder. This needs no database."""

from pydantic import BaseModel

from sergent.scene.markers import Text
from sergent.scene.table import Table

MAX_PATH_BYTES = 1000
"""For a new file."""


class FolderScene(BaseModel):
    """Each file's text by its relative path, such as "notes/may.md"."""

    files: Table[str, Text]


def parents_of(path: str) -> list[str]:
    """Outermost first."""
    return [path[:at] for at, character in enumerate(path) if character == "/"]


def placeholder(what: str) -> str:
    """The value of a file that has no text to give. No text file has a NUL, so none equals it."""
    return f"\0({what})"


def why_not_text(value: str) -> str | None:
    """What a stand-in says of its file."""
    return value[2:-1] if value.startswith("\0(") else None
