"""From changed texts to what must be done on the disk."""

import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sergent.scene.pages import Touched
from sergent.scene.shapes import ABSENT
from sergent.scene.text.moves import moves
from sergent.stores.folder.files import File, read_file
from sergent.stores.folder.scene import parents_of
from sergent.stores.folder.tree import Tree

Directory = Sequence[int]
"""A directory's mode, user and group."""


class FileChanged(Exception):
    """Another program has changed the file at `path` since the commit read it."""

    def __init__(self, path: str) -> None:
        self.path = path


class FileChange(NamedTuple):
    path: str
    before: File | None
    after: File | None


class DiskPlan(NamedTuple):
    files: Sequence[FileChange]
    made: Mapping[str, Directory | None]
    """The directories to make, outermost first, each as it was if an undo brings it back."""
    emptied: Mapping[str, Directory]
    """The directories to remove if they are left empty, outermost first."""


def disk_plan(tree: Tree, rows: Sequence[Touched], undone: DiskPlan | None) -> DiskPlan:
    """What to do on the disk for these changed rows.

    In an undo, a file that is still as the `undone` commit left it is restored byte for byte.
    """
    current = {path: _as_seen(tree, path, was) for path, was, _ in rows if was is not ABSENT}
    deleted = [path for path, _, now in rows if now is ABSENT]
    created = [path for path, was, _ in rows if was is ABSENT]
    moved = _moved(rows, current)
    earlier = {change.path: change for change in undone.files} if undone else {}
    files = []
    for path, _, now in rows:
        before, after = current.get(path), None
        if now is not ABSENT:
            like = moved.get(path, before)
            after = like.with_text(now) if like else _new_file(tree, path, now)
        _, first, left = earlier.get(path, (path, None, None))
        if first and now == first.text and (left and left.saved) == (before and before.saved):
            has_new_mode = before and left and before.mode != left.mode
            after = before._replace(saved=first.saved) if before and has_new_mode else first
        files.append(FileChange(path, before, after))

    needed = {parent for path in created for parent in parents_of(path)}
    left_behind = {parent for path in deleted for parent in parents_of(path)} - needed
    made = [path for path in sorted(needed) if not tree.has_directory(path)]
    emptied = [path for path in sorted(left_behind) if not undone or path in undone.made]
    return DiskPlan(
        files,
        {path: undone.emptied.get(path) if undone else None for path in made},
        {path: _directory(tree, path) for path in emptied},
    )


def _as_seen(tree: Tree, path: str, text: str) -> File:
    file = read_file(tree.place(path))
    if file is None or file.text != text:
        raise FileChanged(path)
    return file


def _moved(rows: Sequence[Touched], current: Mapping[str, File]) -> dict[str, File]:
    """For each path that a file has moved to, that file. Its mode and line ends go with it."""
    old = {path: was for path, was, _ in rows if was is not ABSENT}
    new = {path: now for path, _, now in rows if now is not ABSENT}
    # A path that is there before and after takes part only if a whole text has come to it.
    texts = set(old.values()) - {""}
    arrived = {path: text for path, text in new.items() if path not in old or text in texts}
    left = {path: text for path, text in old.items() if path not in new or path in arrived}
    found = {}
    for path, origin in moves(arrived, left).items():
        file = current[origin]
        if file.text == new[path]:
            found[path] = file
        elif path not in old:  # a guess, which must not hand on a set-user-ID bit
            found[path] = file._replace(mode=(file.mode or 0) & 0o777)
    return found


def _new_file(tree: Tree, path: str, text: str) -> File:
    """A new file is staged in the journal, so it must be given a set-group-ID directory's group."""
    parent = os.stat(tree.nearest_directory(path))
    return File(text, owner=(-1, parent.st_gid) if parent.st_mode & stat.S_ISGID else None)


def _directory(tree: Tree, path: str) -> Directory:
    found = os.stat(tree.place(path))
    return stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid
