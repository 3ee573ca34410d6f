"""The fields of the user's record classes, and rebuilding an instance without running its code.

Validators, converters and `__init__` have had their say when the value was made. Run again, they
could rewrite it.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sized
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import attrs
from pydantic import BaseModel
from pydantic_core import PydanticUndefined
from pyrsistent import PClass, PRecord, field, pmap

from sergent.scene.hints import hints_of
from sergent.scene.shapes import fork

_BLANK: Any = field()
_NO_INITIAL = _BLANK.initial
_set = object.__setattr__


class Field(NamedTuple):
    annotation: Any
    default: Callable[[dict[str, Any]], Any] | None
    """Makes the default, given the other fields."""
    computed: bool = False
    optional: bool = False
    """Whether an instance may lack it altogether."""

    def varies(self, default: object) -> bool:
        """Whether another process might have made another default, as `uuid4` would."""
        return self.computed and not (isinstance(default, Sized) and len(default) == 0)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


@cache
def fields_of(cls: Any) -> dict[str, Field]:
    return dict(_fields(cls))


def _fields(cls: Any) -> Iterator[tuple[str, Field]]:
    if hasattr(cls, "__pydantic_fields__"):
        yield from _pydantic_fields(cls)
    elif dataclasses.is_dataclass(cls):
        hints = hints_of(cls)
        for each in dataclasses.fields(cls):
            made = _field(hints[each.name], each.default, each.default_factory, dataclasses.MISSING)
            yield each.name, made
    elif attrs.has(cls):
        hints = hints_of(cls)
        for attribute in attrs.fields(cls):
            yield attribute.name, _attrs_field(hints.get(attribute.name, attribute.type), attribute)
    elif is_named_tuple(cls):
        hints, defaults = hints_of(cls), cls._field_defaults
        for name in cls._fields:
            yield name, _field(hints.get(name), defaults.get(name, ...), ..., ...)
    else:
        for name, spec in (getattr(cls, "_precord_fields", None) or cls._pclass_fields).items():
            factory = spec.initial if callable(spec.initial) else _NO_INITIAL
            kinds = sorted(spec.type, key=str)
            made = _field(kinds, spec.initial, factory, _NO_INITIAL)
            yield name, made._replace(optional=not spec.mandatory)


def _field(annotation: Any, default: Any, factory: Any, missing: object) -> Field:
    if factory is not missing:
        return Field(annotation, lambda _: factory(), computed=True)
    return Field(annotation, None if default is missing else lambda _: fork(default))


def _attrs_field(annotation: Any, attribute: Any) -> Field:
    default = attribute.default
    if getattr(default, "takes_self", False):
        return Field(annotation, lambda parts: default.factory(SimpleNamespace(**parts)), True)
    return _field(annotation, default, getattr(default, "factory", attrs.NOTHING), attrs.NOTHING)


def _pydantic_fields(cls: Any) -> Iterator[tuple[str, Field]]:
    if issubclass(cls, BaseModel) and not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)  # a forward reference, in a class not yet used
    for name, info in cls.__pydantic_fields__.items():
        if not info.init_var:
            default = None if info.is_required() else partial(_pydantic_default, info)
            yield (
                name,
                Field([info.annotation, *info.metadata], default, bool(info.default_factory)),
            )
    hints = hints_of(cls) if getattr(cls, "__private_attributes__", None) else {}
    for name, private in getattr(cls, "__private_attributes__", {}).items():
        factory = private.default_factory or PydanticUndefined
        made = _field(hints.get(name), private.default, factory, PydanticUndefined)
        yield name, made._replace(optional=True)


def _pydantic_default(info: Any, parts: dict[str, Any]) -> Any:
    return info.get_default(call_default_factory=True, validated_data=parts)


def takes_extra(cls: type) -> bool:
    """Whether an instance can have attributes that its class does not declare."""
    if issubclass(cls, BaseModel):
        return cls.model_config.get("extra") == "allow"
    return cls.__dictoffset__ != 0 and not issubclass(cls, PRecord)


def rebuild(cls: Any, parts: dict[str, Any], extra: dict[str, Any], unset: set[str]) -> Any:
    """An instance that takes over `parts`, which are in the order of the class's fields."""
    if issubclass(cls, BaseModel):
        return _model(cls, parts, extra, unset)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts.values())
    if issubclass(cls, PRecord):
        plain: Any = pmap(parts)
        return cls(_precord_size=plain._size, _precord_buckets=plain._buckets)
    record = object.__new__(cls)
    for name, part in (parts | extra).items():
        _set(record, name, part)
    if "_attrs_cached_hash" in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ()):
        _set(record, "_attrs_cached_hash", None)
    if issubclass(cls, PClass):
        _set(record, "_pclass_frozen", True)
    return record


def _model(cls: Any, parts: dict[str, Any], extra: dict[str, Any], unset: set[str]) -> Any:
    model, private = object.__new__(cls), None
    if hidden := cls.__private_attributes__:
        private = {name: parts.pop(name) for name in hidden if name in parts}
    _set(model, "__pydantic_fields_set__", {*parts, *extra} - unset)
    _set(model, "__pydantic_extra__", extra if cls.model_config.get("extra") == "allow" else None)
    _set(model, "__pydantic_private__", private)
    _set(model, "__dict__", parts)  # last: a RootModel has no slots for the two above
    return model
