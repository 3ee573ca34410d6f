"""The paths that a model gives, and the files that they name."""

from typing import Any

from sergent.errors import Reject
from sergent.scene.query import Range
from sergent.scene.table import Table, found_keys
from sergent.stores.folder.scene import parents_of, why_not_text

Files = Table[str, str]
LAST = "\U0010ffff"
"""The last character in sort order, which closes the range of all paths with a prefix."""


def tidied(path: str) -> str:
    """The path as a key. Models often write `./a.md`, and `.` or `docs/` for a directory."""
    return "" if path in (".", "/") else path.removeprefix("./").removesuffix("/")


def within(directory: str, start: str = "") -> dict[str, Any]:
    """A query's `where` for the files below `directory`, from the path `start` on."""
    prefix = directory and f"{directory}/"
    return {"key": Range(min=max(prefix, start), max=prefix + LAST)}


def is_directory(files: Files, path: str) -> bool:
    return bool(found_keys(files, within(path), 1))


def text_at(files: Files, path: str) -> str:
    if path not in files:
        raise not_found(files, path)
    if why := why_not_text(files[path]):
        raise Reject(f"{path!r} cannot be read or changed, since {why}.")
    return files[path]


def not_found(files: Files, path: str) -> Reject:
    if is_directory(files, path):
        return Reject(f"{path!r} is a directory. Name one file, from list_files.")
    return Reject(
        f"There is no {path!r}. Paths are relative, as list_files gives them. Links, and what "
        ".gitignore excludes, are out of reach."
    )


def check_free(files: Files, path: str) -> None:
    """Refuse a new file that clashes with a directory or a file.

    The folder would too, but only at the end of the work.
    """
    if is_directory(files, path):
        raise Reject(f"{path!r} is a directory. Give the whole path of the file.")
    for parent in parents_of(path):
        if parent in files:
            raise Reject(f"{parent!r} is a file, so nothing can be put in it.")
