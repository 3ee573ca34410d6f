"""Rows, the unit of conflict: which rows a diff touches, and which of those have changed since.

A changed value's row is a prefix of its path. It is given by the longest `rows=` pattern that
matches, or else ends at the outermost record that is a value in a mapping, or else is the first two
keys. A list on the way ends the row there, since an index does not identify an item.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sergent.errors import Conflict
from sergent.scene.equality import same
from sergent.scene.json_form import is_shown, json_form, json_path
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Change, DiffStep, Move, base_paths, changes_data

Patterns = tuple[Path, ...]
"""An authority's `rows=`: paths in which `"*"` matches any key or index."""
_NAMED_IN_MESSAGE = 5


def check_patterns(patterns: Iterable[Sequence[object]]) -> Patterns:
    """The patterns, longest first, so that the most specific one wins."""
    listed = list(patterns)
    if not all(isinstance(pattern, tuple | list) for pattern in listed):
        raise TypeError('rows= is a list of paths, such as [("projects", "*", "tasks", "*")].')
    return tuple(sorted(map(tuple, listed), key=len, reverse=True))


def rows_changed(
    patterns: Patterns, before: object, after: object, changes: Sequence[DiffStep]
) -> dict[Path, Any]:
    """The path of each row that `changes` touch, with the Scene that proposes its new value."""
    rows = {}
    old_paths = base_paths(before, changes) if patterns else None
    for step in changes:
        path = next(old_paths) if old_paths else step.path
        # Reordering keys is usually no conflict. Inside a list it is, since after a shift it would
        # be done to another item.
        if type(step) is Change or changes_data(step, after) or in_list(step, after):
            rows[_row(patterns, step, path, before, after)] = after
    return rows


def in_list(step: DiffStep, value: object) -> bool:
    for key in step.path:
        if shape_of(type(value)).kind == "sequence":
            return True
        value = child(value, key)
    return False


def _row(patterns: Patterns, step: DiffStep, path: Path, before: object, after: object) -> Path:
    if type(step) is Move:  # the order belongs to the whole mapping, as in a list
        path = path[:-1]
    for pattern in patterns:
        pairs = zip(pattern, path, strict=False)
        if len(pattern) <= len(path) and all(wanted in ("*", key) for wanted, key in pairs):
            return path[: len(pattern)]
    value = before if type(step) is Change and step.after is ABSENT else after
    shape = shape_of(type(value))
    for depth, key in enumerate(path):
        if shape.kind == "sequence":  # an index names another item once the list shifts
            return path[: min(2, depth)]
        value = shape.part(value, key)
        holder, shape = shape, shape_of(type(value))
        if holder.kind == "mapping" and shape.kind == "record":
            return path[: depth + 1]
    return path[:2]


def row_json(scene: object, row: Path) -> Any:
    value = value_at(scene, row)
    return json_form(value) if value is not ABSENT and is_shown(scene, row) else None


def row_conflict(row: Path, base: object, current: object, proposed: object) -> dict[str, Any]:
    scenes = {"base": base, "current": current, "proposed": proposed}
    return {"path": json_path(row)} | {side: row_json(s, row) for side, s in scenes.items()}


def conflicts_in(rows: Mapping[Path, Any], base: object, current: object) -> list[dict[str, Any]]:
    """Those of `rows` that differ by value between two Scenes."""
    return [
        row_conflict(row, base, current, proposed)
        for row, proposed in rows.items()
        if not same(value_at(base, row), value_at(current, row))
    ]


def conflict_over(conflicts: Sequence[dict[str, Any]], base_revision: int) -> Conflict:
    names = ", ".join(describe(tuple(each["path"])) for each in conflicts[:_NAMED_IN_MESSAGE])
    if len(conflicts) > _NAMED_IN_MESSAGE:
        names += f" and {len(conflicts) - _NAMED_IN_MESSAGE:,} more"
    return Conflict(
        f"{names} changed after revision {base_revision}. Read the Scene again and start over.",
        conflicts=conflicts,
    )
