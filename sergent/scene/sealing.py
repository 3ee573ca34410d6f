"""Takes a private copy of a value from outside, and explains any failure to copy it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeVar

from sergent.errors import InvalidScene
from sergent.scene.paths import Path, describe
from sergent.scene.shapes import ATOMS, REFUSED, children, fork, shape_of
from sergent.scene.table import Table, fetched_rows

S = TypeVar("S")


def seal(value: S) -> S:
    """A private copy of a value that came from outside."""
    try:
        return fork(value)
    except (RecursionError, TypeError) as error:
        raise uncopyable(value, error) from None


def seal_scene(scene: S) -> S:
    """As `seal`, but it also refuses the classes that a Scene may not hold, such as ORM rows."""
    sealed = seal(scene)
    if REFUSED:  # in most programs there is nothing to look for
        check_classes(scene)
    return sealed


def check_classes(value: object, at: Path = ()) -> None:
    for keys, part in _walk(value):
        _check_class(part, at, keys)


def path_to(part: object, root: object) -> Path | None:
    """The path of this very object in a fork, or `None`. Only a Table's fetched rows count."""
    near = ((key,) for key, value in _parts(root) if value is part)  # which saves most walks
    anywhere = (tuple(keys) for keys, value in _walk(root) if value is part)
    return next(chain(near, anywhere), None)


def _check_class(value: object, at: Path, keys: list[Any]) -> None:
    if reason := REFUSED.get(type(value)):
        raise InvalidScene(f"{describe((*at, *keys))} is a {type(value).__name__}: {reason}.")


def uncopyable(root: object, error: Exception) -> Exception:
    """The error to raise after a fork or a diff has failed.

    For speed those track no path, so this walks the value again to find the cause.
    """
    try:
        for keys, value in _walk(root):
            if shape_of(type(value)).kind == "leaf" and not _can_fork(value):
                _check_class(value, (), keys)
                return InvalidScene(
                    f"{describe(tuple(keys))} is a {type(value).__name__}, which cannot be copied. "
                    "Pass data only: keep locks, clients and open files outside it."
                )
    except InvalidScene as invalid:
        return invalid
    if isinstance(error, RecursionError):
        return InvalidScene(
            "The value is nested too deeply to copy. Flatten it, with IDs for links."
        )
    return error


def _can_fork(leaf: object) -> bool:
    try:
        fork(leaf)
    except (TypeError, RecursionError):
        return False
    return True


def _walk(root: object) -> Iterator[tuple[list[Any], object]]:
    """Yield each value once, with its path in a list that is reused. It raises at a cycle."""
    keys: list[Any] = []
    open_values = {id(root): _parts(root)}  # from the root down to where the walk is
    seen = {id(root): root}
    yield keys, root
    while open_values:
        for key, value in next(reversed(open_values.values())):
            if id(value) in open_values:
                raise InvalidScene(
                    f"{describe((*keys, key))} refers back to a value that holds it. "
                    "A Scene is a tree: refer to the other value by its ID."
                )
            if type(value) not in ATOMS and id(value) not in seen:
                keys.append(key)
                seen[id(value)], open_values[id(value)] = value, _parts(value)
                yield keys, value
                break
        else:
            open_values.popitem()
            del keys[-1:]


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if type(value) is Table:  # its other rows are sealed already
        return iter(fetched_rows(value).items())
    return (
        enumerate(value) if shape_of(type(value)).kind == "set" else iter(children(value).items())
    )
