"""From a pydantic model to the one closed schema dialect that every provider can take."""

from __future__ import annotations

import inspect
from typing import Any

from pydantic import BaseModel, PydanticUserError

from sergent.proposals.dialect import Schema
from sergent.proposals.set_defaults import sorted_if_set, with_sets_in_order
from sergent.proposals.translating import DESCRIBED, KEYS, UNSET_DEFAULT, translated
from sergent.proposals.unset import UNSET


def schema_of(model: type[BaseModel], *, strict: bool = True) -> Schema:
    """The schema of a pydantic class. Raises `TypeError` for a type that it cannot express.

    With `strict` it is in the closed dialect. Otherwise it is ordinary JSON Schema, in which a
    field with a default is optional. Pass it through `document` before sending it.
    """
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def decimal_schema(self, schema: Any) -> Schema:
            # As a JSON number it would pass through a float.
            return {"type": "string", "format": 'a decimal number such as "19.90"'} | _bounds(
                schema
            )

        def date_schema(self, schema: Any) -> Schema:
            return super().date_schema(schema) | _bounds(schema)

        def datetime_schema(self, schema: Any) -> Schema:
            return super().datetime_schema(schema) | _bounds(schema)

        def time_schema(self, schema: Any) -> Schema:
            return super().time_schema(schema) | _bounds(schema)

        def dict_schema(self, schema: Any) -> Schema:
            # JSON Schema has no word for a key that is an integer.
            keys = self.generate_inner(schema.get("keys_schema", {"type": "any"}))
            return super().dict_schema(schema) | {KEYS: keys}

        def default_schema(self, schema: Any) -> Schema:
            if schema.get("default") is UNSET:
                return self.generate_inner(schema["schema"]) | {UNSET_DEFAULT: True}
            return super().default_schema(schema)

        def get_default_value(self, schema: Any) -> Any:
            return sorted_if_set(super().get_default_value(schema))

        def encode_default(self, dft: Any) -> Any:
            return with_sets_in_order(dft, super().encode_default(dft))

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

    try:
        source = model.model_json_schema(schema_generator=Generator)
    except PydanticUserError as error:
        raise TypeError(f"{model.__name__} has no schema: {error.message}") from error
    schema = translated(source, model.__name__, strict=strict)
    generic = model.__pydantic_generic_metadata__["origin"]
    if generic and generic.__doc__:
        schema.setdefault("description", inspect.cleandoc(generic.__doc__))
    if "properties" not in schema:
        raise TypeError(f"{model.__name__} must be a model with fields, not a RootModel.")
    return schema


def _bounds(core_schema: Schema) -> Schema:
    """The constraints that pydantic enforces and leaves out of a JSON Schema."""
    return {key: str(bound) for key, bound in core_schema.items() if key in DESCRIBED}
