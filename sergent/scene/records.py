"""The shapes of classes with fields: pydantic models, dataclasses, attrs classes and the like.

Instances are built by setting their state directly. No `__init__`, validator or `__setattr__` runs,
because it would be slow and could change the value.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Collection, Mapping
from operator import is_
from typing import Any, get_origin

import attrs
from pydantic import BaseModel
from pyrsistent import PClass, pmap

from sergent.scene.containers import Items, PersistentMap
from sergent.scene.fields import Field, declared_fields
from sergent.scene.hints import hints_of
from sergent.scene.shapes import ABSENT, Moves, Shape, fork, fork_values
from sergent.scene.table import Table
from sergent.scene.table_fields import Converter, as_table, table_converter

_new = object.__new__
_set = object.__setattr__
_set_fields, _set_assigned, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def _members_of(cls: type, kind: type) -> list[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [name for name, member in members if isinstance(member, kind)]


def _cached_names(cls: type) -> frozenset[str]:
    """A cached property is derived, so it is dropped from copies rather than left to go stale."""
    return frozenset(_members_of(cls, functools.cached_property))


class _WithFields(Shape):
    """Fields are read on first use, since an annotation may name a class that is defined later."""

    has_tables = True  # until the fields have been read
    _fields: dict[str, Field] | None = None
    _converters: list[tuple[str, Converter]] | None = None

    @property
    def fields(self) -> Mapping[str, Field]:
        if self._fields is None:
            self._fields = declared_fields(self.cls)
        return self._fields

    @property
    def computed_fields(self) -> Mapping[str, str | None]:
        decorators = getattr(self.cls, "__pydantic_decorators__", None)
        computed = decorators.computed_fields if decorators else {}
        return {name: decorator.info.alias for name, decorator in computed.items()}

    def fields_for(self, annotation: Any) -> Mapping[str, Field]:
        return declared_fields(annotation) if get_origin(annotation) else self.fields

    def with_tables(self, parts: dict[str, Any], *, sealed: bool = True) -> dict[str, Any]:
        if self._converters is None:
            found = [(name, table_converter(each.annotation)) for name, each in self.fields.items()]
            self._converters = [(name, convert) for name, convert in found if convert]
            self.has_tables = bool(self._converters)
        for name, convert in self._converters:
            part = parts.get(name)
            if type(part) is Table and convert is as_table:  # by far the most usual
                continue
            if (converted := convert(part)) is not part:
                parts = parts | {name: converted if sealed else convert(fork(part))}
        return parts

    def shows(self, value: Any, name: str) -> bool:
        field = self.fields.get(name)
        return field is not None and not (field.excluded or name.startswith("_"))


class _Model(_WithFields):
    """A pydantic model whose whole state is its fields. Most rows are, so this path is short.

    Even a frozen one is copied, since pydantic lets an attribute such as `_note` be set on it.
    """

    kind = "record"
    parts: Any = staticmethod(vars)

    def part(self, value: Any, key: Any) -> Any:
        return value.__dict__.get(key, ABSENT)

    def fork(self, value: Any) -> Any:
        fields = fork_values(value.__dict__.copy())
        model = _new(self.cls)
        _set_fields(model, self.with_tables(fields) if self.has_tables else fields)
        _set_assigned(model, value.__pydantic_fields_set__.copy())
        _set_extra(model, None)
        _set_private(model, None)
        return model

    def rewritten(self, sealed: Any, edits: dict[Any, Any], moves: Moves = ()) -> Any:
        fields = sealed.__dict__ | edits
        for name, part in edits.items():
            if part is ABSENT:
                del fields[name]
        model = _new(self.cls)  # `_model`, inlined for speed
        _set_fields(model, fields)
        assigned = sealed.__pydantic_fields_set__  # a sealed one never changes, so it can be shared
        _set_assigned(model, assigned if assigned.issuperset(edits) else assigned.union(edits))
        _set_extra(model, None)
        _set_private(model, None)
        return model

    def build(self, like: Any, parts: Any) -> Any:
        return _model(self.cls, parts, like.__pydantic_fields_set__.copy(), None, None)

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        parts = self.with_tables(parts) if self.has_tables else parts
        parts = parts | extra if extra else parts
        assigned = set(parts)
        assigned.difference_update(unset)
        return _model(self.cls, parts, assigned, None, None)

    def shows(self, value: Any, name: str) -> bool:
        if name in self.fields:
            return super().shows(value, name)
        return name in (value.__pydantic_extra__ or ()) or not name.startswith("_")


class _RichModel(_Model):
    """A pydantic model with private attributes, extra fields, slots or cached properties."""

    def __init__(self, cls: type[BaseModel]) -> None:
        super().__init__(cls)
        self.takes_extra = cls.model_config.get("extra") == "allow"
        self._cached = _cached_names(cls)
        self._slots = _own_slots(cls)
        extras = hints_of(cls).get("__pydantic_extra__") if self.takes_extra else None
        self._convert_extras = table_converter(extras)

    def part(self, value: Any, key: Any) -> Any:
        if key in self._slots:
            return getattr(value, key, ABSENT)
        for held in (value.__pydantic_private__, value.__pydantic_extra__):
            if held and key in held:
                return held[key]
        return ABSENT if key in self._cached else value.__dict__.get(key, ABSENT)

    def with_tables(self, parts: dict[str, Any], *, sealed: bool = True) -> dict[str, Any]:
        parts = super().with_tables(parts, sealed=sealed)
        if self._convert_extras is None:
            return parts
        self.has_tables = True
        extra = {name: part for name, part in parts.items() if name not in self.fields}
        if (converted := self._convert_extras(extra)) is extra:
            return parts
        return {**parts, **(converted if sealed else self._convert_extras(fork(extra)))}

    def fork(self, value: Any) -> Any:
        return self.build(value, self.with_tables(fork_values(self.parts(value))))

    def parts(self, value: Any) -> Any:
        fields = {name: part for name, part in value.__dict__.items() if name not in self._cached}
        for name in self._slots:
            if hasattr(value, name):
                fields[name] = getattr(value, name)
        return fields | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        slots = self._take_slots(extra)
        parts = self.with_tables(parts) if self.has_tables else parts
        private = self._take_private(parts) if self.cls.__private_attributes__ else None
        assigned = {*parts, *extra}.difference(unset)
        if self.takes_extra:
            model = _model(self.cls, parts, assigned, self.with_tables(extra), private)
        else:
            model = _model(self.cls, parts | extra, assigned, None, private)
        return _with_slots(model, slots)

    def _take_private(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {name: parts.pop(name) for name in self.cls.__private_attributes__ if name in parts}

    def _take_slots(self, parts: dict[str, Any]) -> dict[str, Any]:
        return {name: parts.pop(name) for name in self._slots if name in parts}

    def build(self, like: Any, parts: Any) -> Any:
        slots = self._take_slots(parts)
        private = None if like.__pydantic_private__ is None else self._take_private(parts)
        extra = None
        if like.__pydantic_extra__ is not None:
            extra = {name: parts.pop(name) for name in list(parts) if name not in self.fields}
        model = _model(self.cls, parts, set(like.__pydantic_fields_set__), extra, private)
        return _with_slots(model, slots)

    def rewritten(self, sealed: Any, edits: dict[Any, Any], moves: Moves = ()) -> Any:
        model = Shape.rewritten(self, sealed, edits)
        model.__pydantic_fields_set__.update(edits.keys() - self.cls.__private_attributes__.keys())
        return model


def model_shape(cls: type[BaseModel]) -> Shape:
    rich = cls.__private_attributes__ or cls.model_config.get("extra") == "allow"
    return _RichModel(cls) if rich or _cached_names(cls) or _own_slots(cls) else _Model(cls)


def _own_slots(cls: type[BaseModel]) -> list[str]:
    slots = _members_of(cls, types.MemberDescriptorType)
    return [name for name in slots if name not in BaseModel.__slots__]


def _with_slots(model: Any, slots: dict[str, Any]) -> Any:
    for name, part in slots.items():
        _set(model, name, part)
    return model


def _model(cls: type, fields: object, assigned: object, extra: object, private: object) -> Any:
    """An instance made without running any validator."""
    model: Any = _new(cls)
    _set_fields(model, fields)
    _set_assigned(model, assigned)
    _set_extra(model, extra)
    _set_private(model, private)
    return model


@attrs.frozen
class _FrozenAttrs:
    """Used to recognize frozen attrs classes, which all share this one's `__setattr__`."""


class Attributes(_WithFields):
    """Dataclasses, attrs classes and `PClass`: state in slots, in `__dict__` or in both."""

    kind = "record"
    _HASH, _FROZEN = "_attrs_cached_hash", "_pclass_frozen"

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        has_dict = cls.__dictoffset__ != 0
        cached = _cached_names(cls)
        # attrs keeps a slotted class's cached properties in slots, which its `__getattr__` fills.
        filler = getattr(getattr(cls, "__getattr__", None), "__globals__", {})
        cached = cached.union(filler.get("cached_properties", ()))
        self._ignored = cached | {self._HASH, self._FROZEN, "__orig_class__"}
        self._slots = sorted(set(_members_of(cls, types.MemberDescriptorType)) - self._ignored)
        self._names: list[str] | None = None
        code = getattr(cls.__hash__, "__code__", None)
        self._marks: dict[str, Any] = {self._FROZEN: True} if issubclass(cls, PClass) else {}
        if self._HASH in getattr(code, "co_names", ()):
            self._marks[self._HASH] = None
        frozen = (
            issubclass(cls, PClass)
            or cls.__setattr__ is _FrozenAttrs.__setattr__
            or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        )
        # A frozen instance with a `__dict__` can be changed through `vars()`, so it is copied. One
        # that is compared by identity is shared anyway, since a copy would not equal it.
        self._shared = frozen and not cached and (not has_dict or cls.__eq__ is object.__eq__)

    def fork(self, value: Any) -> Any:
        held = self.parts(value)
        parts = fork_values(held.copy())
        if self.has_tables:
            parts = self.with_tables(parts)
        if self._shared and all(map(is_, parts.values(), held.values())):
            return value
        return self.build(value, parts)

    def parts(self, value: Any) -> Any:
        if self._names is None:
            self._names = list(dict.fromkeys([*self.fields, *self._slots]))
        parts = {name: getattr(value, name) for name in self._names if hasattr(value, name)}
        for name, part in getattr(value, "__dict__", {}).items():
            if name not in parts and name not in self._ignored:
                parts[name] = part
        return parts

    def build(self, like: Any, parts: Any) -> Any:
        record: Any = _new(self.cls)
        for name, part in (parts | self._marks if self._marks else parts).items():
            _set(record, name, part)
        return record

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        parts = self.with_tables(parts) if self.has_tables else parts
        return self.build(None, parts | extra if extra else parts)

    def takes_attribute(self, name: str) -> bool:
        return name in self._slots or super().takes_attribute(name)


class PersistentRecord(_WithFields, PersistentMap):
    kind = "record"

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        return self._of_class(pmap(parts))


class NamedTuple(_WithFields, Items):
    """A sequence whose places have names. A subclass of one can have attributes as well."""

    def __init__(self, cls: Any) -> None:
        self._has_dict = cls.__dictoffset__ != 0
        self._cached = _cached_names(cls)
        super().__init__(cls, "sequence", frozen=not self._has_dict)

    def fork(self, value: Any) -> Any:
        forked = super().fork(value)
        if not self.has_tables:
            return forked
        parts = dict(zip(self.cls._fields, forked, strict=True))
        converted = self.with_tables(parts)
        return forked if converted is parts else self.build(forked, converted.values())

    def settings(self, value: Any) -> Any:
        attributes = vars(value) if self._has_dict else {}
        return {name: part for name, part in attributes.items() if name not in self._cached} or None

    def build(self, like: Any, parts: Any) -> Any:
        built = tuple.__new__(self.cls, parts)
        if self._has_dict and like is not None:
            vars(built).update(fork(self.settings(like) or {}))
        return built

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        built = self.build(None, self.with_tables(parts).values())
        if extra:
            vars(built).update(extra)
        return built
