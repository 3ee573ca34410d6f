"""The JSON form of a value: what a model, a record or a browser is shown.

It follows pydantic's serializers, so excluded fields, private attributes and secrets stay out.
It is therefore lossy; `fingerprint` is what to compare.
"""

from __future__ import annotations

import enum
import json
import math
from collections.abc import Mapping
from typing import Any

import attrs
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sergent.scene.paths import ABSENT, Path, child
from sergent.scene.shapes import fork, shape_of
from sergent.scene.table import Table, dumped_rows, rows_on_show

_AS_IS = {str, int, bool}

json_text = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
).encode


def json_form(sealed: object) -> Any:
    """New, strict JSON data. An unknown leaf becomes `{type, repr}`."""
    return form_of_fork(fork(sealed))


def form_of_fork(value: Any) -> Any:
    """As `json_form`, for a value that the user's serializers may be given."""
    if value is None or type(value) in _AS_IS:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, enum.Enum):
        return form_of_fork(value.value)
    if type(value) is Table:
        value = dumped_rows(value)
    shape = shape_of(type(value))
    if shape.kind == "sequence":
        return [form_of_fork(item) for item in value]
    if shape.kind == "set":
        return sorted((form_of_fork(item) for item in value), key=_set_order)
    if shape.kind == "mapping":
        return {json_key(key): form_of_fork(part) for key, part in value.items()}
    if shape.kind == "record" and not hasattr(value, "__pydantic_serializer__"):
        parts = shape.parts(value).items()
        return {name: form_of_fork(part) for name, part in parts if _is_shown(value, name)}
    if shape.kind == "leaf" and isinstance(value, Mapping):
        return form_of_fork(dict(value))
    return tidy(_dump(value), value)


def _dump(value: Any) -> Any:
    def fallback(unknown: object) -> Any:
        if shape_of(type(unknown)).kind != "leaf":
            return form_of_fork(unknown)
        # The default repr holds an address, which would make each copy look different.
        name, text = type(unknown).__name__, repr(unknown)
        return {"type": name, "repr": f"<{name}>" if text == object.__repr__(unknown) else text}

    try:
        if serializer := getattr(value, "__pydantic_serializer__", None):
            return serializer.to_python(value, mode="json", fallback=fallback, warnings=False)
        return to_jsonable_python(value, fallback=fallback)
    except (PydanticSerializationError, UnicodeError):
        # One field that pydantic cannot write, such as binary bytes, must not hide the others.
        if shape_of(type(value)).kind == "record":
            parts = shape_of(type(value)).parts(value).items()
            return {name: form_of_fork(part) for name, part in parts if _is_shown(value, name)}
        return fallback(value)


def tidy(dumped: Any, value: Any) -> Any:
    """Put pydantic's sets in an order that no hash seed changes, and spell out NaN."""
    if type(dumped) is float or dumped is None:  # pydantic writes some NaNs as null
        return form_of_fork(value if dumped is None and type(value) is float else dumped)
    if getattr(value, "__pydantic_root_model__", False):  # importing RootModel is slow
        value = value.root
    if type(value) is Table:
        value = rows_on_show(value)
    shape = shape_of(type(value))
    if type(dumped) is list:
        matched = shape.kind == "sequence" and len(value) == len(dumped)
        pairs = zip(dumped, value if matched else [None] * len(dumped), strict=True)
        items = [item if type(item) in _AS_IS else tidy(item, source) for item, source in pairs]
        return sorted(items, key=_set_order) if shape.kind == "set" else items
    if type(dumped) is dict:
        parts = shape.parts(value) if shape.kind in ("record", "mapping") else {}
        by_key = None
        for key, part in dumped.items():
            if type(part) not in _AS_IS:
                source = parts.get(key, ABSENT)
                if source is ABSENT:
                    by_key = by_key or _by_json_key(value, parts)
                    source = by_key.get(key)
                dumped[key] = tidy(part, source)
    return dumped


def _by_json_key(value: object, parts: Mapping[Any, Any]) -> dict[str, Any]:
    fields = getattr(type(value), "__pydantic_fields__", {})
    aliases = {name: field.serialization_alias for name, field in fields.items()}
    for name, computed in getattr(type(value), "__pydantic_computed_fields__", {}).items():
        parts = {**parts, computed.alias or name: getattr(value, name)}
    return {aliases.get(key) or json_key(key): part for key, part in parts.items()}


def _set_order(item: Any) -> tuple[int, float, str]:
    return (0, item, "") if type(item) in (int, float) else (1, 0, json_text(item))


def json_key(key: object) -> str:
    if type(key) is str:
        return key
    if shape_of(type(key)).kind in ("set", "record"):
        return json_text(json_form(key))
    [text] = to_jsonable_python({key: None}, fallback=repr)
    return str(text)


def _is_shown(record: object, name: str) -> bool:
    if isinstance(record, BaseModel) and name in (record.__pydantic_extra__ or ()):
        return True
    field = getattr(type(record), "__pydantic_fields__", {}).get(name)
    if name.startswith("_") or (field and field.exclude):
        return False
    cls: Any = type(record)
    declared = (
        attrs.fields_dict(cls) if attrs.has(cls) else getattr(cls, "__dataclass_fields__", None)
    )
    return declared is None or name in declared


def is_shown(sealed: object, path: Path) -> bool:
    """Whether the JSON form includes `path`: no private or excluded field lies on it."""
    for key in path:
        if shape_of(type(sealed)).kind == "record" and not _is_shown(sealed, key):
            return False
        sealed = child(sealed, key)
    return True


def json_path(path: Path) -> list[str | int]:
    return [key if type(key) is int else json_key(key) for key in path]
