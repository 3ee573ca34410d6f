"""From a value to the JSON data that is stored for it.

Text, numbers, lists and dicts with text keys are themselves. Anything else is an object whose first
key is a tag: `{"$tuple": [1, 2]}`, or `{"$class": "Card", "title": "x"}` for the user's classes.
A real key that starts with `$` is given a second one.
"""

import enum
import json
import math
import secrets
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from typing import Any

import pydantic
from pyrsistent import PDeque, pmap, pset, pvector

from sergent.scene.as_stored import AsStored
from sergent.scene.equality import same
from sergent.scene.shapes import Shape, is_numpy_scalar, shape_of
from sergent.scene.table import Table
from sergent.stores.codec.classes import CHECKED, Classes, is_named_tuple
from sergent.stores.codec.errors import CodecError
from sergent.stores.codec.scalars import WRITERS, joins_in_json, write_numpy

MAX_DEPTH = 128
"""Far enough below Python's own limit that what was written can be read from any stack."""
MARKER = f"{secrets.token_hex(16)}:"
"""Followed by a number, this stands for a deferred collection. It is never stored or shown."""

# ASCII, so that NUL and lone surrogates are escapes, which any text column takes.
to_text = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode

FACTORIES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(bool, int, float, complex, Decimal, Fraction, timedelta, str, bytes),
        *(list, tuple, dict, set, frozenset, deque, Counter, OrderedDict, defaultdict, Table),
    )
}
_ITEMS: dict[type, str] = {
    **{cls: f"${cls.__name__}" for cls in (tuple, set, frozenset)},
    type(pvector()): "$PVector",
    type(pset()): "$PSet",
}
_MAPPINGS: dict[type, str] = {
    **{cls: f"${cls.__name__}" for cls in (Table, OrderedDict, Counter, MappingProxyType)},
    type(pmap()): "$PMap",
}
_AS_IS: dict[type, Callable[[Any], bool]] = {
    str: lambda text: not joins_in_json(text),
    int: lambda number: number.bit_length() < 2000,  # Python may refuse to parse more digits
    float: math.isfinite,
    bool: lambda _: True,
    type(None): lambda _: True,
}


def are_text(keys: Collection[Any]) -> bool:
    """Whether these can be the keys of a JSON object."""
    return {str}.issuperset(map(type, keys)) and not joins_in_json(" ".join(keys))


