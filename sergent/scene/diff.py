"""Finds the difference between two versions, and seals the new one in the same pass.

- The new version shares every unchanged part with the old one, and nothing mutable with the fork
  that it came from. Validation and the test for conflicts rely on that to skip the rest.
- Applying the steps in order to the old version gives the new one.
- In a list, removals come first, from the last to the first, and then the other steps by rising
  index. So a step that has an `after` has its path in the new version.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import is_
from typing import Any, TypeVar

from sergent.scene.equality import same, same_number, same_settings
from sergent.scene.key_order import KeyRange, Links, next_keys
from sergent.scene.list_pairing import Pairer, Pairing, by_position, equal_ends
from sergent.scene.paths import ABSENT, Path
from sergent.scene.sealing import check_classes, uncopyable
from sergent.scene.shapes import ATOMS, REFUSED, SHAPES, SHORT_LIST, Shape, fork, fork_key, shape_of
from sergent.scene.steps import Change, DiffStep, Move, Place, SetEdit, Splice
from sergent.scene.table import (
    Table,
    held_key,
    key_ranges,
    next_row_keys,
    source_pages,
    touched_rows,
)
from sergent.scene.text.splices import splices_between
from sergent.tuples import new_tuple

S = TypeVar("S")
_LARGE_SET = 16


def seal_changes(before: S, changed: S) -> tuple[S, tuple[DiffStep, ...]]:
    """The sealed form of `changed`, and the steps that lead to it from the sealed `before`."""
    diff = _Diff()
    try:
        return diff.compare(before, changed, ()), tuple(diff.steps)
    except (RecursionError, TypeError) as error:
        raise uncopyable(changed, error) from None


def exact_diff(before: S, after: S) -> tuple[S, tuple[DiffStep, ...]]:
    """As `seal_changes`, for two sealed versions. Even `1` and `1.0` count as different."""
    diff = _Diff()
    diff.exact = True
    return diff.compare(before, after, ()), tuple(diff.steps)


def diff_of_whole_texts(before: object, after: object) -> tuple[DiffStep, ...]:
    """The diff with each changed string whole, for a caller that has no use for splices."""
    diff = _Diff()
    diff.splices = False
    diff.compare(before, after, ())
    return tuple(diff.steps)


def diff_by_position(before: object, after: object) -> tuple[DiffStep, ...]:
    """The diff that pairs list items by index. Patches and records of 0.1.0 hold such diffs."""
    diff = _DiffByPosition()
    diff.compare(before, after, ())
    return tuple(diff.steps)


class _Diff:
    """Each method returns the sealed new value, which is `before` itself if nothing has changed."""

    exact = False
    """If not, `1.0` in place of `1` is no change, and a dict in place of a Table becomes one."""
    splices = True
    _made_pairer: Pairer | None = None

    def __init__(self) -> None:
        self.steps: list[DiffStep] = []

    @property
    def _pairer(self) -> Pairer:
        self._made_pairer = self._made_pairer or Pairer()
        return self._made_pairer

    def compare(self, before: Any, changed: Any, path: Path) -> Any:
        cls = type(before)
        if cls is not type(changed):
            if cls is Table and type(changed) is dict and not self.exact:
                return self._table(SHAPES[Table], before, Table(changed), path)
            if same_number(before, changed) and not self.exact:
                return before
        elif cls is str or cls is int:
            if before == changed:
                return before
            if cls is str and self.splices and (sides := splices_between(before, changed)):
                self.steps.append(new_tuple(Splice, (path, *sides)))
                return changed
        else:
            shape = SHAPES.get(cls) or shape_of(cls)
            if shape.kind == "record":
                new = shape.parts(changed)
                new = _with_tables(shape, new, path) if shape.has_tables else new
                edits = self._parts(shape.parts(before), new, path)
                return shape.rewritten(before, edits) if edits else before
            if cls is Table:
                return self._table(shape, before, changed, path)
            if shape.kind == "leaf":
                if (self._pairer.comparison.same if self.exact else same)(before, changed):
                    return before
            elif cls is list or same_settings(shape, before, changed):
                if shape.kind == "mapping":
                    return self._dict(shape, before, changed, path)
                if shape.kind == "set":
                    return self._set(shape, before, changed, path)
                return self._list(shape, before, changed, path)
        after = changed if type(changed) in ATOMS else _sealed(changed, path)
        self.steps.append(new_tuple(Change, (path, before, after)))
        return after

    def _replace(self, before: Any, changed: Any, path: Path) -> Any:
        self.steps.append(Change(path, before, after := _sealed(changed, path)))
        return after

    def _parts(self, old: Mapping[Any, Any], new: Mapping[Any, Any], path: Path) -> dict[Any, Any]:
        """The sealed parts that are new or changed, and `ABSENT` for those that have gone."""
        edits = {}
        kept = len(old)
        for key, was in old.items():
            now = new.get(key, ABSENT)
            if now is was:
                continue
            if now is ABSENT:
                kept -= 1
            elif type(now) is list is type(was) and len(now) == len(was) <= SHORT_LIST:
                index = 0
                for item in now:
                    if item is not was[index]:
                        break
                    index += 1  # noqa: SIM113, since `enumerate` costs as much as the whole loop
                else:
                    continue  # an untouched list of atoms, seen without two more calls
            if (now := self.compare(was, now, (*path, key))) is not was:
                edits[key] = now
        if kept < len(new):
            for key, now in new.items():
                if key not in old:
                    key = fork_key(key)
                    edits[key] = self.compare(ABSENT, now, (*path, key))
        return edits

    def _dict(self, shape: Shape, before: Any, changed: Any, path: Path) -> Any:
        old, new, start = shape.parts(before), shape.parts(changed), len(self.steps)
        same_keys = len(old) <= len(new) and all(map(is_, old, new))
        ranges = [] if same_keys else [KeyRange(list(old), list(new), ABSENT)]
        if ranges and _has_retyped_key(ranges):
            return self._replace(before, changed, path)
        edits = self._parts(old, new, path)
        if same_keys or not shape.keeps_order:
            return shape.rewritten(before, edits) if edits else before
        return self._ordered(shape, before, edits, ranges, lambda _: next_keys(old), path, start)

    def _table(self, shape: Shape, before: Any, changed: Any, path: Path) -> Any:
        ranges, start = key_ranges(before, changed), len(self.steps)
        if ranges and _has_retyped_key(ranges):
            return self._replace(before, changed, path)
        edits, removes = {}, False
        for key, was, now in touched_rows(before, changed):
            if now is ABSENT and was is not ABSENT:
                key = held_key(before, key)
            elif type(key) not in ATOMS:
                key = fork_key(key)
            if now is not was and (now := self.compare(was, now, (*path, key))) is not was:
                edits[key] = now
                removes = removes or now is ABSENT
        if not (ranges or removes) or source_pages(before) is not None:  # a Source has no order
            return shape.rewritten(before, edits) if edits else before
        return self._ordered(
            shape, before, edits, ranges, lambda keys: next_row_keys(before, keys), path, start
        )

    def _ordered(
        self,
        shape: Shape,
        before: Any,
        edits: dict[Any, Any],
        ranges: Sequence[KeyRange],
        next_keys_of: Callable[[list[Any]], dict[Any, Any]],
        path: Path,
        start: int,
    ) -> Any:
        """Add the `Place` and `Move` steps of a mapping whose own steps begin at `start`."""
        gone = [key for key, part in edits.items() if part is ABSENT]
        added = {key: ABSENT for key in edits if shape.part(before, key) is ABSENT}
        moves = [(fork_key(k), fork_key(end)) for each in ranges for k, end in each.moves()]
        if moves == list(added.items()):  # new keys go last anyway
            moves = []
        links = Links(next_keys_of(gone + [key for key, _ in moves if key not in added]))
        places = [Place((*path, key), links.take_out(key), ABSENT) for key in gone]
        self.steps[start:start] = [place for place in places if place.before is not ABSENT]
        for key, following in moves:
            if key in added:
                self.steps.append(Place((*path, key), ABSENT, following))
            else:
                self.steps.append(Move((*path, key), links.take_out(key), following))
            links.put_in(key, following)
        return shape.rewritten(before, edits, moves) if edits or moves else before

    def _list(self, shape: Shape, before: Any, changed: Any, path: Path) -> Any:
        if len(before) == len(changed) and all(map(is_, before, changed)):
            return before
        old, new, start = list(before), list(changed), len(self.steps)
        if shape.has_tables:  # a named tuple
            named = dict(zip(shape.fields, new, strict=True))
            new = list(_with_tables(shape, named, path).values())
        head, tail, (pairs, moved, unchanged) = self._pair(shape, old, new)
        sources, paired = {head + j: head + i for i, j in pairs}, {head + i for i, _ in pairs}
        for index in reversed(range(head, len(old) - tail)):
            if index not in paired:
                self.steps.append(Change((*path, index), old[index], ABSENT))
        items = old[:head]
        for index in range(head, len(new) - tail):
            was, now = old[sources[index]] if index in sources else ABSENT, new[index]
            twin = old[head + moved[index - head]] if index - head in moved else ABSENT
            if twin is not ABSENT and self._pairer.comparison.same(twin, now):
                self.steps.append(Change((*path, index), ABSENT, twin))
                items.append(twin)
            else:
                is_kept = was is now or index - head in unchanged
                items.append(was if is_kept else self.compare(was, now, (*path, index)))
        items += old[len(old) - tail :]
        return shape.build(before, items) if len(self.steps) > start else before

    def _pair(self, shape: Shape, old: list[Any], new: list[Any]) -> tuple[int, int, Pairing]:
        """How many items are unchanged at each end, and how those between are paired."""
        if shape.fields:  # the places of a named tuple are fields, which do not move
            return 0, 0, Pairing(by_position(old, new), {})
        head, tail = equal_ends(old, new, self._pairer.comparison.same)
        middles = old[head : len(old) - tail], new[head : len(new) - tail]
        return head, tail, self._pairer.pair(*middles)

    def _set(self, shape: Shape, before: Any, changed: Any, path: Path) -> Any:
        equal = self._pairer.comparison.same if self.exact else same
        leaving, kept, joining = {member: member for member in before}, [], []
        for member in changed:
            twin = leaving.get(member, ABSENT)
            if twin is member or (twin is not ABSENT and equal(twin, member)):
                kept.append(leaving.pop(member))
            else:
                joining.append(_sealed(member, path))
        if not (leaving or joining):
            return before
        after = shape.build(before, kept + joining)
        if len(kept) >= max(_LARGE_SET, len(leaving) + len(joining)):
            self.steps.append(SetEdit(path, tuple(leaving), tuple(joining)))
        else:
            self.steps.append(Change(path, before, after))
        return after


class _DiffByPosition(_Diff):
    def _pair(self, shape: Shape, old: list[Any], new: list[Any]) -> tuple[int, int, Pairing]:
        return 0, 0, Pairing(by_position(old, new), {})


def _sealed(changed: Any, path: Path) -> Any:
    sealed = fork(changed)
    if REFUSED:
        check_classes(changed, path)
    return sealed


def _with_tables(shape: Shape, parts: dict[str, Any], path: Path) -> dict[str, Any]:
    converted = shape.with_tables(parts, sealed=False)
    if REFUSED and converted is not parts:  # its rows are sealed from here on
        check_classes(parts, path)
    return converted


def _has_retyped_key(ranges: Sequence[KeyRange]) -> bool:
    """Whether a key was replaced by an equal one of another type, such as `1` by `True`."""
    old = {key: key for each in ranges for key in each.old}
    return not all(same(old.get(key, key), key) for each in ranges for key in each.new)
