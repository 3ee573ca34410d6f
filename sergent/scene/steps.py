"""The steps of a diff, as history keeps them, and how to apply them forwards or backwards.

Every step is a `path`, a `before` and an `after`, and swapping the last two reverses it. Users see
only `Change`s. `Move` and `Place` record the order of a mapping's keys, and `SetEdit` and `Splice`
keep a small change to a large set or string small.
"""

from __future__ import annotations

import enum
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import Shape, children, shape_of
from sergent.scene.text.splices import Pieces, spliced


class Change(NamedTuple):
    """One difference between two versions of a Scene.

    In a list, a change from or to `ABSENT` inserts or removes an item. A mapping's key that has
    only moved is a change from its value to the same value.

    Attributes:
        path: The field names, keys and indices that lead to the value, such as `("cards", "c1",
            "title")`.
        before: The old value, or `ABSENT` for an addition.
        after: The new value, or `ABSENT` for a removal.
    """

    path: Path
    before: Any
    after: Any


class Move(NamedTuple):
    """The key at `path` moves. `before` and `after` are the keys that follow it, or `ABSENT`."""

    path: Path
    before: Any
    after: Any


class Place(NamedTuple):
    """As `Move`, but it accompanies a Change: where a removed key was, or where a new one goes."""

    path: Path
    before: Any
    after: Any


class SetEdit(NamedTuple):
    """The members that leave a large set, as `before`, and those that join it, as `after`."""

    path: Path
    before: tuple[Any, ...]
    after: tuple[Any, ...]


class Splice(NamedTuple):
    """The pieces that a long string loses, as `before`, and those that replace them, as `after`."""

    path: Path
    before: Pieces
    after: Pieces


DiffStep = Change | Move | Place | SetEdit | Splice


def inverse(steps: Sequence[DiffStep]) -> tuple[DiffStep, ...]:
    """The steps that take the result of `steps` back to their base."""
    return tuple(step._make((step.path, step.after, step.before)) for step in reversed(steps))


def as_change(step: DiffStep, after: object) -> Change:
    """A step with whole values, given the Scene that its diff ends in."""
    if isinstance(step, Change):
        return step
    value = value_at(after, step.path)
    if isinstance(step, Move | Place):
        return Change(step.path, value, value)
    return Change(step.path, apply_changes(value, inverse([step]), len(step.path)), value)


def changes_data(step: DiffStep, after: object) -> bool:
    """Whether a step counts for conflicts and approval. Key order counts only in an OrderedDict."""
    if not isinstance(step, Move | Place):
        return True
    removes = type(step) is Place and step.before is not ABSENT
    return not removes and type(value_at(after, step.path[:-1])) is OrderedDict


def base_paths(before: Any, steps: Iterable[DiffStep]) -> Iterator[Path]:
    """Each step's path in `before`. It differs below a list whose items have shifted."""
    origins: dict[Path, list[Any]] = {}  # for each list, the old index of each of its items
    for step in steps:
        if int not in map(type, step.path):  # so no list is on it
            yield step.path
            continue
        path: Path = ()
        value = before
        for depth, key in enumerate(step.path, 1):
            if shape_of(type(value)).kind == "sequence" and type(key) is int:
                if path not in origins:
                    origins[path] = list(range(len(value)))
                indices, is_item = origins[path], depth == len(step.path) and type(step) is Change
                if is_item and step.before is ABSENT:
                    indices.insert(key, key)
                elif key < len(indices):
                    key = indices.pop(key) if is_item and step.after is ABSENT else indices[key]
            path, value = (*path, key), child(value, key)
        yield path


def apply_changes(sealed: Any, steps: Sequence[DiffStep], depth: int = 0) -> Any:
    """The sealed value after `steps`, which may be those of many diffs in a row.

    Raises `LookupError` where a path leads nowhere.
    """
    for index in reversed(range(len(steps))):
        step = steps[index]
        if len(step.path) == depth and type(step) is Change:  # it replaces all done before it
            sealed, steps = step.after, steps[index + 1 :]
            break
    if not steps:
        return sealed
    shape = shape_of(type(sealed))
    is_set = shape.kind == "set" or (
        shape.may_be_set and type(steps[0]) is SetEdit and len(steps[0].path) == depth
    )
    own = SetEdit if is_set else Splice if type(sealed) is str else None
    if any((type(step) if len(step.path) == depth else None) is not own for step in steps):
        raise LookupError(describe(steps[0].path[:depth]))
    if own is SetEdit:
        return _edited_set(sealed, steps)
    if own is Splice:
        for _, removed, inserted in steps:
            sealed = spliced(sealed, removed, inserted)
        return sealed
    if shape.kind == "sequence":
        return shape.build(sealed, _applied_to_items(sealed, steps, depth))
    if shape.kind == "leaf":
        raise LookupError(describe(steps[0].path[:depth]))
    return _applied_to_keys(shape, sealed, steps, depth)


