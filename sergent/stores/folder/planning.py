"""From changed texts to what must be done on the disk."""

import os
import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sergent.scene.pages import Touched
from sergent.scene.shapes import ABSENT
from sergent.stores.folder.files import File, read_file
from sergent.stores.folder.tree import Tree, parents_of

_MOST_COMPARISONS = 10_000
"""Of a new file with a deleted one. Past it, only an unchanged file is known to have moved."""


class ChangedMeanwhile(Exception):
    """Another program has changed the file at `path` since the commit read it."""

    def __init__(self, path: str) -> None:
        self.path = path


class FileChange(NamedTuple):
    path: str
    before: File | None
    after: File | None


class DiskPlan(NamedTuple):
    files: Sequence[FileChange]
    made: Mapping[str, int | None]
    """The directories to make, outermost first, each with its mode if that is not the usual."""
    emptied: Mapping[str, int]
    """Those to remove if they are left empty, outermost first."""


def disk_plan(tree: Tree, rows: Sequence[Touched], undone: DiskPlan | None) -> DiskPlan:
    """In an undo, what is left as the `undone` commit made it goes back to the last byte."""
    current = {path: _as_seen(tree, path, was) for path, was, _ in rows if was is not ABSENT}
    deleted = {path: current[path] for path, _, now in rows if now is ABSENT}
    created = {path: now for path, was, now in rows if was is ABSENT}
    origins = _origins(created, deleted)
    earlier = {change.path: change for change in undone.files} if undone else {}
    files = []
    for path, _, now in rows:
        before, after = current.get(path), None
        if now is not ABSENT:
            like = before or origins.get(path)
            after = like.with_text(now) if like else File(now)
        _, first, left = earlier.get(path, (path, None, None))
        if first and now == first.text and (left and left.saved) == (before and before.saved):
            after = before._replace(saved=first.saved) if before else first
        files.append(FileChange(path, before, after))

    needed = {parent for path in created for parent in parents_of(path)}
    left_behind = {parent for path in deleted for parent in parents_of(path)} - needed
    made = [
        path for path in sorted(needed) if not (tree.has(path) and os.path.isdir(tree.place(path)))
    ]
    emptied = [path for path in sorted(left_behind) if not undone or path in undone.made]
    return DiskPlan(
        files,
        {path: undone.emptied.get(path) if undone else None for path in made},
        {path: stat.S_IMODE(os.stat(tree.place(path)).st_mode) for path in emptied},
    )


def _as_seen(tree: Tree, path: str, text: str) -> File:
    file = read_file(tree.place(path))
    if file is None or file.text != text:
        raise ChangedMeanwhile(path)
    return file


def _origins(created: Mapping[str, str], deleted: Mapping[str, File]) -> dict[str, File]:
    """For each new file that is a deleted one under another name, that one. It keeps its mode.

    It is the one with the same text, or else the one most of whose words it has, if half.
    """
    by_text: dict[str, dict[str, File]] = {}
    for path, file in deleted.items():
        by_text.setdefault(file.text, {})[os.path.basename(path)] = file
    is_few = 0 < len(created) * len(deleted) <= _MOST_COMPARISONS
    parts = {text: set(text.split()) for text in by_text} if is_few else {}
    origins = {}
    for path, text in created.items():
        if text not in by_text and parts:
            own = set(text.split())
            share, nearest = max((len(own & p) / (len(p) or 1), t) for t, p in parts.items())
            text = nearest if share >= 0.5 else text
        if twins := by_text.get(text):
            origins[path] = twins.get(os.path.basename(path)) or next(iter(twins.values()))
    return origins
