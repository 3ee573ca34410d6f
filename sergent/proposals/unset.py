"""`UNSET`: an operand that was not given, as against one that was given as `None`."""

from __future__ import annotations

import enum
from typing import Any, Final, Literal

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from sergent.proposals.dialect import UNCHANGED

UNSET_MARK = "x-sergent-unset"


class Unset(enum.Enum):
    """The type of `UNSET`, which tells an operand that was left out from one set to `None`.

    Declare the field as `title: str | sg.Unset | None = sg.UNSET`, and test it with `self.title is
    sg.UNSET`.

    Attributes:
        UNSET: The only value, also available as `sg.UNSET`. It is false.
    """

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "UNSET"

    __str__ = __repr__

    def __bool__(self) -> Literal[False]:
        return False

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        fields = {
            name: core_schema.typed_dict_field(core_schema.literal_schema([word]))
            for name, word in UNCHANGED.items()
        }
        written = core_schema.typed_dict_schema(fields, extra_behavior="forbid")
        return core_schema.json_or_python_schema(
            core_schema.no_info_after_validator_function(lambda _: UNSET, written),
            core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(_dump, info_arg=True),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema["json_schema"]), UNSET_MARK: True}


UNSET: Final = Unset.UNSET
"""The value of an operand that was left out. See `Unset`."""


def _dump(value: object, info: core_schema.SerializationInfo) -> object:
    if value is not UNSET:  # a union then tries its next member
        raise PydanticSerializationUnexpectedValue("Expected UNSET")
    return dict(UNCHANGED) if info.mode_is_json() else value
