"""The changes that a folder does not take, each with its reason."""

import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sergent.scene.pages import Touched
from sergent.scene.shapes import ABSENT
from sergent.stores.folder.case_index import CaseIndex
from sergent.stores.folder.files import MAX_BYTES
from sergent.stores.folder.gitignore import IGNORE_FILE
from sergent.stores.folder.scene import MAX_PATH_BYTES, parents_of, why_not_text
from sergent.stores.folder.tree import Tree, folded

_MAX_NAME_BYTES = 255
_BAD_IN_NEW_NAME = re.compile(r"[\x00-\x1f\x7f\\]")


def refusals(
    tree: Tree, case_index: CaseIndex, rows: Sequence[Touched], *, is_whole: bool
) -> Iterator[str]:
    """A sentence for each change that cannot be made.

    New names are checked for clashes only once the plan `is_whole`, since a later step may delete
    what is in the way.
    """
    for path, was, now in rows:
        why = _for_path(tree, path, was) or (None if now is ABSENT else _for_text(now))
        if why:
            yield f"{path!r} {why}."
    if is_whole:
        deleted = {path for path, _, now in rows if now is ABSENT}
        yield from _clashes(tree, case_index, [p for p, was, _ in rows if was is ABSENT], deleted)


def _for_path(tree: Tree, path: str, was: Any) -> str | None:
    if why := tree.why_hidden(path):
        return why
    if IGNORE_FILE in map(folded, path.split("/")):
        return "decides what can be read, so it is read-only here. Change it by hand"
    if was is ABSENT:
        if _BAD_IN_NEW_NAME.search(path):
            return 'has a backslash or a control character. Write it as in "notes/may.md"'
        data = path.encode()
        if len(data) > MAX_PATH_BYTES or max(map(len, data.split(b"/"))) > _MAX_NAME_BYTES:
            return f"is too long: at most {MAX_PATH_BYTES:,} bytes, and {_MAX_NAME_BYTES} a name"
    elif why := why_not_text(was):
        return f"cannot be changed, moved or deleted, since {why}"
    elif _is_read_only(tree.place(path)):
        return "is read-only. Make it writable first, if it is meant to be changed"
    if _is_read_only(tree.nearest_directory(path)):
        return "is in a read-only directory. Make that writable first, if it is meant to be changed"
    return None


def _is_read_only(place: str) -> bool:
    """The mode is checked too, since a rename replaces a read-only file and root may write any."""
    try:
        mode = os.lstat(place).st_mode
    except OSError:  # it has gone, which the commit will find
        return False
    return not (mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(place, os.W_OK))


def _for_text(text: str) -> str | None:
    if "\0" in text:
        return "would hold a NUL character, and only text can be written"
    try:
        size = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        return "would hold half of a surrogate pair, which UTF-8 cannot store"
    return (
        f"would have {size:,} bytes, past the limit of {MAX_BYTES:,}" if size > MAX_BYTES else None
    )


def _clashes(
    tree: Tree, case_index: CaseIndex, created: Sequence[str], deleted: Collection[str]
) -> Iterator[str]:
    """A sentence for each new path that collides with another, in the plan or on the disk."""
    planned: dict[str, tuple[str, bool]] = {}
    for path in created:
        for part in (*parents_of(path), path):
            wanted = part, part != path
            other = planned.setdefault("/".join(map(folded, part.split("/"))), wanted)
            if other != wanted:
                yield _in_the_way(path, part, *other)
            elif not (part != path and tree.has_directory(part)):
                for there in case_index.matching(part):
                    # Another program's new file of just this name is a conflict, at the commit.
                    is_raced = there == path and os.path.isfile(tree.place(there))
                    if not (is_raced or _is_deleted(tree, there, deleted)):
                        yield _in_the_way(path, part, there, os.path.isdir(tree.place(there)))


def _is_deleted(tree: Tree, path: str, deleted: Collection[str]) -> bool:
    """Whether it is a file that is deleted, or a directory that has nothing but such files."""
    if not any(each.startswith(f"{path}/") for each in deleted):
        return path in deleted
    return all(
        _is_deleted(tree, f"{path}/{name}", deleted) for name in os.listdir(tree.place(path))
    )


def _in_the_way(path: str, part: str, other: str, is_directory: bool) -> str:
    if other != part:
        return (
            f"{part!r} differs only in case from {other!r}, and many file systems cannot hold "
            "both. Use that name, or another."
        )
    kind = "directory" if is_directory else "file"
    return f"{path!r} cannot be made, since {other!r} is a {kind}. Choose another path."
