"""Chooses the `Shape` for a class, the first time that `shape_of` meets it."""

from __future__ import annotations

import dataclasses
import enum
import types
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import PurePath
from typing import Any

import attrs
from pydantic import BaseModel
from pyrsistent import PClass, PDeque, PMap, PRecord, PSet, PVector

from sergent.scene import containers, records
from sergent.scene.shapes import ATOMS, REFUSED, Shape

_ORM_BASES = {("django.db.models.base", "Model"), ("peewee", "Model")}
_BUILT_IN = (list, dict, set, frozenset, tuple, deque, str, bytes, int, float, BaseException)


class _Atom(Shape):
    def fork(self, value: Any) -> Any:
        return value


def describe_class(cls: Any) -> Shape:
    if cls in ATOMS or issubclass(cls, enum.Enum | PurePath):
        ATOMS.add(cls)
        return _Atom(cls)
    if reason := _refusal(cls):
        REFUSED[cls] = reason
        return Shape(cls)
    if issubclass(cls, BaseModel):
        return records.model_shape(cls)
    if _has_attributes(cls):
        return records.Attributes(cls)
    if issubclass(cls, PRecord):
        return records.PersistentRecord(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make"):
        return records.NamedTuple(cls)
    if issubclass(cls, PMap):
        return containers.PersistentMap(cls)
    if cls in (dict, OrderedDict, defaultdict, Counter, types.MappingProxyType):
        return containers.Dict(cls)
    if cls in (list, deque, tuple) or issubclass(cls, PVector | PDeque):
        return containers.Items(cls, "sequence", frozen=cls not in (list, deque))
    if cls in (set, frozenset) or issubclass(cls, PSet):
        return containers.Items(cls, "set", frozen=cls is not set)
    return Shape(cls)


def _has_attributes(cls: Any) -> bool:
    return dataclasses.is_dataclass(cls) or attrs.has(cls) or issubclass(cls, PClass)


def _refusal(cls: Any) -> str | None:
    """Why no Scene may hold this class, or `None` if one may."""
    bases = {(base.__module__, base.__name__) for base in cls.__mro__}
    if hasattr(cls, "_sa_class_manager") or bases & _ORM_BASES:
        return (
            "an ORM instance, whose state belongs to its database session. "
            "Copy its columns into a plain model or dataclass"
        )
    if _has_attributes(cls) and issubclass(cls, _BUILT_IN):
        base = next(each.__name__ for each in _BUILT_IN if issubclass(cls, each))
        return f"both a record and a {base}. Keep the {base} in a field, and drop that base class"
    return None
