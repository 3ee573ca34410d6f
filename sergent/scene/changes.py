"""A diff as it is handed out: copies of its values, and its RFC 6902 form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, overload

from sergent.scene.diff import Change, settle
from sergent.scene.json_form import form_of_fork, is_shown, json_form, json_path
from sergent.scene.paths import ABSENT, child
from sergent.scene.shapes import children, fork, shape_of
from sergent.scene.table import Table, dump_only, touched_rows

S = TypeVar("S")
JsonPatch = list[dict[str, Any]]


class Changes(Sequence[Change]):
    """The differences between two versions, in an order in which they can be applied."""

    __slots__ = ("_sealed", "_versions")

    def __init__(self, sealed: Sequence[Change], versions: Callable[[], tuple[Any, Any]]) -> None:
        self._sealed = sealed
        self._versions = versions

    def json_patch(self) -> JsonPatch:
        """The same difference as an RFC 6902 patch over the Scene's JSON form."""
        return json_patch(*self._versions())

    def as_json(self) -> list[dict[str, Any]]:
        """Each change as `{path, before, after}`, less its absent side, for showing to people.

        Changes to private attributes and excluded fields are left out.
        """
        before, after = self._versions()
        return [
            {"path": json_path(path)}
            | {
                side: json_form(v)
                for side, v in (("before", was), ("after", now))
                if v is not ABSENT
            }
            for path, was, now in self._sealed
            if is_shown(before, path) and is_shown(after, path)
        ]

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Change]: ...
    def __getitem__(self, index: int | slice) -> Change | Sequence[Change]:
        return fork(self._sealed[index])

    def __len__(self) -> int:
        return len(self._sealed)

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Sequence) else NotImplemented

    def __repr__(self) -> str:
        return f"Changes({list(self)!r})"


NO_CHANGES = Changes((), lambda: (None, None))


def changes_between(before: object, after: object, sealed: Sequence[Change]) -> Changes:
    return Changes(sealed, lambda: (before, after))


def json_patch(before: object, after: object) -> JsonPatch:
    # Diffing the two JSON forms is right whatever aliases, serializers and computed fields do.
    old, new = fork(before), fork(after)
    _narrow(before, after, old, new)
    patch: JsonPatch = []
    for path, was, now in settle(form_of_fork(old), form_of_fork(new))[1]:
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
    """What a check judges. `before` and `after` are its own forks, made when first read."""

    __slots__ = ("_forks", "_versions", "changes")

    def __init__(self, before: S, after: S, changes: Sequence[Change]) -> None:
        self._versions = before, after
        self._forks: dict[int, S] = {}
        self.changes = changes_between(before, after, changes)

    @property
    def before(self) -> S:
        return self._fork(0)

    @property
    def after(self) -> S:
        return self._fork(1)

    def _fork(self, side: int) -> S:
        if side not in self._forks:
            self._forks[side] = fork(self._versions[side])
        return self._forks[side]
