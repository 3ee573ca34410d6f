"""`Changes` and `Transition`: a diff as users are given it, with its JSON forms."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, overload

from sergent.scene.diff import diff_by_position, diff_of_whole_texts
from sergent.scene.hints import bare_type, class_of
from sergent.scene.json_form import form_of_fork, is_shown, json_form, json_path
from sergent.scene.paths import ABSENT, Path, child
from sergent.scene.shapes import children, fork, shape_of
from sergent.scene.steps import (
    Change,
    DiffStep,
    Move,
    Place,
    Splice,
    as_change,
    base_paths,
    changes_data,
)
from sergent.scene.table import Table, dump_only, touched_rows
from sergent.scene.text.declared import is_text
from sergent.scene.text.passages import splice_sides

S = TypeVar("S")
JsonPatch = list[dict[str, Any]]


class Changes(Sequence[Change]):
    """The differences between two versions of a Scene, as a read-only sequence of `Change`.

    They are in an order in which they can be applied, and the values in them are copies.
    """

    __slots__ = ("_listed", "_steps", "_versions")

    def __init__(self, sealed: Sequence[DiffStep], versions: Callable[[], tuple[Any, Any]]) -> None:
        self._steps = sealed
        self._versions = versions
        self._listed: list[DiffStep] | None = None

    def _shown_steps(self) -> list[DiffStep]:
        if self._listed is None:
            self._listed = [step for step in self._steps if type(step) is not Place]
        return self._listed

    def _whole(self, step: DiffStep) -> Change:
        """A step as a `Change`. A compact step needs the Scene, which is fetched only then."""
        if isinstance(step, Change):
            return step
        versions = self._versions()
        self._versions = lambda: versions
        return as_change(step, versions[1])

    def json_patch(self) -> JsonPatch:
        """Give the changes as an RFC 6902 JSON Patch, for example to update a browser's copy.

        Returns:
            The `add`, `remove` and `replace` operations that take the JSON form of the old Scene to
            that of the new one.

        Raises:
            ValueError: These are the changes of a loaded Patch that holds only parts of a long
                `Text`.
        """
        return json_patch(*self._versions())

    def as_json(self) -> list[dict[str, Any]]:
        """Give the changes as JSON data, for showing to people.

        Changes to private attributes and excluded fields are left out.

        Returns:
            A dict for each change, with `path`, `before` and `after`. An addition has no `before`,
            and a removal has no `after`.
        """
        return self._json(lambda scene, path: False)

    def unified_diff(self) -> str:
        """Give the changes of `as_json()` as a unified diff, like that of `git diff`.

        Returns:
            The text, in which each changed value is named by its path and compared line by line.
        """
        from sergent.scene.text.unified import unified_diff

        # If the Scene is a single Table, as a Folder's is, values are named by key alone.
        fields = shape_of(class_of(self._scene_class()) or object).fields.values()
        is_one_table = [class_of(bare_type(field.annotation)) for field in fields] == [Table]
        return unified_diff(self.as_json(), skipped_keys=int(is_one_table))

    def _scene_class(self) -> Any:
        return type(self._versions()[1])

    def _json(self, as_splices: Callable[[Any, Path], bool]) -> list[dict[str, Any]]:
        """The changes as JSON. `as_splices(after, path)` says whether to abridge a long string."""
        (before, after), steps, listed = self._versions(), self._shown_steps(), []
        for step, old_path in zip(steps, base_paths(before, steps), strict=True):
            path, was, now = as_change(step, after)
            is_in_both = was is not ABSENT and now is not ABSENT
            if not (is_shown(after, path) and (is_in_both or is_shown(before, old_path))):
                continue
            if type(step) is Splice and as_splices(after, path):
                sides = splice_sides(was, now, step.before, step.after)
            else:
                pairs = ("before", was), ("after", now)
                sides = {side: json_form(value) for side, value in pairs if value is not ABSENT}
            listed.append({"path": json_path(path)} | sides)
        return listed

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        found = self._shown_steps()[index]
        return fork(
            tuple(map(self._whole, found)) if isinstance(found, list) else self._whole(found)
        )

    def __len__(self) -> int:
        return len(self._shown_steps())

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Sequence) else NotImplemented

    def __repr__(self) -> str:
        return f"Changes({list(self)!r})"


NO_CHANGES = Changes((), lambda: (None, None))


def changes_between(before: object, after: object, sealed: Sequence[DiffStep]) -> Changes:
    return Changes(sealed, lambda: (before, after))


def versions_of(changes: Changes) -> tuple[Any, Any]:
    """The sealed Scenes before and after."""
    return changes._versions()


def json_spliced_at(changes: Changes, paths: Container[Any]) -> list[dict[str, Any]]:
    """As `as_json`, with splices for the long strings at these JSON paths."""
    return changes._json(lambda scene, path: json_path(path) in paths)


def steps_of(changes: Changes) -> Sequence[DiffStep]:
    """The sealed steps behind `changes`, including those that only give a key's position."""
    return changes._steps


