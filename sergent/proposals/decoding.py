"""From a reply's JSON to typed Intents, Operations and lookups, with no coercion.

`ModelDecoder` reads one class: it checks the JSON against the schema, rewrites it as plain JSON,
and has pydantic validate that. `PlanDecoder` picks the right one for each call in a plan.
"""

from __future__ import annotations

import inspect
import re
import reprlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from sergent.errors import Failure
from sergent.proposals.dialect import Key, Level, Omissible, Schema, closed_object, nodes
from sergent.proposals.key_of import check_key_of
from sergent.proposals.label_resolver import LabelResolver
from sergent.proposals.limits import Limits, exceeded
from sergent.proposals.lookup import Lookup, check_lookup
from sergent.proposals.operation import Operation, reply_form
from sergent.proposals.outline import outline
from sergent.proposals.rewriting import Rename, as_plain, as_written, has_two_forms
from sergent.proposals.schema import schema_of
from sergent.proposals.schema_check import mismatch
from sergent.scene.sealing import seal

M = TypeVar("M", bound=BaseModel)

_REPHRASE = "Try again, or describe the field better to the model"


def _preprocesses(core: object) -> bool:
    """Whether a pydantic core schema has a before or wrap validator anywhere in it."""
    if isinstance(core, dict):
        mine = core.get("type") in ("function-before", "function-wrap")
        return mine or any(_preprocesses(v) for key, v in core.items() if key != "serialization")
    return isinstance(core, list | tuple) and any(map(_preprocesses, core))


class DecodeError(Failure):
    kind = "schema_validation_failed"

    def __init__(self, problem: str, remedy: str = _REPHRASE, **metadata: Any) -> None:
        super().__init__(
            f"The reply does not fit the schema. {problem}. {remedy}.", metadata=metadata
        )
        self.problem = problem


class ModelDecoder(Generic[M]):
    """The schema of one pydantic class, and the decoder of JSON that fits it."""

    def __init__(self, model: type[M]) -> None:
        self.model = model
        self.schema = schema_of(model)
        self._has_two_forms = has_two_forms(self.schema)
        self._keys = [node for node in nodes(self.schema) if isinstance(node, Key)]
        self.key_ofs = tuple(dict.fromkeys(node["keyOf"] for node in self._keys))
        self._rereads = any(isinstance(node, Level | Omissible) for node in nodes(self.schema))
        self.name = re.sub(r"[^A-Za-z0-9_-]+", "_", model.__name__).strip("_")[:64] or "Proposal"
        # After a before or wrap validator, strict mode would refuse even a UUID's JSON form.
        # `mismatch` has ruled out coercion between JSON types by then.
        self._strict = not _preprocesses(model.__pydantic_core_schema__)
        self.flat_validator = (
            model.__pydantic_validator__.validate_python if _is_flat(model) else None
        )
        """A fast path for a class that `_is_flat`, and otherwise `None`."""

    def decode(self, data: Mapping[str, Any], place: str, **metadata: Any) -> M:
        """A sealed instance, or else `DecodeError`. `place` names the value in that error."""
        if problem := mismatch(self.schema, data):
            raise DecodeError(place + problem, **metadata)
        try:
            validator = self.model.__pydantic_validator__
            proposal: M = validator.validate_json(to_json(self.plain(data)), strict=self._strict)
        except ValidationError as error:
            first = error.errors()[0]
            path = "".join(f".{key}" for key in first["loc"])
            raise DecodeError(f"{place}{path}: {first['msg']}", **metadata) from None
        return seal(proposal)  # a validator may have kept a reference into it

    def plain(self, data: Mapping[str, Any]) -> Any:
        """Rewrite JSON that fits the schema into the form that pydantic reads."""
        return as_plain(self.schema, data) if self._has_two_forms else data

    def with_keys(self, data: Mapping[str, Any], labels: LabelResolver) -> Any:
        """`data`, with each row's label replaced by its key. It may raise `Reject`."""
        return labels.with_keys(self.schema, data)

    def as_decoded(self, built: M, place: str) -> M:
        """An instance that code has built, as it would come back from a stored Patch.

        An explicit `UNSET` comes back as left out. A tree that is too deep raises `DecodeError`.
        """
        return self.decode(reply_form(built), place) if self._rereads else built

    def check_key_ofs(self, scene_type: Any) -> None:
        for node in self._keys:
            check_key_of(node["keyOf"], node["type"], scene_type)


def _is_flat(model: type[BaseModel]) -> bool:
    """Whether it has only plain scalars and no validators, so pydantic's strict mode suffices."""
    core: Any = model.__pydantic_core_schema__
    config = model.model_config
    if core["type"] != "model" or core["schema"]["type"] != "model-fields" or "post_init" in core:
        return False
    fields = core["schema"]["fields"].values()
    return (
        config.get("extra") == "forbid"
        and not core.get("custom_init")
        and all(
            "validation_alias" not in field
            and (
                field["schema"]["type"] in ("str", "int", "bool")
                or set(map(type, field["schema"].get("expected", [None]))) == {str}
            )
            for field in fields
        )
    )


@lru_cache(maxsize=1024)
def _cached_decoder(model: Any) -> ModelDecoder[Any]:
    return ModelDecoder(model)


