"""A Scene to JSON data, and back as its declared type."""

import contextlib
import dataclasses
import json
import types
import typing
from collections.abc import Collection, Mapping
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import attrs
import pyrsistent
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from sergent import InvalidScene
from sergent.scene.json_form import form_of_fork, is_shown, json_form, json_key
from sergent.scene.paths import Path
from sergent.scene.shapes import children, shape_of
from sergent.scene.validation import SceneType
from sergent_harness.errors import InputError, at, first_problem

_PERSISTENT: dict[str, Any] = {
    "PMap": pyrsistent.pmap,
    "PSet": pyrsistent.pset,
    "PVector": pyrsistent.pvector,
}


class _Misfit(Exception):
    pass


def scene_to_json(scene: Any) -> Any:
    """The JSON form that reads back: with a model's aliases, and without its computed fields."""
    if isinstance(scene, BaseModel):
        with contextlib.suppress(ValueError):  # binary bytes, say: the lossy form never fails
            dumped = scene.model_dump(
                mode="json", by_alias=True, round_trip=True, warnings=False, fallback=json_form
            )
            return form_of_fork(dumped)
    kind = shape_of(type(scene)).kind
    if kind == "sequence":
        return list(map(scene_to_json, scene))
    if kind == "mapping":
        return {json_key(key): scene_to_json(part) for key, part in scene.items()}
    if kind == "record" and not hasattr(scene, "__pydantic_serializer__"):
        parts = children(scene).items()
        return {name: scene_to_json(part) for name, part in parts if is_shown(scene, (name,))}
    return form_of_fork(scene)


def scene_from_json(scene_type: Any, data: object, source: object) -> Any:
    """A valid Scene, or an `InputError` that names `source` and the field at fault."""
    try:
        scene = _read(scene_type, data, ())
        SceneType(scene_type).validate(scene)
    except (_Misfit, InvalidScene, RecursionError) as error:
        name = getattr(scene_type, "__name__", scene_type)
        raise InputError(f"{source} is not a valid {name}, {str(error).rstrip('.')}.") from None
    return scene


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        return None


def _read(annotation: Any, data: Any, path: Path) -> Any:
    try:
        if adapter := _adapter(annotation):
            return adapter.validate_json(json.dumps(data), by_name=True)
        return _take_apart(annotation, data, path)
    except ValidationError as error:
        raise _Misfit(first_problem(error, path)) from None
    except (TypeError, ValueError, AttributeError, pyrsistent.InvariantException) as error:
        raise _Misfit(at(path, error.args[0] if error.args else error)) from None


def _take_apart(annotation: Any, data: Any, path: Path) -> Any:
    """For what pydantic cannot read: attrs and pyrsistent classes, and whatever holds them."""
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if cls is Annotated:
        return _read(arguments[0], data, path)
    if cls in (typing.Union, types.UnionType):
        return _first_that_fits(arguments, data, path)
    if issubclass(cls, pyrsistent.PClass | pyrsistent.PRecord):
        return cls.create(_expect(dict, data))
    if attrs.has(cls) or dataclasses.is_dataclass(cls):
        return _record(cls, _expect(dict, data), path)
    build = _PERSISTENT.get(cls.__name__) or cls
    first, second, *_ = *arguments, Any, Any
    if cls.__name__ == "PMap" or issubclass(cls, Mapping):
        keys = _read(dict[first, None], dict.fromkeys(_expect(dict, data)), path)  # type: ignore[valid-type]
        rows = [_read(second, row, (*path, key)) for key, row in data.items()]
        return build(dict(zip(keys, rows, strict=True)))
    if cls.__name__ in _PERSISTENT or issubclass(cls, Collection):
        fixed = cls is tuple and ... not in arguments
        pairs = zip(arguments if fixed else [first] * len(_expect(list, data)), data, strict=True)
        return build([_read(kind, item, (*path, n)) for n, (kind, item) in enumerate(pairs)])
    raise TypeError(f"a {cls.__name__} cannot be read from JSON")


def _first_that_fits(choices: tuple[Any, ...], data: object, path: Path) -> Any:
    misfits = []
    for choice in choices:
        try:
            return _read(choice, data, path)
        except _Misfit as misfit:
            misfits.append(misfit)
    raise misfits[0]


def _record(cls: Any, data: dict[str, Any], path: Path) -> Any:
    hints = get_type_hints(cls)
    fields: Any = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)
    arguments = {
        getattr(field, "alias", field.name): _read(hints.get(name, Any), data[name], (*path, name))
        for field in fields
        if field.init and (name := field.name) in data
    }
    return cls(**arguments)


def _expect(kind: type, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"Input should be {'an object' if kind is dict else 'an array'}")
    return data
