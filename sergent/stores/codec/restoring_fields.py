"""Puts the unknown fields back into what a program writes. All values here are stand-ins.

`unknown_fields` says what *unknown*, *visible* and *whole* mean.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from sergent.scene.paths import ABSENT, Path, child, value_at
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Change, DiffStep, apply_changes, base_paths
from sergent.stores.codec.record_matching import RecordMatcher, candidate, candidates_in
from sergent.stores.codec.stand_ins import STAND_INS, NamedItems, record_in, with_record
from sergent.stores.codec.unknown_fields import UnknownFields, mapped


def whole_steps(
    unknown: UnknownFields, steps: Sequence[DiffStep], before: Any, restored: Sequence[DiffStep]
) -> list[DiffStep]:
    """Add the unknown fields to the visible `steps` of a commit on the whole Scene `before`.

    Each record that the commit puts somewhere takes those fields from its match among the records
    that the commit removes. In an undo, `restored` has the steps of the undone commit, and the
    records that they removed can match too. A record with no match gets the defaults.
    """
    paths = list(base_paths(before, steps))
    whole = [
        step._replace(before=value_at(before, path))
        if type(step) is Change and step.before is not ABSENT
        else step
        for step, path in zip(steps, paths, strict=True)
    ]
    # A diff shows some moves as edits, as when two rows swap or a list shifts under an edited item.
    # Such a record is replaced whole, so that its unknown fields move with it.
    edited = _edited(unknown, whole, paths, before)
    matcher = _matcher(unknown, whole, restored, edited)
    if moved := [
        each for each in edited if matcher.match_for(each.after, each.before) is not each.before
    ]:
        whole = list(_with_replacements(whole, moved))
        matcher = _matcher(unknown, whole, restored, ())
    return [
        step._replace(after=_completed(unknown, step.after, step.before, matcher))
        if type(step) is Change
        else step
        for step in whole
    ]


def whole_scene(unknown: UnknownFields, visible: Any, stored: Any) -> Any:
    """The `visible` Scene, which has gained default values, with the unknown fields of `stored`."""
    return _completed(unknown, visible, stored, None)


def _edited(
    unknown: UnknownFields, steps: Sequence[DiffStep], paths: list[Path], before: Any
) -> list[Change]:
    """Each edited record that has unknown fields and is in a collection, as one `Change`."""
    olds: dict[Path, Any] = {}
    for step, path in zip(steps, paths, strict=True):
        value, is_held = before, False
        for depth, key in enumerate(path[:-1], 1):
            value, is_held = child(value, key), is_held or not record_in(value)
            if is_held and unknown.fields_of(value):
                olds[step.path[:depth]] = value
    after = apply_changes(before, steps) if olds else before
    return [Change(path, old, value_at(after, path)) for path, old in olds.items()]


def _matcher(
    unknown: UnknownFields,
    steps: Sequence[DiffStep],
    restored: Sequence[DiffStep],
    edited: Sequence[Change],
) -> RecordMatcher:
    gone = ((each.path, each.before) for each in (*restored, *steps) if type(each) is Change)
    come = ((each.path, each.after) for each in steps if type(each) is Change)
    return RecordMatcher(
        [
            *(candidate(unknown, each.path, each.before) for each in edited),
            *candidates_in(unknown, gone),
        ],
        [
            *(candidate(unknown, each.path, each.after) for each in edited),
            *candidates_in(unknown, come),
        ],
    )


def _with_replacements(
    steps: Sequence[DiffStep], replacements: Sequence[Change]
) -> Iterator[DiffStep]:
    """`steps`, with each replacement in place of all the steps beneath its path."""
    by_path, done = {each.path: each for each in replacements}, set()
    for step in steps:
        above = (step.path[:depth] for depth in range(len(step.path)))
        if (path := next(filter(by_path.__contains__, above), None)) is None:
            yield step
        elif path not in done:
            done.add(path)
            yield by_path[path]


def _completed(unknown: UnknownFields, value: Any, old: Any, matcher: RecordMatcher | None) -> Any:
    """`value` with its unknown fields, which come from its match or else from the defaults.

    `old` is the value that was at the same path. In a commit, list items may have shifted, so there
    the old item at the same index does not count.
    """
    old = matcher.match_for(value, old) if matcher else old
    is_list = shape_of(type(value)).kind == "sequence" and type(value) is not NamedItems
    held = ABSENT if is_list and matcher else old
    value = mapped(value, lambda key, part: _completed(unknown, part, child(held, key), matcher))
    if not ((record := record_in(value)) and (defaults := unknown.fields_of(value))):
        return value
    match = record_in(old)
    match = match if match and match.cls.name == record.cls.name else None
    parts = {name: part for name, part in record.parts.items() if name not in defaults}
    fields = [name for name in record.fields if name not in defaults]
    unset = [name for name in record.unset if name not in defaults]
    for name, text in defaults.items():
        if match and name in match.parts:
            parts[name], is_unset = match.parts[name], name in match.unset
        elif text:
            parts[name], is_unset = STAND_INS.loads(text), True
        else:
            continue
        fields.append(name)
        unset += [name] * is_unset
    whole = attrs.evolve(record, parts=parts, fields=tuple(fields), unset=tuple(unset))
    return with_record(value, whole)