def decoder_for(model: type[M]) -> ModelDecoder[M]:
    """The cached decoder. Deriving a schema is slow, and a session reconfigures its Run often."""
    return _cached_decoder(model)


class PlanDecoder:
    """The Operations and lookups that a Run or a Toolkit offers, by their wire names."""

    name = "PlanProposal"

    def __init__(
        self,
        operations: Sequence[type[Operation[Any]]],
        lookups: Sequence[type[Lookup]],
        limits: Limits,
    ) -> None:
        for operation in operations:
            _check_operation(operation)
        for lookup in lookups:
            check_lookup(lookup)
        self._limits = limits
        self.decoders: dict[str, ModelDecoder[Any]] = {}
        offered: list[type[Operation[Any] | Lookup]] = [*operations, *lookups]
        for cls in offered:
            call = cls.__traits__.call
            if call in self.decoders:
                raise ValueError(
                    f"{self.decoders[call].model.__name__} and {cls.__name__} are both called "
                    f"{call!r}. List each once, or rename one with call=."
                )
            self.decoders[call] = decoder_for(cls)
            if "call" in self.decoders[call].schema["properties"]:
                raise TypeError(
                    f"{cls.__name__}.call clashes with the wire name. Rename the field."
                )
        self.key_ofs = tuple(dict.fromkeys(k for d in self.decoders.values() for k in d.key_ofs))
        self._planned = {cls.__traits__.call for cls in operations}
        self.flat_classes = {each.model for each in self.decoders.values() if each.flat_validator}
        """The classes that hold only scalars. They are frozen, so `apply` needs no copy of one."""

    def _variants(self) -> list[Schema]:
        return [
            closed_object({"call": {"type": "string", "enum": [call]}} | d.schema["properties"])
            | {key: d.schema[key] for key in ("description",) if key in d.schema}
            for call, d in self.decoders.items()
        ]

    def list_schema(self, min_items: int) -> Schema:
        """The schema of a list of calls, each to any of the offered classes."""
        variants = self._variants()
        return {
            "type": "array",
            "items": {"anyOf": variants} if len(variants) > 1 else variants[0],
            "minItems": min_items,
            "maxItems": self._limits.max_operations,
        }

    def outline(self) -> str:
        return "\n".join(f"- {outline(variant)}" for variant in self._variants())

    def as_written(self, wire: Mapping[str, Any], to_label: Rename) -> Any:
        """A call in the closed dialect, with labels for keys, as a model would write it."""
        return as_written(self.decoders[wire["call"]].schema, wire, to_label)

    def with_keys(self, data: Mapping[str, Any], labels: LabelResolver) -> Mapping[str, Any]:
        """A plan with each row's label replaced. What is malformed is left for `decode`."""

        def replaced(step: Any) -> Any:
            decoder = isinstance(step, dict) and self.decoders.get(str(step.get("call")))
            return decoder.with_keys(step, labels) if decoder else step

        steps = data.get("operations")
        return {**data, "operations": [*map(replaced, steps)]} if isinstance(steps, list) else data

    def decode(self, data: Mapping[str, Any]) -> tuple[Operation[Any], ...]:
        steps = data.get("operations")
        if len(data) != 1 or not isinstance(steps, list) or not steps:
            raise DecodeError('It must hold just "operations", a list of at least one Operation')
        if len(steps) > self._limits.max_operations:
            found = f"The plan has {len(steps):,} Operations"
            raise exceeded(self._limits, "max_operations", found, "Split the request")
        return tuple(map(self._decode_step, count(), steps))

    def _decode_step(self, index: int, step: object) -> Any:
        operands = dict(step) if isinstance(step, dict) else {}
        call = operands.pop("call", None)
        if not isinstance(call, str) or call not in self._planned:
            raise DecodeError(
                f"Operation {index + 1} has the unknown call {reprlib.repr(call)}; this Run "
                f"offers {', '.join(name for name in self.decoders if name in self._planned)}",
                index=index,
            )
        return self.decode_call(call, operands, index)

    def decode_call(self, call: str, operands: Mapping[str, Any], index: int | None = None) -> Any:
        """Decode one call to an offered name. `index` is its index in a plan, for the error."""
        decoder = self.decoders[call]
        if decoder.flat_validator:
            try:
                return decoder.flat_validator(operands, strict=True)
            except ValidationError:
                pass  # the full path says what is wrong
        if index is None:
            return decoder.decode(operands, call)
        return decoder.decode(operands, f"Operation {index + 1}, {call}", index=index)


def _check_operation(cls: object) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Operation)):
        raise TypeError(f"operations= lists subclasses of sg.Operation, not {cls!r}.")
    if inspect.isabstract(cls):
        raise TypeError(f"{cls.__name__} must define apply(self, scene, context).")
    for hook in (cls.apply, cls.admit):
        if inspect.iscoroutinefunction(hook) or inspect.isgeneratorfunction(hook):
            raise TypeError(
                f"{cls.__name__}.{hook.__name__} must be a plain function: it may be replayed. "
                "Use context.emit() for anything that has to wait."
            )
        try:
            inspect.signature(hook).bind("self", "scene", "context")
        except TypeError:
            name = f"{cls.__name__}.{hook.__name__}"
            raise TypeError(f"{name} must take (self, scene, context).") from None
