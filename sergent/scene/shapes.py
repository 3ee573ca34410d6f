"""How each class in a Scene is copied, taken apart and put together again.

A *sealed* value is one that only the engine holds and that nobody mutates. `fork` of anything
gives a value fit to be sealed, and `fork` of a sealed value gives one fit to hand out.
"""

from __future__ import annotations

import copy
import dataclasses
import datetime
import enum
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from operator import is_
from pathlib import PurePath
from typing import Any, Final, Literal, TypeVar
from uuid import UUID

import attrs
from pydantic import BaseModel
from pyrsistent import PClass, PDeque, PMap, PRecord, PSet, PVector, pdeque, pvector

T = TypeVar("T")
Kind = Literal["leaf", "set", "sequence", "mapping", "record"]


class Absent(enum.Enum):
    ABSENT = enum.auto()

    def __repr__(self) -> str:
        return "ABSENT"

    __str__ = __repr__


ABSENT: Final = Absent.ABSENT
"""The missing side of a Change: `before` for an addition, `after` for a removal."""

# Classes whose instances cannot change. `shape_of` adds enums and paths as it meets them.
ATOMS: set[type] = {
    *(types.NoneType, bool, int, float, complex, str, bytes, range, Decimal, Fraction, UUID),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
}
SHAPES: dict[type, Shape] = {}

_new = object.__new__
_set = object.__setattr__
_all_atoms = ATOMS.issuperset
_set_fields, _set_assigned, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def fork(value: T) -> T:
    """A copy of the mutable parts of `value` that shares the deeply immutable ones."""
    cls = type(value)
    if cls in ATOMS:
        return value
    forked: T = (SHAPES.get(cls) or shape_of(cls)).fork(value)
    return forked


def _fork_values(parts: dict[Any, Any]) -> dict[Any, Any]:
    for key, part in parts.items():
        cls = type(part)
        if cls in ATOMS:
            continue
        if cls is list and _all_atoms(map(type, part)):
            parts[key] = part.copy()
        else:
            parts[key] = (SHAPES.get(cls) or shape_of(cls)).fork(part)
    return parts


class Shape:
    """An unknown leaf: deep-copied, and compared as a whole."""

    kind: Kind = "leaf"

    def fork(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def parts(self, value: Any) -> Any:
        """The children, as a mapping or a sequence. They are not copies."""
        return value

    def build(self, like: Any, parts: Any) -> Any:
        """A new value of the class of `like`, which takes over `parts`: a dict or a list."""
        raise NotImplementedError

    def rewritten(self, sealed: Any, edits: dict[Any, Any]) -> Any:
        """A mapping or record with some parts replaced or added, and the `ABSENT` ones removed."""
        parts = {**self.parts(sealed), **edits}
        for key, part in edits.items():
            if part is ABSENT:
                del parts[key]
        return self.build(sealed, parts)


class _Atom(Shape):
    def fork(self, value: Any) -> Any:
        return value


class _Items(Shape):
    """Lists, sets and their kin."""

    def __init__(self, kind: Kind, *, frozen: bool) -> None:
        self.kind = kind
        self._frozen = frozen

    def fork(self, value: Any) -> Any:
        items = [item if type(item) in ATOMS else fork(item) for item in value]
        if type(value) is list:
            return items
        return value if self._frozen and all(map(is_, items, value)) else self.build(value, items)

    def build(self, like: Any, parts: Any) -> Any:
        cls = type(like)
        if isinstance(like, deque):
            return deque(parts, like.maxlen)
        if isinstance(like, PDeque):
            return pdeque(parts, like.maxlen)
        if isinstance(like, PSet):
            return like.difference(like).update(parts)
        if isinstance(like, PVector):
            return pvector(parts) if cls is type(pvector()) else cls(parts)
        return getattr(like, "_make", cls)(parts)


class _Dict(Shape):
    kind = "mapping"

    def fork(self, value: Any) -> Any:
        return self.build(value, _fork_values(dict(value)))

    def build(self, like: Any, parts: Any) -> Any:
        if type(like) is dict:
            return parts
        if isinstance(like, defaultdict):
            return defaultdict(like.default_factory, parts)
        return type(like)(parts)


class _PersistentMap(Shape):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def fork(self, value: Any) -> Any:
        return self.build(value, _fork_values(self.parts(value)))

    def parts(self, value: Any) -> Any:
        return dict(value.iteritems())

    def build(self, like: Any, parts: Any) -> Any:
        held = self.parts(like)
        evolver = PMap.evolver(like)
        for key in held.keys() - parts.keys():
            evolver.remove(key)
        for key, part in parts.items():
            if key not in held or held[key] is not part:
                evolver[key] = part
        if not evolver.is_dirty():
            return like
        built: Any = evolver.persistent()
        if isinstance(like, PRecord):  # made directly, so that no field's factory runs again
            record: Any = type(like)
            return record(_precord_size=built._size, _precord_buckets=built._buckets)
        return built if type(like) is PMap else type(like)(built)


def _cached_names(cls: type) -> frozenset[str]:
    """A cached property is derived, so it is dropped from copies rather than left to go stale."""
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


class _Model(Shape):
    """A pydantic model whose whole state is its fields. Most rows are, so this path is short."""

    kind = "record"
    parts: Any = staticmethod(vars)

    def __init__(self, cls: type[BaseModel]) -> None:
        self._cls = cls
        self._frozen = bool(cls.model_config.get("frozen"))

    def fork(self, value: Any) -> Any:
        held = value.__dict__
        if self._frozen and _all_atoms(map(type, held.values())):
            return value
        fields = _fork_values(held.copy())
        if self._frozen and all(map(is_, fields.values(), held.values())):
            return value
        return _model(self._cls, fields, value.__pydantic_fields_set__.copy(), None, None)

    def rewritten(self, sealed: Any, edits: dict[Any, Any]) -> Any:
        fields = sealed.__dict__ | edits
        for name, part in edits.items():
            if part is ABSENT:
                del fields[name]
        return _model(self._cls, fields, sealed.__pydantic_fields_set__.union(edits), None, None)

    def build(self, like: Any, parts: Any) -> Any:
        return _model(self._cls, parts, like.__pydantic_fields_set__.copy(), None, None)


class _RichModel(Shape):
    """A pydantic model with private attributes, extra fields or cached properties."""

    kind = "record"

    def __init__(self, cls: type[BaseModel]) -> None:
        self._cls = cls
        self._cached = _cached_names(cls)

    def fork(self, value: Any) -> Any:
        return self.build(value, _fork_values(self.parts(value)))

    def parts(self, value: Any) -> Any:
        fields = {name: part for name, part in value.__dict__.items() if name not in self._cached}
        return fields | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})

    def build(self, like: Any, parts: Any) -> Any:
        private = extra = None
        if like.__pydantic_private__ is not None:
            names = self._cls.__private_attributes__
            private = {name: parts.pop(name) for name in names if name in parts}
        if like.__pydantic_extra__ is not None:
            declared = self._cls.__pydantic_fields__
            extra = {name: parts.pop(name) for name in list(parts) if name not in declared}
        return _model(self._cls, parts, set(like.__pydantic_fields_set__), extra, private)

    def rewritten(self, sealed: Any, edits: dict[Any, Any]) -> Any:
        model = super().rewritten(sealed, edits)
        model.__pydantic_fields_set__.update(edits.keys() - self._cls.__private_attributes__.keys())
        return model


