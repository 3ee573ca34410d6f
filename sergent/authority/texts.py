"""Merging the Texts of a Scene that has moved on.

They are put back as they were at the base, and the rows are tested as usual. What the writer does
to that Scene is then merged into the current one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sergent.authority.rows import row_conflict
from sergent.errors import Conflict
from sergent.scene.paths import Path, describe, value_at
from sergent.scene.steps import Change, Splice, Step, apply_changes
from sergent.scene.text.declared import is_text, texts_within
from sergent.scene.text.merging import Overlap, merge


def changes_text(scene_types: Sequence[Any], after: object, step: Step) -> bool:
    """Whether the step takes a Text from one string to another."""
    was_string = type(step) is Splice or (type(step) is Change and type(step.before) is str)
    return (
        was_string and type(step.after) in (str, tuple) and is_text(scene_types, after, step.path)
    )


def may_merge(
    scene_types: Sequence[Any], after: object, steps: Sequence[Step], effects: Sequence[object] = ()
) -> bool:
    """Whatever else a writer does, such as count the words, may rest on the whole old text."""
    return not effects and all(changes_text(scene_types, after, step) for step in steps)


def texts_in(scene_types: Sequence[Any], scene: object, rows: Iterable[Path]) -> dict[Path, str]:
    paths = (path for row in rows for path in texts_within(scene_types, scene, row))
    return {path: value_at(scene, path) for path in paths}


def rewound(current: Any, base_texts: Mapping[Path, str]) -> Any:
    """`current` with these Texts put back, or itself if none has changed or one has moved."""
    changes = [
        Change(path, now, was)
        for path, was in base_texts.items()
        if type(now := value_at(current, path)) is str and now != was
    ]
    # One that now reads as another did was not edited: its list, say, has been reordered.
    if any(now and now in base_texts.values() for _, now, _ in changes):
        return current
    return apply_changes(current, changes)


def merged_texts(
    base: Any, proposed: Any, steps: Sequence[Step], current: Any, base_revision: int
) -> Any:
    """`current`, with what `steps` did to the Texts of `base`."""
    changes, conflicts, places = [], [], []
    for path, _, _ in steps:
        was, ours, theirs = (value_at(scene, path) for scene in (base, proposed, current))
        try:
            changes.append(
                Change(path, theirs, ours if was == theirs else merge(was, ours, theirs))
            )
        except Overlap as overlap:
            conflicts.append(row_conflict(path, base, current, proposed))
            line = was.count("\n", 0, overlap.offset) + 1
            places.append(f"{describe(path)}, at line {line:,},")
    if conflicts:
        raise Conflict(
            f"{places[0]} changed after revision {base_revision} in the same place as this would "
            "change it. Read the Scene again and start over.",
            conflicts=conflicts,
        )
    return apply_changes(current, changes)
