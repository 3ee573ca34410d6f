"""Reading type annotations: of pydantic models, dataclasses, attrs classes and TypedDicts."""

from __future__ import annotations

import dataclasses
import sys
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import attrs
import pydantic
from pyrsistent import PMap, PSet, PVector
from typing_extensions import get_type_hints, is_typeddict

from sergent.scene.shapes import shape_of

VALIDATOR_MODES = {
    f"{mode.title()}Validator": mode for mode in ("after", "before", "plain", "wrap")
}
_PERSISTENT = {cls.__name__: cls for cls in (PMap, PSet, PVector)}


class DeclaredField(NamedTuple):
    name: str
    annotation: Any
    default: Any


def class_of(annotation: Any) -> type | None:
    """The class that an annotation names, without its type arguments."""
    cls = get_origin(annotation) or annotation
    if not isinstance(cls, type) or cls in (Any, Annotated, types.UnionType):
        return None
    if cls.__module__ == "pyrsistent.typing":
        return _PERSISTENT.get(cls.__name__)
    generic = getattr(cls, "__pydantic_generic_metadata__", None)
    return generic["origin"] or cls if generic else cls


def instance_class(annotation: Any) -> type | None:
    """The class to test a value against, if the annotation has just one."""
    cls = class_of(annotation)
    if is_typeddict(cls):
        return dict
    return None if getattr(cls, "_is_protocol", False) else cls


def holds_parts(annotation: Any) -> bool:
    """Whether a value of this type may be a container or a record."""
    if is_alias(annotation):
        return True
    cls = class_of(annotation)
    if cls is None:
        return any(map(holds_parts, get_args(annotation)))
    return bool(get_origin(annotation)) or is_typeddict(cls) or shape_of(cls).kind != "leaf"


def is_alias(annotation: Any) -> bool:
    return type(get_origin(annotation) or annotation).__name__ == "TypeAliasType"


def alias_value(annotation: Any) -> Any:
    alias = get_origin(annotation) or annotation
    value = _resolved(alias.__value__, alias, alias)
    return _substituted(value, dict(zip(alias.__type_params__, get_args(annotation), strict=False)))


def hints_of(annotation: Any) -> dict[str, Any]:
    """A class's annotations, with the type arguments of `annotation` put in."""
    cls = get_origin(annotation) or annotation
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    return {
        name: _substituted(_resolved(hint, base, cls), given)
        for base in reversed(cls.__mro__)
        for name, hint in getattr(base, "__annotations__", {}).items()
    }


def _resolved(annotation: Any, declarer: Any, owner: Any) -> Any:
    """An annotation with its strings evaluated. One that is out of reach counts as `Any`."""
    module = getattr(sys.modules.get(declarer.__module__), "__dict__", {})
    local = {each.__name__: each for each in (*getattr(declarer, "__type_params__", ()), owner)}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, module, local, include_extras=True)["it"]
    except (NameError, TypeError):
        return Any


def _substituted(annotation: Any, given: Mapping[Any, Any]) -> Any:
    if isinstance(annotation, typing.TypeVar):
        return given.get(annotation, annotation)
    if given and get_origin(annotation) and getattr(annotation, "__parameters__", ()):
        return annotation[tuple(given.get(each, each) for each in annotation.__parameters__)]
    return annotation


def required_keys(typed_dict: Any, hints: Mapping[str, Any]) -> set[str]:
    """`__required_keys__` is wrong where annotations are postponed, so the hints overrule it."""
    required = set((get_origin(typed_dict) or typed_dict).__required_keys__)
    for key, hint in hints.items():
        while get_origin(hint) not in (None, typing.Required, typing.NotRequired) and is_wrapper(
            hint
        ):
            hint = get_args(hint)[0]
        if get_origin(hint) is typing.NotRequired:
            required.discard(key)
        elif get_origin(hint) is typing.Required:
            required.add(key)
    return required


def is_wrapper(annotation: Any) -> bool:
    """Whether this only qualifies the type that is its first argument."""
    name = getattr(get_origin(annotation), "__name__", None)
    return name in ("Annotated", "Final", "NotRequired", "ReadOnly", "Required")


def declared_fields(annotation: Any) -> Iterator[DeclaredField]:
    """A record's fields. pydantic's field validators become annotations, like those written so."""
    cls = get_origin(annotation) or annotation
    if hasattr(cls, "__pydantic_fields__"):
        wrap = {mode: getattr(pydantic, name) for name, mode in VALIDATOR_MODES.items()}
        for name, field in cls.__pydantic_fields__.items():
            metadata = field.metadata + [
                wrap[decorator.info.mode](decorator.func)
                for decorator in cls.__pydantic_decorators__.field_validators.values()
                if {name, "*"} & set(decorator.info.fields)
            ]
            hint = Annotated[field.annotation, *metadata] if metadata else field.annotation
            if not field.init_var:
                yield DeclaredField(name, hint, field.default)
    elif hasattr(cls, "__dataclass_fields__") or attrs.has(cls):
        hints = hints_of(annotation)
        fields: Iterable[Any] = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)
        for field in fields:
            yield DeclaredField(field.name, hints.get(field.name, field.type or Any), field.default)