def _model(cls: type, fields: object, assigned: object, extra: object, private: object) -> Any:
    """An instance made without running any validator."""
    model: Any = _new(cls)
    _set_fields(model, fields)
    _set_assigned(model, assigned)
    _set_extra(model, extra)
    _set_private(model, private)
    return model


class _Attributes(Shape):
    """Dataclasses, attrs classes and `PClass`: state in slots, in `__dict__` or in both."""

    kind = "record"
    _HASH = "_attrs_cached_hash"

    def __init__(self, cls: type, fields: list[str], *, frozen: bool) -> None:
        cached = _cached_names(cls)
        self._cls = cls
        self._fields = fields
        self._ignored = cached | {self._HASH, "__orig_class__", *fields}
        self._frozen = frozen and not cached

    def fork(self, value: Any) -> Any:
        held = self.parts(value)
        parts = _fork_values(held.copy())
        if self._frozen and all(map(is_, parts.values(), held.values())):
            return value
        return self.build(value, parts)

    def parts(self, value: Any) -> Any:
        parts = {name: getattr(value, name) for name in self._fields if hasattr(value, name)}
        for name, part in getattr(value, "__dict__", {}).items():
            if name not in self._ignored:
                parts[name] = part
        return parts

    def build(self, like: Any, parts: Any) -> Any:
        record: Any = _new(self._cls)
        for name, part in parts.items():
            _set(record, name, part)
        if hasattr(like, self._HASH):
            _set(record, self._HASH, None)
        if isinstance(like, PClass):
            _set(record, "_pclass_frozen", True)
        return record


def shape_of(cls: type) -> Shape:
    shape = SHAPES.get(cls)
    if shape is None:
        shape = SHAPES[cls] = _prepare(cls)
    return shape


def _prepare(cls: Any) -> Shape:
    if cls in ATOMS or issubclass(cls, enum.Enum | PurePath):
        ATOMS.add(cls)
        return _Atom()
    if issubclass(cls, BaseModel):
        rich = cls.__private_attributes__ or cls.model_config.get("extra") == "allow"
        return _RichModel(cls) if rich or _cached_names(cls) else _Model(cls)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        record: Any = cls
        return _Attributes(record, names, frozen=record.__dataclass_params__.frozen)
    if attrs.has(cls):
        frozen = cls.__setattr__ is _FrozenAttrs.__setattr__
        return _Attributes(cls, list(attrs.fields_dict(cls)), frozen=frozen)
    if issubclass(cls, PClass):
        return _Attributes(cls, list(vars(cls)["_pclass_fields"]), frozen=True)
    if issubclass(cls, PMap):
        return _PersistentMap("record" if issubclass(cls, PRecord) else "mapping")
    if cls in (dict, OrderedDict, defaultdict, Counter, types.MappingProxyType):
        return _Dict()
    if cls in (list, deque):
        return _Items("sequence", frozen=False)
    if (
        cls is tuple
        or issubclass(cls, PVector | PDeque)
        or (issubclass(cls, tuple) and hasattr(cls, "_make"))
    ):
        return _Items("sequence", frozen=True)
    if cls in (set, frozenset) or issubclass(cls, PSet):
        return _Items("set", frozen=cls is not set)
    return Shape()


@attrs.frozen
class _FrozenAttrs:
    """Every frozen attrs class has this one's `__setattr__`."""


def children(value: object) -> Mapping[Any, Any]:
    """The parts of a container by key or index. Leaves and sets have none."""
    shape = shape_of(type(value))
    if shape.kind == "sequence":
        return dict(enumerate(shape.parts(value)))
    parts: Mapping[Any, Any] = shape.parts(value) if shape.kind in ("mapping", "record") else {}
    return parts
