"""The Tables of a Scene's class, and the columns that its row classes declare."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

import attrs
from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.shapes import shape_of
from sergent.scene.table import Table
from sergent.toolkits.tables.column import ToolColumn

WHOLE_ROW = "value"
"""The one column of a row that has no fields, such as a number or a list."""


@attrs.frozen
class OfferedTable:
    name: str
    key_types: tuple[Any, ...]
    has_tuple_key: bool
    row_class: Any
    """`None` if a row has no fields."""
    columns: Mapping[str, ToolColumn]
    is_writable: bool = True
    _key_columns: dict[str, ToolColumn] = attrs.field(init=False, factory=dict)

    def key_column(self, name: str, annotation: Any) -> ToolColumn:
        """The Column for a part of the key that is not a field.

        It is cached, being slow to make.
        """
        return self._key_columns.setdefault(name, ToolColumn(name, annotation, is_field=False))


OfferedTables = Mapping[str, OfferedTable]


def tables_of(scene_type: Any) -> dict[str, OfferedTable]:
    found = {
        name: _declared(name, *(get_args(column.type) or (Any, Any)))
        for name, column in (_columns_of(scene_type) or {}).items()
        if hints.class_of(column.type) is Table and not hints.takes_none(column.annotation)
    }
    if not found:
        raise TypeError(
            f"for_tables takes a Scene's class that has sg.Table fields, not {scene_type!r}. "
            "For a database, give SqlTables.reflect(store).scene_type."
        )
    return found


def _declared(name: str, key_type: Any, row_type: Any) -> OfferedTable:
    parts = get_args(key_type) if get_origin(key_type) is tuple else ()
    has_tuple_key = bool(parts) and ... not in parts
    row_class = None if hints.takes_none(row_type) else hints.bare_type(row_type)
    if (columns := _columns_of(row_class)) is None:
        row_class, columns = None, {WHOLE_ROW: ToolColumn(WHOLE_ROW, row_type, is_field=False)}
    return OfferedTable(
        name, parts if has_tuple_key else (key_type,), has_tuple_key, row_class, columns
    )


def _columns_of(annotation: Any) -> dict[str, ToolColumn] | None:
    """The columns of a row class, or `None` if it has no fields.

    Private and excluded fields are left out, since a model may neither see nor search them.
    """
    cls: Any = get_origin(annotation) or annotation
    if is_typeddict(cls):
        hinted = hints.hints_of(annotation)
        required = hints.required_keys(annotation, hinted)
        return {
            name: ToolColumn(name, _own(hint), name in required) for name, hint in hinted.items()
        }
    if not (isinstance(cls, type) and shape_of(cls).kind == "record"):
        return None
    frozen = [name for name, info in getattr(cls, "model_fields", {}).items() if info.frozen]
    return {
        name: ToolColumn(
            name,
            field.annotation,
            is_required=not (field.has_default or field.optional or field.argument is None),
            is_frozen=name in frozen,
            alias=field.alias,
            holds_enum_values=bool(hints.config_of(cls).get("use_enum_values")),
        )
        for name, field in shape_of(cls).fields_for(annotation).items()
        if not (field.private or field.excluded or name.startswith("_"))
    }


def _own(hint: Any) -> Any:
    """A TypedDict's annotation without its `Required` or `NotRequired`."""
    is_qualified = hints.is_wrapper(hint) and not hasattr(hint, "__metadata__")
    return _own(get_args(hint)[0]) if is_qualified else hint