def _applied_to_keys(shape: Shape, sealed: Any, steps: Sequence[DiffStep], depth: int) -> Any:
    by_key: dict[Any, list[DiffStep]] = {}
    moves, reorders = [], False

    def known(key: Any) -> Any:
        if type(key) is str or type(key) is int or key is ABSENT or key in by_key:
            return key
        if shape.part(sealed, key) is not ABSENT or _equals_its_copy(key):
            return key
        return _twin_of(key, chain(reversed(by_key), shape.parts(sealed)))

    for step in steps:
        key, is_own = step.path[depth], len(step.path) == depth + 1
        if shape.kind == "record" and not isinstance(key, str):  # it was a mapping
            raise LookupError(describe(step.path[: depth + 1]))
        if is_own and isinstance(step, Move | Place):
            moves.append((known(key), known(step.after)))
            reorders = True
        elif is_own and step.before is ABSENT:
            moves.append((key, ABSENT))
            reorders = reorders or key in by_key  # it was removed, and comes back at the end
            by_key.setdefault(key, []).append(step)
        else:
            by_key.setdefault(known(key), []).append(step)
    edits = {}
    for key, own in by_key.items():
        held = shape.part(sealed, key)
        part = apply_changes(held, own, depth + 1)
        if part is not ABSENT or held is not ABSENT or (reorders and shape.keeps_order):
            edits[key] = part
    edits = shape.with_tables(edits) if shape.has_tables else edits
    return shape.rewritten(sealed, edits, moves if reorders else ())


def _applied_to_items(sealed: Any, steps: Sequence[DiffStep], depth: int) -> list[Any]:
    # Each item collects its steps, so that it is rebuilt only once. The deque is rotated to each
    # step's index, so all the insertions and removals of a diff cost one pass in total.
    ring: deque[tuple[Any, list[DiffStep] | None]] = deque((item, None) for item in sealed)
    at, bound = 0, getattr(sealed, "maxlen", None)
    for step in steps:
        index, is_item = step.path[depth], len(step.path) == depth + 1 and type(step) is Change
        inserts = is_item and step.before is ABSENT
        if bound is not None and len(ring) > bound and not (inserts and index == at + 1):
            # A commit of 0.1.0 could overfill a deque, whose oldest items then went.
            ring.rotate(at)
            ring, at = deque(list(ring)[len(ring) - bound :]), 0
        if type(index) is not int or (index >= len(ring) and not inserts):
            raise LookupError(describe(step.path[: depth + 1]))
        index = min(index, len(ring))
        ring.rotate(at - index)
        at = index
        if inserts:
            ring.appendleft((step.after, None))
        elif is_item and step.after is ABSENT:
            ring.popleft()
        else:
            item, own = ring[0]
            ring[0] = item, (own := own or [])
            own.append(step)
    ring.rotate(at)
    return [apply_changes(item, own, depth + 1) if own else item for item, own in ring]


def _equals_its_copy(key: Any) -> bool:
    """Some keys, such as NaN, are not equal to the copy of them that a store gives back."""
    cls: Any = type(key)
    if key is None or (isinstance(key, enum.Enum) and cls.__members__.get(key.name) is key):
        return True
    if cls.__eq__ is object.__eq__ or key != key:
        return False
    parts = key if shape_of(cls).kind == "set" else children(key).values()
    return all(map(_equals_its_copy, parts))


def _twin_of(key: Any, held: Iterable[Any]) -> Any:
    """The member of `held` that is the same data as `key`, or else `key`."""
    return next((each for each in held if same(each, key)), key)


def _edited_set(sealed: Any, steps: Sequence[DiffStep]) -> Any:
    members = set(sealed)
    for _, leaving, joining in steps:
        for member in leaving:
            members.remove(member if member in members else _twin_of(member, members))
        members.update(joining)
    return shape_of(type(sealed)).build(sealed, list(members))
