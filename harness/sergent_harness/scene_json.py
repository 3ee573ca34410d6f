"""A Scene to JSON data, and back as its declared type."""

import contextlib
from typing import Any

from sergent import InvalidScene
from sergent.scene.json_form import form_of_fork, json_key
from sergent.scene.shapes import children, shape_of
from sergent.scene.validation import SceneType
from sergent_harness.errors import InputError
from sergent_harness.scene_reader import InvalidData, is_misread, read


def scene_to_json(scene: Any) -> Any:
    """Write a Scene as data that reads back: with pydantic's aliases, and no computed fields."""
    if hasattr(type(scene), "__pydantic_serializer__"):
        with contextlib.suppress(ValueError):  # binary bytes, say: the lossy form never fails
            data = _dumped(scene, round_trip=True)
            if is_misread(type(scene)):
                _add_late_fields(data, scene)
            return data
        return form_of_fork(scene)
    shape = shape_of(type(scene))
    if shape.kind == "sequence":
        return list(map(scene_to_json, scene))
    if shape.kind == "mapping":
        return {json_key(key): scene_to_json(part) for key, part in scene.items()}
    if shape.kind == "record":
        parts = children(scene).items()
        return {name: scene_to_json(part) for name, part in parts if shape.shows(scene, name)}
    return form_of_fork(scene)


def scene_from_json(scene_type: Any, data: object, source: object) -> Any:
    """A valid Scene, or an `InputError` that names `source` and the field at fault."""
    try:
        scene = read(scene_type, data, ())
        SceneType(scene_type).validate(scene)
    except (InvalidData, InvalidScene, RecursionError) as error:
        raise not_a_scene(scene_type, source, error) from None
    return scene


def not_a_scene(scene_type: Any, source: object, cause: Exception) -> InputError:
    name = getattr(scene_type, "__name__", scene_type)
    return InputError(f"{source} is not a valid {name}, {str(cause).rstrip('.')}.")


def computed_json(record: Any, name: str) -> Any:
    return next(iter(_dumped(record, include={name}).values()), None)


def _add_late_fields(data: Any, value: Any) -> None:
    """Add the fields that pydantic leaves out: those outside `__init__` that have no default."""
    while getattr(value, "__pydantic_root_model__", False):
        value = value.root
    shape, parts = shape_of(type(value)), children(value)
    if shape.kind == "record" and isinstance(data, dict):
        for name, field in shape.fields.items():
            if (key := field.alias or name) in data:
                _add_late_fields(data[key], parts.get(name))
            elif name in parts and not field.argument and shape.shows(value, name):
                data[key] = scene_to_json(parts[name])
    elif isinstance(data, dict | list) and len(data) == len(parts):
        dumped = data.values() if isinstance(data, dict) else data
        for inner, part in zip(dumped, parts.values(), strict=True):
            _add_late_fields(inner, part)


def _dumped(record: Any, **options: Any) -> Any:
    dumped = record.__pydantic_serializer__.to_python(
        record, mode="json", by_alias=True, warnings=False, fallback=scene_to_json, **options
    )
    return form_of_fork(dumped)
