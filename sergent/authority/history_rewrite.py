"""Works out how to rewrite a Scene's history as if one row had never been in it.

The row may once have been at another path, so `forget` first traces its moves. It then takes the
row out of every diff that changed it, and out of every diff that used its key to mark the position
of another. Nothing here writes: each ledger applies the outcome itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

from sergent.authority.rows import in_list
from sergent.errors import Reject
from sergent.scene.diff import exact_diff
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import children, shape_of
from sergent.scene.steps import Change, DiffStep, Move, Place, apply_changes

Steps = tuple[DiffStep, ...]
_TELLING_CHARS = 32
"""A string at least this long that is removed and inserted in one commit counts as moved."""


class HistoryReader(Protocol):
    """What `forget` needs to read of a ledger."""

    def commits_naming(self, path: Path) -> Iterable[tuple[int, Steps]]:
        """Revisions with their steps, in order.

        They include every commit whose steps mention the last key of `path`, and may include
        others.
        """

    def before(self, revision: int) -> Any:
        """The Scene that a commit was made on, or `ABSENT` if that is no longer kept."""


class Location(NamedTuple):
    """A period in which the row was at `path`, between two revisions."""

    path: Path
    since: int = 0
    until: float = math.inf


class Forgotten(NamedTuple):
    """How the history has to be rewritten."""

    locations: list[Location]
    steps: dict[int, Steps]
    """The new steps of each commit that has to be rewritten."""
    touched: set[int]
    """The commits that changed the row. The other rewritten ones only named it as a neighbour."""

    def scene(self, value: Any, revision: int) -> Any:
        """`value`, the Scene at `revision`, without the row."""
        for location in self.locations:
            if location.since <= revision < location.until:
                value = without_row(value, location.path)
        return value


def forget(history: HistoryReader, path: Path) -> Forgotten:
    """Work out the history without the row at `path`. `past` itself is not changed."""
    labels = cache(
        lambda where: [c for c in history.commits_naming(where) if _bears_on(c[1], where)]
    )
    forgotten = Forgotten(_locations(history, labels, path), {}, set())
    commits = dict(commit for location in forgotten.locations for commit in labels(location.path))
    for revision in sorted(commits):
        steps = kept = commits[revision]
        paths = [
            location.path
            for location in forgotten.locations
            if location.since <= revision <= location.until
        ]
        for each in paths:
            kept = _steps_without(kept, each)
        if any(_changes(step, each) for step in steps for each in paths):
            forgotten.touched.add(revision)
        for holder in {each[:-1] for each in paths if any(_is_beside(s, each) for s in kept)}:
            kept = _reordered(kept, steps, holder, paths, history.before(revision))
        if _bears_on(steps, *paths):
            forgotten.steps[revision] = kept
    return forgotten


def row_in(value: Any, path: Path) -> Any:
    """The row at `path`, or `ABSENT`. Raises `Reject` unless the path is a mapping's entry."""
    for depth, key in enumerate(path):
        if value is ABSENT or value is None:
            return ABSENT
        kind = shape_of(type(value)).kind
        if kind == "sequence":
            raise Reject(
                f"{describe(path[:depth])} is a list, and an index does not say which item was "
                "which in the past. Remove the item with an edit, and then prune the history."
            )
        if kind != "mapping" and depth == len(path) - 1:
            raise Reject(
                f"{describe(path)} is no row: only an entry of a Table or another mapping can be "
                'erased, as in ("cards", "c1").'
            )
        value = child(value, key)
    return value


def without_row(value: Any, path: Path) -> Any:
    """`value` with the row removed, or `value` itself if it has no such row."""
    row = row_in(value, path)
    return value if row is ABSENT else apply_changes(value, [Change(path, row, ABSENT)])


def reinsertion(scene: Any, path: Path) -> Steps:
    """The diff of a `past_only` erase. It adds the row, which the rewritten history lacks."""
    return exact_diff(without_row(scene, path), scene)[1]


def no_such_row(path: Path) -> Reject:
    return Reject(
        f"There is no row {path!r} in the Scene or its history, so nothing was erased. Check the "
        "path and the type of its key. It may have been erased or pruned already.",
        kind="not_found",
    )


