"""Lists a record's fields in one form, for pydantic, dataclasses, attrs and pyrsistent."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import attrs
import pydantic
import pyrsistent
from pydantic_core import PydanticUndefined

from sergent.scene.hints import VALIDATOR_MODES, hints_as_written, hints_of
from sergent.scene.shapes import ABSENT, fork

Factory = Callable[[dict[str, Any]], Any]
_Hints = dict[str, Any]

_BLANK: Any = pyrsistent.field()
_NO_DEFAULT = (dataclasses.MISSING, attrs.NOTHING, PydanticUndefined, _BLANK.initial)


class Field(NamedTuple):
    annotation: Any
    """Its type, with any constraints as `Annotated` metadata."""
    as_declared: Any
    """Its type in the library's own terms. Stores keep a digest of this, so it must not change."""
    argument: str | None
    """Its name in `__init__`, or `None` if it is set later."""
    default: Any = ABSENT
    factory: Factory | None = None
    """Makes the default, given the other fields."""
    optional: bool = False
    """Whether an instance may lack it altogether."""
    private: bool = False
    """Whether it is one of pydantic's private attributes, which are not validated."""
    excluded: bool = False
    has_serializer: bool = False
    """Whether a function of the user's decides how it is shown."""
    alias: str | None = None
    """Its name when it is serialized by alias."""
    validators: tuple[Any, ...] = ()
    """pydantic's field validators, as the `Annotated` metadata that they stand for."""
    read_from: tuple[tuple[str | int, ...], ...] = ()
    """pydantic's validation aliases, best first, each as a path into the input."""

    @property
    def has_default(self) -> bool:
        return self.default is not ABSENT or self.factory is not None

    def new_default(self, others: dict[str, Any]) -> Any:
        """A sealed default for a record that has these other fields."""
        return fork(self.factory(fork(others)) if self.factory else self.default)


def declared_fields(annotation: Any) -> dict[str, Field]:
    """The fields of a record class or named tuple, which may be given type arguments."""
    cls = get_origin(annotation) or annotation
    if issubclass(cls, pydantic.BaseModel):
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)  # a forward reference, in a class not yet used
        return dict([*_pydantic_fields(cls), *_private_attributes(cls)])
    if dataclasses.is_dataclass(cls):
        return dict(_dataclass_fields(cls, hints_of(annotation), hints_as_written(cls)))
    if attrs.has(cls):
        return dict(_attrs_fields(cls, hints_of(annotation), hints_as_written(cls)))
    if issubclass(cls, tuple):
        return dict(_named_tuple_fields(cls, hints_of(annotation)))
    return dict(_pyrsistent_fields(cls))


def _given(default: Any) -> Any:
    return ABSENT if any(default is marker for marker in _NO_DEFAULT) else default


def _plain_factory(factory: Any) -> Factory | None:
    return None if factory is None or _given(factory) is ABSENT else lambda _: factory()


def _pydantic_fields(cls: Any) -> Iterator[tuple[str, Field]]:
    wrap = {mode: getattr(pydantic, name) for name, mode in VALIDATOR_MODES.items()}
    declared = cls.__pydantic_decorators__
    for name, info in cls.__pydantic_fields__.items():
        if info.init_var:
            continue
        field = Field(
            Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation,
            as_declared=[info.annotation, *info.metadata],
            argument=name,
            default=_given(info.default),
            factory=_pydantic_factory(info) if info.default_factory else None,
            excluded=bool(info.exclude),
            has_serializer=bool(declared.model_serializers)
            or any(
                {name, "*"} & set(each.info.fields) for each in declared.field_serializers.values()
            )
            or _has_serializer([info.annotation, *info.metadata]),
            alias=info.serialization_alias,
            read_from=_alias_paths(info.validation_alias),
            validators=tuple(
                wrap[each.info.mode](each.func)
                for each in declared.field_validators.values()
                if {name, "*"} & set(each.info.fields)
            ),
        )
        yield name, field


def _alias_paths(alias: Any) -> tuple[tuple[str | int, ...], ...]:
    choices = getattr(alias, "choices", [alias] if alias else [])
    return tuple((each,) if isinstance(each, str) else tuple(each.path) for each in choices)


def _has_serializer(annotations: Iterable[Any]) -> bool:
    return any(
        type(each).__name__.endswith("Serializer") or _has_serializer(get_args(each))
        for each in annotations
    )


def _pydantic_factory(info: Any) -> Factory:
    return lambda others: info.get_default(call_default_factory=True, validated_data=others)


def _private_attributes(cls: Any) -> Iterator[tuple[str, Field]]:
    hints = hints_of(cls) if cls.__private_attributes__ else {}
    for name, info in cls.__private_attributes__.items():
        default, factory = _given(info.default), _plain_factory(info.default_factory)
        field = Field(hints.get(name, Any), hints.get(name), None, default, factory)
        yield name, field._replace(optional=True, private=True)


def _dataclass_fields(cls: Any, hints: _Hints, written: _Hints) -> Iterator[tuple[str, Field]]:
    # pydantic knows more of its own dataclasses, but leaves out some fields outside `__init__`.
    known = dict(_pydantic_fields(cls)) if hasattr(cls, "__pydantic_fields__") else {}
    for each in dataclasses.fields(cls):
        default, factory = _given(each.default), _plain_factory(each.default_factory)
        plain = Field(hints.get(each.name, Any), written.get(each.name), None, default, factory)
        argument = each.name if each.init else None
        yield each.name, known.get(each.name, plain)._replace(argument=argument)


def _attrs_fields(cls: Any, hints: _Hints, written: _Hints) -> Iterator[tuple[str, Field]]:
    for each in attrs.fields(cls):
        hint = hints.get(each.name, each.type)
        argument = each.alias if each.init else None
        field = Field(Any if hint is None else hint, written.get(each.name, each.type), argument)
        if hasattr(each.default, "takes_self"):
            yield each.name, field._replace(factory=_attrs_factory(each.default))
        else:
            yield each.name, field._replace(default=_given(each.default))


def _attrs_factory(default: Any) -> Factory | None:
    if default.takes_self:
        return lambda others: default.factory(SimpleNamespace(**others))
    return _plain_factory(default.factory)


def _named_tuple_fields(cls: Any, hints: _Hints) -> Iterator[tuple[str, Field]]:
    for name in cls._fields:
        default = cls._field_defaults.get(name, ABSENT)
        yield name, Field(hints.get(name, Any), hints.get(name), name, default)


def _pyrsistent_fields(cls: Any) -> Iterator[tuple[str, Field]]:
    """pyrsistent checks these fields' types itself, so each is given the type `Any`."""
    specs = cls._precord_fields if issubclass(cls, pyrsistent.PRecord) else cls._pclass_fields
    for name, spec in specs.items():
        field = Field(Any, sorted(spec.type, key=str), name, optional=not spec.mandatory)
        if callable(spec.initial):
            yield name, field._replace(factory=_plain_factory(spec.initial))
        else:
            yield name, field._replace(default=_given(spec.initial))