class Encoder:
    """Encodes the values of one text. With `plain_records` it takes an upgrade function's dicts."""

    def __init__(self, classes: Classes, *, plain_records: bool = False) -> None:
        self._classes = classes
        self._plain_records = plain_records
        self.full_names: dict[str, str] = {}
        """The full name of each of the user's classes that has been written under its bare one."""
        self._names: dict[type, str] = {}
        self._record_shapes: dict[type, Shape] = {}
        self.budget = sys.maxsize
        """How many more items of collections may be encoded now. Only `pieces` sets a limit."""
        self.deferred: dict[str, tuple[Any, int]] = {}
        """Each collection that was over the budget, with its depth, by its marker."""
        self._markers = 0

    def encode(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls is str and value.isascii():  # the usual cases first
            return value
        if depth < MAX_DEPTH:
            if cls is dict:
                if self._plain_records and type in value:
                    return self._plain_record(value, depth + 1)
                return self._mapping(value, depth + 1)
            if cls is list:
                return self._items(value, depth + 1)
            if known := self._record_shapes.get(cls):
                return self._record(value, known.parts(value), depth + 1)
        if cls in _AS_IS and _AS_IS[cls](value):
            return value
        if scalar := WRITERS.get(cls):
            return {scalar[0]: scalar[1](value)}
        if depth >= MAX_DEPTH:
            raise CodecError(
                f"it is more than {MAX_DEPTH} levels deep. Flatten it, with IDs for links"
            )
        depth += 1
        shape = shape_of(cls)
        if shape.kind == "record":
            self._record_shapes[cls] = shape
            return self._record(value, shape.parts(value), depth)
        if cls in _MAPPINGS:
            return {_MAPPINGS[cls]: self._mapping(shape.parts(value), depth)}
        if cls in _ITEMS:
            return {_ITEMS[cls]: self._items(value, depth)}
        return self._uncommon(value, depth)

    def _uncommon(self, value: Any, depth: int) -> Any:
        cls, name_of = type(value), self._name_of
        if isinstance(value, enum.Enum):
            return {"$class": name_of(cls), **self._member(value, depth)}
        if is_named_tuple(cls):
            parts = value._asdict() | (shape_of(cls).settings(value) or {})
            return {"$named": self._record(value, parts, depth)}
        if is_numpy_scalar(value):
            return {"$numpy": write_numpy(value)}
        if isinstance(value, CHECKED):
            plain = dict(value) if isinstance(value, Mapping) else list(value)
            return {"$checked": [name_of(cls), self.encode(plain, depth)]}
        if cls in (deque, PDeque):
            return {f"${cls.__name__}": [self._items(value, depth), value.maxlen]}
        if cls is defaultdict:
            return {"$defaultdict": [self._factory(value), self._mapping(value, depth)]}
        if cls is pydantic.Secret:
            return {"$Secret": self.encode(value.get_secret_value(), depth)}
        if cls is AsStored:
            return {"$AsStored": self.encode(value.value, depth)}
        raise CodecError(
            f"a {cls.__name__} has no exact JSON form. "
            "Keep its data in a model, a dataclass or built-in types"
        )

    def _name_of(self, cls: type) -> str:
        if cls not in self._names:
            name, exact = self._classes.name_of(cls), self._classes.exact_name(cls)
            is_ours = cls.__module__.partition(".")[0] in ("sergent", "sergent_observability")
            if name != exact and not (self._plain_records or is_ours):
                self.full_names[name] = exact
            self._names[cls] = exact if self._plain_records else name
        return self._names[cls]

    def _member(self, member: enum.Enum, depth: int) -> dict[str, Any]:
        cls = type(member)
        if isinstance(member, enum.Flag):
            return {"member": member.value}
        if cls.__members__.get(getattr(member, "_name_", "")) is member:
            return {"member": member.name}
        with suppress(Exception):  # only the class's own `_missing_` can make it again
            if same(member, cls(member.value)):
                return {"value": self.encode(member.value, depth)}
        raise CodecError(
            f"it is no member of {cls.__name__}, and {cls.__name__}(value) does not make it. "
            "Declare the member, or have _missing_ make it"
        )

    def _factory(self, value: defaultdict[Any, Any]) -> Any:
        factory = shape_of(defaultdict).settings(value)
        if factory is None or factory in FACTORIES.values():
            return factory and factory.__name__
        if not isinstance(factory, type):
            raise CodecError("its default_factory is a function. Use a class, such as list")
        return [self._name_of(factory)]

    def _items(self, items: Collection[Any], depth: int) -> Any:
        if (size := len(items)) > self.budget:
            return self._marker_for(items, depth)
        self.budget -= size
        return self.items(items, depth)

    def _mapping(self, parts: Mapping[Any, Any], depth: int) -> Any:
        if (size := len(parts)) > self.budget:
            return self._marker_for(parts, depth)
        self.budget -= size
        if are_text(parts):
            return self.members(parts, depth)
        return {"$dict": self.pairs(parts, depth)}

    def _marker_for(self, collection: Collection[Any], depth: int) -> str:
        self._markers += 1
        self.deferred[marker := f"{MARKER}{self._markers}"] = collection, depth
        return marker

    def items(self, items: Iterable[Any], depth: int) -> list[Any]:
        data: list[Any] = []
        try:
            for item in items:
                is_plain = type(item) is str and item.isascii()
                data.append(item if is_plain else self.encode(item, depth))
        except CodecError as error:
            error.path = (len(data), *error.path)
            raise
        return data

    def members(self, parts: Mapping[str, Any], depth: int) -> dict[str, Any]:
        values = self._values(parts, {}, depth)
        if "$" not in "".join(values):
            return values
        return {f"${key}" if key[:1] == "$" else key: part for key, part in values.items()}

    def pairs(self, parts: Mapping[Any, Any], depth: int) -> list[Any]:
        values = self._values(parts, {}, depth)
        return [[self.encode(key, depth), part] for key, part in values.items()]

    def _values(self, parts: Mapping[Any, Any], data: dict[Any, Any], depth: int) -> dict[Any, Any]:
        try:
            for key, part in parts.items():
                cls = type(part)  # most parts are plain, so they save a call
                is_plain = part.isascii() if cls is str else cls is int and part.bit_length() < 64
                data[key] = part if is_plain else self.encode(part, depth)
        except CodecError as error:
            error.path = (key, *error.path)
            raise
        return data

    def _record(self, record: Any, parts: Mapping[str, Any], depth: int) -> dict[str, Any]:
        cls: Any = type(record)
        fields = shape_of(cls).fields
        data: dict[str, Any] = {"$class": self._names.get(cls) or self._name_of(cls)}
        if parts.keys() == fields.keys():
            self._values(parts, data, depth)
        else:
            self._split(cls, parts, data, depth)
            if absent := [name for name in fields if name not in parts]:
                data["$absent"] = absent
        assigned = getattr(record, "__pydantic_fields_set__", fields)
        if assigned is not fields and (
            unset := [name for name in fields if name not in assigned and name[0] != "_"]
        ):
            data["$unset"] = unset
        return data

    def _split(self, cls: type, parts: Mapping[str, Any], data: dict[str, Any], depth: int) -> None:
        shape = shape_of(cls)
        self._values({name: parts[name] for name in shape.fields if name in parts}, data, depth)
        if extra := {name: part for name, part in parts.items() if name not in shape.fields}:
            # The two have different tags, so that it is a mismatch if a model stops allowing extra
            # fields.
            stray = issubclass(cls, pydantic.BaseModel) and not shape.takes_extra
            data["$attributes" if stray else "$extra"] = self._mapping(extra, depth)

    def _plain_record(self, record: dict[Any, Any], depth: int) -> dict[str, Any]:
        """A record as an upgrade function returns it: a dict, with its class's name at `type`."""
        parts = record.copy()
        data = {"$class": parts.pop(type)}
        cls = self._classes.named(data["$class"], same_layout=False)
        if issubclass(cls, enum.Enum):
            return self._values(parts, data, depth)
        shape = shape_of(cls)
        # An unknown name is far more likely a field that the function forgot than an attribute.
        for name in parts:
            is_attribute = name[:1] == "_" and shape.takes_attribute(name)
            if not (name in shape.fields or shape.takes_extra or is_attribute):
                raise CodecError(f"{cls.__name__} has no such field", name)
        self._split(cls, parts, data, depth)
        return data
