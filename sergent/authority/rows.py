"""Rows, the unit of conflict, and how a conflict over them is told."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sergent.errors import Conflict
from sergent.scene.diff import Change, same
from sergent.scene.json_form import is_shown, json_form, json_path
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import shape_of

Patterns = tuple[Path, ...]
_NAMED_IN_MESSAGE = 5


def check_patterns(patterns: Iterable[Sequence[object]]) -> Patterns:
    """The patterns, longest first, so that the most specific one wins."""
    listed = list(patterns)
    if not all(isinstance(pattern, tuple | list) for pattern in listed):
        raise TypeError('rows= is a list of paths, such as [("projects", "*", "tasks", "*")].')
    return tuple(sorted(map(tuple, listed), key=len, reverse=True))


def rows_changed(
    patterns: Patterns, before: object, after: object, changes: Iterable[Change]
) -> dict[Path, Any]:
    """The path of each row that `changes` touch, with the Scene that proposes its new value."""
    return {_row(patterns, change, before, after): after for change in changes}


def _row(patterns: Patterns, change: Change, before: object, after: object) -> Path:
    path = change.path
    for pattern in patterns:
        pairs = zip(pattern, path, strict=False)
        if len(pattern) <= len(path) and all(wanted in ("*", key) for wanted, key in pairs):
            return path[: len(pattern)]
    value = before if change.after is ABSENT else after
    kind = shape_of(type(value)).kind
    for depth, key in enumerate(path):
        if kind == "sequence":  # an index is no identity: its item changes when the list shifts
            return path[: min(2, depth)]
        value = child(value, key)
        holder, kind = kind, shape_of(type(value)).kind
        if holder == "mapping" and kind == "record":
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
