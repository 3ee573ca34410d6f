"""`KeyOf`: an operand that names a row, which a model chooses by its label."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

import attrs
from attrs.validators import instance_of, optional
from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.fields import declared_fields
from sergent.scene.shapes import shape_of

KEY_MARK = "x-sergent-key-of"
NOTHING = "none of these"
"""What a model writes when no row fits."""


@attrs.frozen
class KeyOf:
    """Marks an operand as the key of a row, so that a model can choose the row by its label.

    The model writes a label, such as a card's title, and the Operation receives the key. Past 100
    rows none is listed, and the operand is a plain key.

    Attributes:
        path: The Scene's field that holds the rows, a `dict` or a `Table`. Dots lead further in, as
            in `"team.users"`.
        label: The row's field or property to show the model. By default it is shown the key.
        exact: Whether the labels are listed, and the model must write one of them. If not, it may
            write any words that only one row's label has.

    Example:
        ```python
        class DeleteCard(sg.Operation[Board]):
            card: Annotated[str, sg.KeyOf("cards", label="title")]
        ```
    """

    path: str = attrs.field(validator=instance_of(str))
    label: str | None = attrs.field(
        default=None, kw_only=True, validator=optional(instance_of(str))
    )
    exact: bool = attrs.field(default=True, kw_only=True, validator=instance_of(bool))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), KEY_MARK: attrs.asdict(self)}


def steps_to(key_of: KeyOf) -> list[str]:
    return key_of.path.split(".") if key_of.path else []


def check_key_of(key_of: KeyOf, json_type: str, scene_type: Any) -> None:
    """Hold it to as much as the Scene's type declares. `json_type` is the operand's."""
    declared = hints.bare_type(scene_type)
    for name in steps_to(key_of):
        declared = _field_type(key_of, declared, name)
    if (cls := hints.class_of(declared)) in (None, object):
        return
    if not issubclass(cls, Mapping) or is_typeddict(cls):
        raise TypeError(f"{key_of} names a {cls.__name__}. Name a dict or a Table of rows.")
    keys, rows = map(hints.bare_type, (get_args(declared) or (Any, Any))[:2])
    if {str: "string", int: "integer"}.get(keys, json_type) != json_type:
        raise TypeError(f"{key_of} has {keys.__name__} keys. Give the operand that type too.")
    if key_of.label is not None:
        _field_type(key_of, rows, key_of.label)


def _field_type(key_of: KeyOf, holder: Any, name: str) -> Any:
    if (cls := hints.class_of(holder)) in (None, object):
        return Any
    if isinstance(getattr(cls, name, None), property):
        return Any
    if is_typeddict(cls):
        fields = hints.hints_of(holder)
    elif shape_of(cls).fields:
        declared = declared_fields(holder)
        fields = {each: field.annotation for each, field in declared.items()}
    elif issubclass(cls, Mapping):
        return hints.bare_type((get_args(holder) or (Any,))[-1])
    else:
        fields = {}
    if name not in fields:
        known = f"Its fields are {', '.join(fields)}" if fields else "It has no fields"
        raise TypeError(f"{key_of} names {name!r}, which is no field of {cls.__name__}. {known}.")
    return hints.bare_type(fields[name])
