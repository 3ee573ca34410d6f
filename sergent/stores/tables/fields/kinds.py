"""Which kind of value an annotation stands for, and which columns can hold that kind."""

import enum
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.shapes import shape_of
from sergent.stores.tables.catalog import Column, Family

Kind = Literal[
    "bool", "int", "float", "decimal", "text", "bytes", "uuid",
    "datetime", "date", "time", "interval", "json", "any",
]  # fmt: skip

# A subclass comes before its base.
_CLASSES: dict[Kind, type] = {
    "bool": bool,
    "int": int,
    "float": float,
    "decimal": Decimal,
    "text": str,
    "bytes": bytes,
    "uuid": UUID,
    "datetime": datetime,
    "date": date,
    "time": time,
    "interval": timedelta,
}
_PYDANTIC: dict[str, Kind] = {
    **{f"{word}Datetime": "datetime" for word in ("Aware", "Naive", "Past", "Future")},
    **{f"{word}Date": "date" for word in ("Past", "Future")},
    "SecretBytes": "bytes",
}
_FITS: dict[Kind, tuple[Family, ...]] = {
    "bool": ("bool", "int"),
    "int": ("int", "decimal"),
    "float": ("float", "decimal"),
    "decimal": ("decimal", "float"),
    "text": ("text", "enum", "uuid", "other"),
    "bytes": ("bytes",),
    "uuid": ("uuid", "text"),
    "datetime": ("datetime",),
    "date": ("date",),
    "time": ("time",),
    "interval": ("interval",),
    "json": ("json", "array", "text"),
    "any": (),
}
# SQLite has no types for these, so applications keep them in columns of other types.
_ALSO_IN_SQLITE: dict[Kind, tuple[Family, ...]] = {
    "int": ("bool", "datetime"),
    "decimal": ("text",),
    "text": ("datetime", "date", "time", "json"),
    "uuid": ("bytes",),
    "datetime": ("text",),
    "date": ("text",),
    "time": ("text",),
}


def natural_type(column: Column) -> Any:
    """The type of a column's values, where no class says."""
    if column.family == "enum" and column.labels:
        return Literal[column.labels]
    if column.family == "array":
        return list[Any]
    if column.family in ("json", "any"):
        return Any
    return _CLASSES.get(column.family, str)  # type: ignore[arg-type]


def kind_for(bare: Any, column: Column, *, is_sqlite: bool) -> Kind | None:
    """How a field of this type is kept in the column, or `None` if it cannot be."""
    kind = _kind_of(bare)
    if column.family == "any":
        return None if kind == "interval" else "any" if bare is Any else kind
    if kind == "int" and column.scale and column.family == "decimal":
        return None
    if column.family in _FITS[kind] + (_ALSO_IN_SQLITE.get(kind, ()) if is_sqlite else ()):
        return kind
    return "json" if column.family == "json" else None


def _kind_of(bare: Any) -> Kind:
    cls = hints.class_of(bare)
    if get_origin(bare) is Literal or (cls and issubclass(cls, enum.Enum)):
        members = get_args(bare) or list(bare)
        values = [getattr(each, "value", each) for each in members if each is not None]
        kinds = {_kind_of(type(value)) for value in values}
        return kinds.pop() if len(kinds) == 1 else "json"
    if cls is None or cls is object or get_origin(bare) or is_typeddict(cls):
        return "json"
    if shape_of(cls).kind != "leaf":
        return "json"
    if cls.__module__.startswith("pydantic") and cls.__name__ in _PYDANTIC:
        return _PYDANTIC[cls.__name__]
    # What is left, such as a URL or a path, is text to pydantic.
    return next((kind for kind, base in _CLASSES.items() if issubclass(cls, base)), "text")
