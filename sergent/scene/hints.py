"""Reading type annotations: classes, aliases, type arguments and postponed strings."""

from __future__ import annotations

import sys
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
import typing_extensions
from pyrsistent import PMap, PSet, PVector
from typing_extensions import get_type_hints, is_typeddict

VALIDATOR_MODES = {
    f"{mode.title()}Validator": mode for mode in ("after", "before", "plain", "wrap")
}
_MARKERS: tuple[Any, ...] = (typing.Generic, typing.Protocol, typing_extensions.Protocol)
_PERSISTENT = {cls.__name__: cls for cls in (PMap, PSet, PVector)}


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


def config_of(cls: Any) -> Mapping[str, Any]:
    """pydantic's settings for a class, whether it is a model or not."""
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def is_alias(annotation: Any) -> bool:
    return type(get_origin(annotation) or annotation).__name__ == "TypeAliasType"


def alias_value(annotation: Any) -> Any:
    alias = get_origin(annotation) or annotation
    value = _resolved(alias.__value__, alias, alias)
    return _substituted(value, dict(zip(alias.__type_params__, get_args(annotation), strict=False)))


def hints_of(annotation: Any) -> dict[str, Any]:
    """A class's annotations, with the type arguments of `annotation` and of its bases put in."""
    given = _type_arguments(annotation)
    return {
        name: _substituted(hint, given.get(base, {})) for base, name, hint in _hints(annotation)
    }


def hints_as_written(cls: Any) -> dict[str, Any]:
    return {name: hint for _, name, hint in _hints(cls)}


def _hints(annotation: Any) -> Iterator[tuple[type, str, Any]]:
    cls = get_origin(annotation) or annotation
    for base in reversed(cls.__mro__):
        for name, hint in getattr(base, "__annotations__", {}).items():
            yield base, name, _resolved(hint, base, cls)


def _type_arguments(annotation: Any) -> dict[type, dict[Any, Any]]:
    """What each type variable stands for, in the class and in each class that it inherits from."""
    cls = get_origin(annotation) or annotation
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    found = {cls: own}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin := get_origin(base) or base, type) and origin not in _MARKERS:
            found = _type_arguments(_substituted(base, own)) | found
    return found


def _resolved(annotation: Any, declarer: Any, owner: Any) -> Any:
    """An annotation with its strings evaluated, or `Any` if a name in it cannot be found."""
    module = getattr(sys.modules.get(declarer.__module__), "__dict__", {})
    local = {each.__name__: each for each in (*getattr(declarer, "__type_params__", ()), owner)}
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return get_type_hints(holder, module, local, include_extras=True)["it"]
    except (NameError, TypeError, AttributeError, SyntaxError):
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
    """Whether this only qualifies its first argument, as `Annotated` and `Required` do."""
    name = getattr(get_origin(annotation), "__name__", None)
    return name in ("Annotated", "Final", "NotRequired", "ReadOnly", "Required")


def bare_type(annotation: Any) -> Any:
    """An annotation without its constraints, its aliases and its `| None`."""
    if is_wrapper(annotation):
        return bare_type(get_args(annotation)[0])
    if is_alias(annotation) and annotation is not pydantic.JsonValue:
        return bare_type(alias_value(annotation))
    if isinstance(annotation, typing.NewType):
        return bare_type(annotation.__supertype__)
    members = [each for each in _members(annotation) if each is not types.NoneType]
    return bare_type(members[0]) if len(members) == 1 and members[0] != annotation else annotation


def markers_in(annotation: Any) -> list[Any]:
    """The `Annotated` metadata around a type, or around a member of its union."""
    if is_wrapper(annotation):
        return [*get_args(annotation)[1:], *markers_in(get_args(annotation)[0])]
    members = _members(annotation)
    return [each for member in members for each in markers_in(member)] if members[1:] else []


def takes_none(annotation: Any) -> bool:
    if is_wrapper(annotation):
        return takes_none(get_args(annotation)[0])
    if annotation in (Any, object, None, types.NoneType, pydantic.JsonValue):
        return True
    if is_alias(annotation):
        return takes_none(alias_value(annotation))
    if get_origin(annotation) is Literal:
        return None in get_args(annotation)
    return len(members := _members(annotation)) > 1 and any(map(takes_none, members))


def _members(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (typing.Union, types.UnionType)
    return get_args(annotation) if is_union else (annotation,)
