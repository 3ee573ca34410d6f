"""The JSON form of a value: what a model, a record or a browser is shown.

It follows pydantic's serializers, so excluded fields, private attributes and secrets stay out. It
therefore loses data. To compare values, use `same` or `fingerprint`.
"""

from __future__ import annotations

import enum
import json
import math
from collections import OrderedDict
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from sergent.scene.as_stored import AsStored
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import fork, is_numpy_scalar, shape_of
from sergent.scene.table import Table, dumped_rows, rows_on_show

_AS_IS = {str, int, bool}

json_text = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


_KEEPING_ORDER = ContextVar("keeping_order", default=False)
_STRICT = ContextVar("strict", default=False)


class _KeyInPlace(str):
    """A key that never sorts before another, so that `sort_keys` leaves the order as it is."""

    def __lt__(self, other: object) -> bool:
        return False


def ordered_json_text(sealed: object) -> str:
    """The JSON form as text with sorted keys, except those of an `OrderedDict`."""
    return _text_with(_KEEPING_ORDER, sealed)


def strict_json_text(sealed: object) -> str:
    """The JSON form as text. If one of the user's serializers fails, so does this."""
    return _text_with(_STRICT, sealed)


def _text_with(option: ContextVar[bool], sealed: object) -> str:
    # A context variable, since the option must get through pydantic's serializers.
    token = option.set(True)
    try:
        return json_text(json_form(sealed))
    finally:
        option.reset(token)


def _in_order(form: dict[str, Any], mapping: object) -> dict[str, Any]:
    if type(mapping) is OrderedDict and _KEEPING_ORDER.get():
        return {_KeyInPlace(key): part for key, part in form.items()}
    return form


def json_form(sealed: object) -> Any:
    """New, strict JSON data. An unknown leaf becomes `{type, repr}`."""
    return sealed if type(sealed) in _AS_IS else form_of_fork(fork(sealed))


def form_of_fork(value: Any) -> Any:
    """As `json_form`, without the copy, for a value that user serializers may safely be given."""
    if value is None or type(value) in _AS_IS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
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
        return _in_order({json_key(key): form_of_fork(part) for key, part in value.items()}, value)
    if shape.kind == "record" and not hasattr(value, "__pydantic_serializer__"):
        return _shown_fields(value)
    if shape.kind == "leaf" and isinstance(value, Mapping):
        return form_of_fork(dict(value))
    return tidy(_dump(value), value)


def _shown_fields(record: object) -> dict[str, Any]:
    shape = shape_of(type(record))
    parts = shape.parts(record).items()
    return {name: form_of_fork(part) for name, part in parts if shape.shows(record, name)}


def _dump(value: Any) -> Any:
    def fallback(unknown: Any) -> Any:
        if type(unknown) is AsStored:
            return form_of_fork(unknown.value)
        if shape_of(type(unknown)).kind != "leaf":
            return form_of_fork(unknown)
        if is_numpy_scalar(unknown) and not is_numpy_scalar(plain := unknown.item()):
            return form_of_fork(plain)
        # The default repr holds an address, which would make each copy look different.
        name, text = type(unknown).__name__, repr(unknown)
        return {"type": name, "repr": f"<{name}>" if text == object.__repr__(unknown) else text}

    try:
        if serializer := getattr(value, "__pydantic_serializer__", None):
            return serializer.to_python(value, mode="json", fallback=fallback, warnings=False)
        return to_jsonable_python(value, fallback=fallback)
    except (PydanticSerializationError, UnicodeError) as error:
        if _STRICT.get() and not _is_binary(error):
            raise
        # One field that pydantic cannot write, such as binary bytes, must not hide the others.
        return _shown_fields(value) if shape_of(type(value)).kind == "record" else fallback(value)


def _is_binary(error: BaseException) -> bool:
    return _is_binary(error.__cause__) if error.__cause__ else isinstance(error, UnicodeError)


def tidy(dumped: Any, value: Any) -> Any:
    """Make pydantic's dump of `value` stable: sort its sets, and write NaN as a string."""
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
        return _in_order(dumped, value) if type(value) is OrderedDict else dumped
    return dumped


def _by_json_key(value: object, parts: Mapping[Any, Any]) -> dict[str, Any]:
    shape = shape_of(type(value))
    aliases = {name: field.alias for name, field in shape.fields.items()}
    for name, alias in shape.computed_fields.items():
        parts = {**parts, alias or name: getattr(value, name)}
    return {aliases.get(key) or json_key(key): part for key, part in parts.items()}


def _set_order(item: Any) -> tuple[int, float, str]:
    return (0, item, "") if type(item) in (int, float) else (1, 0, json_text(item))


def json_key(key: object) -> str:
    if type(key) is str:
        return key
    if shape_of(type(key)).kind in ("set", "record"):
        return json_text(json_form(key))
    try:
        [text] = to_jsonable_python({key: None}, fallback=repr)
    except UnicodeError:  # bytes that are no text, such as a UUID's
        if isinstance(key, tuple):
            return ",".join(map(json_key, key))
        return f"0x{key.hex()}" if isinstance(key, bytes) else ascii(key)
    return str(text)


def is_shown(sealed: object, path: Path) -> bool:
    """Whether the JSON form includes `path`: no private or excluded field lies on it."""
    for depth, key in enumerate(path, 1):
        shape = shape_of(type(sealed))
        if shape.kind == "record" and not shape.shows(sealed, str(key)):
            return False
        if depth < len(path):
            sealed = shape.part(sealed, key)
    return True


def json_path(path: Path) -> list[str | int]:
    return [key if type(key) in (int, str) else json_key(key) for key in path]
