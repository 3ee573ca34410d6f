"""Merges one writer's changes to Texts with those that others have committed since its base.

1. `rewound` puts the Texts that the writer changes back to their base values, in the head.
2. The caller tests the rows and applies the change on that Scene, as it would without Texts.
3. `merged_texts` makes a three-way merge of each Text into the real head.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sergent.authority.rows import row_conflict
from sergent.errors import Conflict
from sergent.scene.paths import ABSENT, Path, describe, value_at
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Change, DiffStep, Splice, apply_changes
from sergent.scene.text.declared import is_text
from sergent.scene.text.merging import Overlap, merge


def changes_text(scene_types: Sequence[Any], after: object, step: DiffStep) -> bool:
    """Whether the step takes a Text from one string to another."""
    was_string = type(step) is Splice or (type(step) is Change and type(step.before) is str)
    return was_string and step.after is not ABSENT and is_text(scene_types, after, step.path)


def may_merge(
    scene_types: Sequence[Any],
    after: object,
    steps: Sequence[DiffStep],
    effects: Sequence[object] = (),
) -> bool:
    """Whether a writer changes only Texts, and emits nothing.

    Anything else that it does, such as storing a word count, may depend on the whole old text.
    """
    return not effects and all(changes_text(scene_types, after, step) for step in steps)


def base_texts(base: object, paths: Iterable[Path], rows: Collection[Path]) -> dict[Path, str]:
    """The base value of each Text at `paths` that can safely be merged.

    A Text in a list is known only by its index, so it is left out unless one of `rows` covers the
    whole list.
    """
    texts = {}
    for path in paths:
        guarded = _known_by(base, path)
        if any(guarded[:end] in rows for end in range(len(guarded) + 1)):
            texts[path] = value_at(base, path)
    return texts


def rewound(current: Any, texts: Mapping[Path, str]) -> Any:
    """`current` with these Texts put back.

    It is `current` itself if none of them has changed, or if they may have moved within a list.
    """
    changes = [
        Change(path, now, was)
        for path, was in texts.items()
        if type(now := value_at(current, path)) is str and now != was
    ]
    # If two in one list have changed, they may have changed places.
    holders = {_known_by(current, path) for path, _, _ in changes}
    return apply_changes(current, changes) if len(holders) == len(changes) else current


def _known_by(value: object, path: Path) -> Path:
    """`path`, up to its first index into a list."""
    for depth, key in enumerate(path):
        shape = shape_of(type(value))
        if shape.kind == "sequence" and not shape.fields:
            return path[:depth]
        value = shape.part(value, key)
    return path


def merged_texts(
    base: Any, proposed: Any, steps: Sequence[DiffStep], current: Any, base_revision: int
) -> Any:
    """`current`, with the changes from `base` to `proposed` merged in, or else `Conflict`."""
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