def brief_json(changes: Changes) -> list[dict[str, Any]]:
    """As `as_json`, with splices for every long string. It is what people and models are shown."""
    return changes._json(lambda scene, path: True)


def stored_json(changes: Changes, scene_types: Sequence[Any]) -> list[dict[str, Any]]:
    """As `as_json`, with splices for each long Text. Other strings stay whole, for programs."""
    return changes._json(partial(is_text, scene_types))


def changes_by_position(changes: Changes) -> Changes:
    """The same difference as 0.1.0 computed it, to compare with its records and eval cases."""
    before, after = changes._versions()
    steps = [step for step in diff_by_position(before, after) if changes_data(step, after)]
    return changes_between(before, after, steps)


def json_patch(before: object, after: object) -> JsonPatch:
    # Diffing the two JSON forms is right whatever aliases, serializers and computed fields do.
    old, new = fork(before), fork(after)
    _narrow(before, after, old, new)
    patch: JsonPatch = []
    for step in diff_of_whole_texts(form_of_fork(old), form_of_fork(new)):
        if isinstance(step, Move | Place):  # the members of a JSON object have no order
            continue
        path, was, now = step
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
        if now is ABSENT:
            patch.append({"op": "remove", "path": pointer})
        else:
            patch.append(
                {"op": "add" if was is ABSENT else "replace", "path": pointer, "value": now}
            )
    return patch


def _narrow(before: Any, after: Any, old: Any, new: Any) -> None:
    """Make the Tables in the forks `old` and `new` serialize only the rows that differ."""
    if type(before) is not type(after) or shape_of(type(before)).kind not in ("mapping", "record"):
        return
    if type(before) is Table:
        keys = [key for key, _, _ in touched_rows(before, after)]
        dump_only(old, keys)
        dump_only(new, keys)
    else:
        keys, old, new = list(children(before)), children(old), children(new)
    for key in keys:
        if key in old and key in new:
            _narrow(child(before, key), child(after, key), old[key], new[key])


class Transition(Generic[S]):
    """What a check is given: the Scene before and after a proposed change.

    Attributes:
        changes: The differences. On a large Scene, use them to look only at what changed.
    """

    __slots__ = ("_forks", "_versions", "changes")

    def __init__(self, before: S, after: S, changes: Sequence[DiffStep]) -> None:
        self._versions = before, after
        self._forks: dict[int, S] = {}
        self.changes = changes_between(before, after, changes)

    @property
    def before(self) -> S:
        """A private copy of the Scene without the change."""
        return self._fork(0)

    @property
    def after(self) -> S:
        """A private copy of the Scene with the change."""
        return self._fork(1)

    def _fork(self, side: int) -> S:
        if side not in self._forks:
            self._forks[side] = fork(self._versions[side])
        return self._forks[side]
