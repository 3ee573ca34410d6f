"""Writes a Target into a Patch's JSON, and reads it back. The JSON never makes a class load."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, get_args, get_type_hints

import pydantic

from sergent.errors import InvalidPatch
from sergent.scene.equality import same
from sergent.scene.json_form import json_form


class TargetCodec:
    """Reads a Target as a type that the Run's own hooks declare for it, or else as plain JSON."""

    def __init__(self, select: object, hooks: Sequence[Callable[..., object]]) -> None:
        self._select = select
        self._hooks = hooks

    def dump(self, target: object) -> dict[str, Any] | None:
        if target is None:
            return None
        value = json_form(target)
        name = next((name for name, read in self._readings(value) if same(target, read)), None)
        return {"type": name, "value": value}

    def check(self, target: object) -> None:
        dumped = self.dump(target)
        if dumped and dumped["type"] is None:
            raise InvalidPatch(
                f"The Target, a {type(target).__name__}, has no faithful JSON form. "
                "Use an ID or other JSON value, or declare a type that pydantic can read, as "
                "sg.Context[YourTarget] on apply() or as the return type of Targeting's select."
            )

    def load(self, dumped: dict[str, Any] | None) -> Any:
        if dumped is None:
            return None
        for name, read in self._readings(dumped["value"]):
            if name == dumped["type"]:
                return read
        raise ValueError(f"its Target is a {dumped['type']}, which this Run does not declare")

    def _readings(self, value: object) -> Iterator[tuple[str, Any]]:
        """Each way to read `value`, with its type's name: as JSON, then as each declared type."""
        yield "json", value
        for declared in self._declared:
            try:
                read = pydantic.TypeAdapter(declared).validate_json(json.dumps(value), by_name=True)
            except (pydantic.ValidationError, pydantic.PydanticUserError):
                continue
            yield type(read).__name__, read

    @cached_property
    def _declared(self) -> list[Any]:
        declared = [hint for name, hint in _hints(self._select) if name == "return"]
        for hook in self._hooks:
            contexts = [h for _, h in _hints(hook) if getattr(h, "__name__", "") == "Context"]
            declared += [target for context in contexts for target in get_args(context)]
        return declared


def _hints(hook: object) -> Iterable[tuple[str, Any]]:
    try:
        return get_type_hints(hook).items()
    except (NameError, TypeError):  # no hook, or annotations that name local classes
        return ()