def prune_first(path: Path, cause: str, revision: int) -> Reject:
    return Reject(
        f"{describe(path)} cannot be erased from before revision {revision}, since {cause}. "
        f"Nothing was erased. Call store.prune(name, before={revision}), and erase it then."
    )


def _rest_of(path: Path, step: DiffStep) -> Path | None:
    """The rest of `path` below a step that replaces the row or a container of it, or `None`."""
    is_above = type(step) is Change and path[: len(step.path)] == step.path
    return path[len(step.path) :] if is_above else None


def _changes(step: DiffStep, path: Path) -> bool:
    if step.path[: len(path)] == path:
        return True
    rest = _rest_of(path, step)
    return rest is not None and any(row_in(side, rest) is not ABSENT for side in step[1:])


def _is_beside(step: DiffStep, path: Path) -> bool:
    """Whether the step uses the row's key to mark the position of another key."""
    return isinstance(step, Move | Place) and step.path[:-1] == path[:-1] and path[-1] in step[1:]


def _bears_on(steps: Steps, *paths: Path) -> bool:
    return any(_changes(step, path) or _is_beside(step, path) for step in steps for path in paths)


def _steps_without(steps: Steps, path: Path) -> Steps:
    kept: list[DiffStep] = []
    for step in steps:
        if rest := _rest_of(path, step):
            kept.append(Change(step.path, *(without_row(side, rest) for side in step[1:])))
        elif step.path[: len(path)] != path:
            kept.append(step)
    return tuple(kept)


def _reordered(kept: Steps, steps: Steps, holder: Path, gone: Sequence[Path], before: Any) -> Steps:
    """`kept`, with the ordering steps of the mapping at `holder` worked out again.

    The old ones used the erased row's key as a position.
    """
    kept = tuple(s for s in kept if not (isinstance(s, Move | Place) and s.path[:-1] == holder))
    if before is ABSENT:
        return kept
    was = value_at(before, holder)
    now = apply_changes(was, [s for s in steps if s.path[: len(holder)] == holder], len(holder))
    keys = ({key: None for key in each if (*holder, key) not in gone} for each in (was, now))
    order = [s._replace(path=(*holder, *s.path)) for s in exact_diff(*keys)[1]]
    removals = [s for s in order if type(s) is Place and s.before is not ABSENT]
    moves = [s for s in order if type(s) is Move or (type(s) is Place and s.before is ABSENT)]
    return (*removals, *kept, *moves)


def _locations(
    history: HistoryReader, labels: Callable[[Path], list[tuple[int, Steps]]], path: Path
) -> list[Location]:
    """Where the row has been: its own path at all times, and each path it was moved from."""
    locations = [Location(path)]
    for location in locations:  # which grows as it is walked
        for revision, steps in labels(location.path):
            if not location.since <= revision < location.until:
                continue
            for source in _moved_from(history, revision, steps, location.path):
                arrivals = (r for r, s in labels(source) if r < revision and _arrival(s, source))
                earlier = Location(source, max(arrivals, default=0), revision)
                if source != path and earlier not in locations:
                    locations.append(earlier)
    return locations


def _arrival(steps: Steps, path: Path) -> DiffStep | None:
    """The step that puts a row where there was none."""
    for step in steps:
        rest = _rest_of(path, step)
        if rest is not None and row_in(step.before, rest) is ABSENT is not row_in(step.after, rest):
            return step
    return None


def _moved_from(history: HistoryReader, revision: int, steps: Steps, path: Path) -> Iterator[Path]:
    """The paths from which this commit moved the row to `path`.

    A move is a removal and an insertion in one commit, with the same value or the same key.
    """
    if (arrival := _arrival(steps, path)) is None:
        return
    rest, value = path[len(arrival.path) :], arrival.after
    if not (children(value) or (isinstance(value, str) and len(value) >= _TELLING_CHARS)):
        return  # equal numbers, words and empty lists are too common to mean anything
    for step in steps:
        if not (type(step) is Change and step.after is ABSENT and type(step.before) is type(value)):
            continue
        is_equal = same(step.before, value)
        if not (is_equal or step.path[-1:] == arrival.path[-1:]):
            continue
        if int not in map(type, step.path) or not in_list(step, history.before(revision)):
            yield (*step.path, *rest)
        elif is_equal:
            raise prune_first(path, "it was moved out of a list then", revision)
