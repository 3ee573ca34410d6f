"""The difference between two versions, found in the same pass that seals the new one."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from decimal import Decimal
from operator import is_
from typing import Any, NamedTuple, TypeVar

from sergent.errors import InvalidScene
from sergent.scene.paths import ABSENT, Path, describe
from sergent.scene.shapes import ATOMS, SHAPES, Shape, children, fork, shape_of
from sergent.scene.table import Table, touched_rows

S = TypeVar("S")


class Change(NamedTuple):
    """One difference. In a list, a change from or to `ABSENT` inserts or removes an item."""

    path: Path
    before: Any
    after: Any


def seal(value: S) -> S:
    """A private copy of a value that came from outside."""
    try:
        return fork(value)
    except (RecursionError, TypeError) as error:
        raise _uncopyable(value, error) from None


def settle(before: S, draft: S) -> tuple[S, tuple[Change, ...]]:
    """Seal `draft`, sharing with sealed `before` all that is unchanged, and list the changes."""
    changes: list[Change] = []
    try:
        return _settle(before, draft, (), changes), tuple(changes)
    except (RecursionError, TypeError) as error:
        raise _uncopyable(draft, error) from None


def same(sealed: object, other: object) -> bool:
    """Whether two values are equal as data: `True` is not `1`, and key order does not count."""
    return sealed is other or _settle(sealed, other, (), []) is sealed


def _settle(before: Any, draft: Any, path: Path, changes: list[Change]) -> Any:
    cls = type(before)
    if cls is not type(draft):
        if cls is Table and type(draft) is dict:
            return _settle_table(before, Table(draft), path, changes)
        if cls in (int, float) and type(draft) in (int, float) and before == draft:
            return before
    elif cls is str or cls is int:
        if before == draft:
            return before
    elif cls is Table:
        return _settle_table(before, draft, path, changes)
    else:
        shape = SHAPES.get(cls) or shape_of(cls)
        kind = shape.kind
        if kind == "record" or kind == "mapping":
            return _settle_keys(shape, before, draft, path, changes)
        if kind == "sequence":
            return _settle_items(shape, before, draft, path, changes)
        if _same_set(before, draft) if kind == "set" else _same_leaf(before, draft):
            return before
    after = draft if type(draft) in ATOMS else fork(draft)
    changes.append(tuple.__new__(Change, (path, before, after)))  # skips a Python-level call
    return after


def _same_leaf(before: Any, after: Any) -> bool:
    if isinstance(before, Decimal) and before.is_nan() | after.is_nan():
        return str(before) == str(after)
    if isinstance(before, datetime.datetime | datetime.time):
        return (before, before.tzinfo, before.fold) == (after, after.tzinfo, after.fold)
    try:
        return bool(before == after or (before != before and after != after))
    except ValueError:  # arrays compare item by item
        return bool(before.shape == after.shape and (before == after).all(axis=None))


def _same_set(before: Any, after: Any) -> bool:
    twins = {item: item for item in before}
    return len(before) == len(after) and all(same(twins.get(x, ABSENT), x) for x in after)


def _settle_keys(shape: Shape, before: Any, draft: Any, path: Path, changes: list[Change]) -> Any:
    old, new = shape.parts(before), shape.parts(draft)
    edits = {}
    kept = len(old)
    for key, was in old.items():
        now = new.get(key, ABSENT)
        if now is was:
            continue
        if now is ABSENT:
            kept -= 1
        elif type(now) is list is type(was) and len(now) == len(was) and all(map(is_, now, was)):
            continue  # an untouched list of atoms, seen without two more calls
        if (now := _settle(was, now, (*path, key), changes)) is not was:
            edits[key] = now
    if kept < len(new):
        for key, now in new.items():
            if key not in old:
                edits[key] = _settle(ABSENT, now, (*path, key), changes)
    return shape.rewritten(before, edits) if edits else before


def _settle_table(before: Any, draft: Any, path: Path, changes: list[Change]) -> Any:
    edits = {}
    for key, was, now in touched_rows(before, draft):
        if now is not was and (now := _settle(was, now, (*path, key), changes)) is not was:
            edits[key] = now
    return SHAPES[Table].rewritten(before, edits) if edits else before


def _settle_items(shape: Shape, before: Any, draft: Any, path: Path, changes: list[Change]) -> Any:
    if len(before) == len(draft) and all(map(is_, before, draft)):
        return before
    old, new, count = list(before), list(draft), len(changes)
    shorter = min(len(old), len(new))
    head = tail = 0
    if len(old) != len(new):  # match both ends, so that one insertion or removal is one change
        while head < shorter and same(old[head], new[head]):
            head += 1
        while head + tail < shorter and same(old[-1 - tail], new[-1 - tail]):
            tail += 1
    paired = shorter - tail
    items = old[:head]
    for index in range(head, len(new) - tail):
        was, now = old[index] if index < paired else ABSENT, new[index]
        items.append(was if was is now else _settle(was, now, (*path, index), changes))
    for index in reversed(range(paired, len(old) - tail)):
        changes.append(Change((*path, index), old[index], ABSENT))
    return shape.build(before, items + old[len(old) - tail :]) if len(changes) > count else before


def apply_changes(sealed: Any, changes: Sequence[Change], depth: int = 0) -> Any:
    """The sealed value after `changes`, which may be those of many diffs in a row.

    Raises `LookupError` where a path leads nowhere.
    """
    for index in reversed(range(len(changes))):
        if len(changes[index].path) == depth:  # it replaces the value, and all done to it before
            sealed, changes = changes[index].after, changes[index + 1 :]
            break
    if not changes:
        return sealed
    shape = shape_of(type(sealed))
    if shape.kind == "sequence":
        return shape.build(sealed, _applied_to_items(list(sealed), changes, depth))
    if shape.kind not in ("mapping", "record"):
        raise LookupError(describe(changes[0].path[:depth]))
    by_key: dict[Any, list[Change]] = {}
    for change in changes:
        by_key.setdefault(change.path[depth], []).append(change)
    held = shape.parts(sealed)
    parts = {
        key: apply_changes(held.get(key, ABSENT), own, depth + 1) for key, own in by_key.items()
    }
    return shape.rewritten(sealed, {k: v for k, v in parts.items() if v is not ABSENT or k in held})


def _applied_to_items(items: list[Any], changes: Sequence[Change], depth: int) -> list[Any]:
    for change in changes:
        index = change.path[depth]
        if not isinstance(index, int):
            raise LookupError(describe(change.path[: depth + 1]))
        if len(change.path) == depth + 1 and change.before is ABSENT:
            items.insert(index, change.after)
        elif len(change.path) == depth + 1 and change.after is ABSENT:
            del items[index]
        else:
            items[index] = apply_changes(items[index], [change], depth + 1)
    return items


def inverse(changes: Sequence[Change]) -> tuple[Change, ...]:
    """The changes that take the result of `changes` back to their base."""
    return tuple(Change(path, after, before) for path, before, after in reversed(changes))


def _uncopyable(root: object, error: Exception) -> Exception:
    # The walks above keep no trail, for speed. This one looks for the cause once they have failed.
    stack: list[tuple[Path, object, frozenset[int]]] = [((), root, frozenset())]
    while stack:
        path, value, ancestors = stack.pop()
        if id(value) in ancestors:
            return InvalidScene(
                f"{describe(path)} refers back to a value that holds it. "
                "A Scene is a tree: refer to the other value by its ID."
            )
        try:
            if shape_of(type(value)).kind == "leaf":
                fork(value)
        except (TypeError, RecursionError):
            return InvalidScene(
                f"{describe(path)} is a {type(value).__name__}, which cannot be copied. "
                "Pass data only: keep locks, clients and open files outside it."
            )
        inside = ancestors | {id(value)}
        stack += [((*path, key), part, inside) for key, part in children(value).items()]
    if isinstance(error, RecursionError):
        return InvalidScene(
            "The value is nested too deeply to copy. Flatten it, with IDs for links."
        )
    return error
