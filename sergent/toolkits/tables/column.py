"""One column: how a model's JSON becomes its value, and how its type is put in words."""

import enum
import json
import re
import reprlib
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, get_origin

import attrs
import pydantic

from sergent.errors import Reject
from sergent.proposals.outline import outline
from sergent.proposals.rewriting import has_two_forms
from sergent.proposals.schema import schema_of
from sergent.scene import hints
from sergent.scene.shapes import shape_of
from sergent.toolkits.tables.answers import holds_a_cut

_HEX = re.compile(r"0x((?:[0-9a-fA-F]{2})*)")


@attrs.frozen(eq=False, slots=False)
class ToolColumn:
    name: str
    annotation: Any
    is_required: bool = True
    is_field: bool = True
    """Whether it is a field of the row. If not, it is a part of the key, or the whole row."""
    is_frozen: bool = False
    alias: str | None = None
    holds_enum_values: bool = False

    @cached_property
    def type(self) -> Any:
        return hints.bare_type(self.annotation)

    @cached_property
    def is_structured(self) -> bool:
        cls = hints.class_of(self.type)
        return cls is not None and shape_of(cls).kind != "leaf"

    @property
    def is_secret(self) -> bool:
        return hasattr(hints.class_of(self.type), "get_secret_value")

    @property
    def has_choices(self) -> bool:
        return get_origin(self.type) is Literal or isinstance(self.type, enum.EnumType)

    def to_write(self, given: Any, place: str, *, holds_json: bool) -> Any:
        """Parse a model's JSON as a value to store, or raise `Reject`. `place` names the column."""
        if holds_a_cut(given):
            raise Reject(
                f"The value for {place} was cut short when it was shown, so writing it would lose "
                "the rest. Give the whole value, or leave the column out."
            )
        if isinstance(given, str) and (self.is_structured or holds_json):
            with suppress(ValueError, RecursionError):  # the closed dialect has only scalars
                given = json.loads(given) if given.lstrip().startswith(("{", "[")) else given
        return self._parsed(self._constrained, given, place)

    def to_compare(self, given: Any, place: str) -> Any:
        """Parse a model's JSON as a value to look for, which need not meet the constraints."""
        return None if given is None else self._parsed(self._bare, given, place)

    def _parsed(self, adapter: pydantic.TypeAdapter[Any], given: Any, place: str) -> Any:
        if self.type is bytes and given is not None:
            if not (digits := isinstance(given, str) and _HEX.fullmatch(given)):
                raise Reject(f'{place} holds bytes. Give them in hexadecimal, as in "0x00ff".')
            return bytes.fromhex(digits[1])
        if self.type is datetime and re.fullmatch(r"\d{4}-\d\d-\d\d", str(given)):
            given += "T00:00:00"
        try:
            return adapter.validate_json(json.dumps([given]), strict=True, extra="forbid")[0]
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            within = "".join(f".{part}" for part in first["loc"][1:]) * self.is_structured
            shown = reprlib.repr(json.dumps(given, ensure_ascii=False))[1:-1]
            raise Reject(f"{place}{within} cannot be {shown}: {first['msg']}.") from None

    @cached_property
    def _constrained(self) -> pydantic.TypeAdapter[Any]:
        return self._adapter(self.annotation)

    @cached_property
    def _bare(self) -> pydantic.TypeAdapter[Any]:
        return self._adapter(self.type)

    def _adapter(self, annotation: Any) -> pydantic.TypeAdapter[Any]:
        config = pydantic.ConfigDict(
            arbitrary_types_allowed=True, use_enum_values=self.holds_enum_values
        )
        # The tuple is needed because TypeAdapter refuses a config for a pydantic model.
        return pydantic.TypeAdapter(tuple[annotation], config=config)

    @cached_property
    def type_in_words(self) -> str:
        if self.type is bytes:
            return 'bytes, as in "0x00ff"'
        try:
            model = pydantic.create_model("Column", value=(self.annotation, ...))
            schema = schema_of(model)["properties"]["value"]
        except (TypeError, pydantic.PydanticUserError):
            return "any JSON" if self.type is Any else getattr(self.type, "__name__", "JSON")
        return "JSON" if has_two_forms(schema) else outline(schema)  # these tools take plain JSON
