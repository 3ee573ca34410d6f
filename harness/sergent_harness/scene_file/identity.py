"""Follows a Scene's objects through a change by identity, since different rows may be equal."""

import copy
import dataclasses
import sys
from collections import Counter, namedtuple
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import attrs
from pydantic import BaseModel
from pyrsistent import PClass, PMap, PRecord

from sergent.scene.paths import Path
from sergent.scene.shapes import children, shape_of
from sergent.scene.table import Table

_COPIERS: list[Any] = [
    *(BaseModel.model_copy, dataclasses.replace, attrs.evolve, copy.copy, copy.deepcopy),
    *(vars(namedtuple("Row", ""))["_replace"], PClass.set, PRecord.set, PMap.set, PMap.update),
]
_COPYING_CODE = {function.__code__ for function in _COPIERS}


class IdentityTracker:
    def __init__(self, scene: object) -> None:
        self._starts: dict[int, Path | None] = {}
        self._originals: dict[int, int] = {}
        self._alive: list[object] = []  # or a new object could get an old one's id
        for path, value in _containers(scene, ()):
            self._alive.append(value)
            self._starts[id(value)] = None if id(value) in self._starts else path

    def watch_copies(self) -> Callable[[], None]:
        """Note what this thread makes with `model_copy` and its kin, until the result is called.

        That is how a frozen row is edited. A profiler's hook sees it without patching anything.
        """
        previous = sys.getprofile()
        if previous is not None and not callable(previous):  # cProfile's could not be put back
            return lambda: None
        sys.setprofile(self._on_event)
        return lambda: sys.setprofile(previous) if sys.getprofile() == self._on_event else None

    def _on_event(self, frame: FrameType, event: str, made: object) -> None:
        code = frame.f_code
        if event != "return" or code not in _COPYING_CODE:
            return
        first: Any = frame.f_locals.get(code.co_varnames[0])
        source = first if code.co_argcount else next(iter(first), None)  # `evolve` takes *args
        original = self._originals.get(id(source), id(source))
        if original in self._starts and type(made) is type(source) and made is not source:
            self._alive.append(made)
            self._originals[id(made)] = original

    def origins(self, scene: object) -> dict[Path, Path]:
        """Map the new path of each tracked object that is still in `scene` to its old path.

        A copy stands for its original if the original has gone and has no other copy.
        """
        found = [(path, id(value)) for path, value in _containers(scene, ())]
        survivors = Counter(self._originals.get(key, key) for _, key in found)
        origins = {}
        for path, key in found:
            original = self._originals.get(key, key)
            start = self._starts.get(original)
            if start is not None and (original == key or survivors[original] == 1):
                origins[path] = start
        return origins


def _containers(value: Any, path: Path) -> Iterator[tuple[Path, object]]:
    if shape_of(type(value)).kind != "leaf":
        yield path, value
        # A Table's row gets its identity when it is first fetched.
        for key, part in (value if type(value) is Table else children(value)).items():
            yield from _containers(part, (*path, key))
