"""The effects that a case expects, and how a Run's effects differ from them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from pydantic import model_validator

from sergent import ABSENT, Effect
from sergent.scene.json_form import json_form
from sergent_harness.differences import Mismatch, mismatches
from sergent_harness.strict_model import StrictModel
from sergent_observability.redaction import Json

_ANY = {"$any": True}


class ExpectedEffect(StrictModel):
    """An effect that a case expects. Its `id` is not compared, since that is only a position."""

    type: str | None = None
    """The name of its class. Two classes with the same fields have the same `data`."""
    data: Any = None

    @model_validator(mode="before")
    @classmethod
    def _is_wrapped(cls, written: object) -> object:
        if not (isinstance(written, dict) and written and written.keys() <= {"type", "data"}):
            raise ValueError('write an effect as {"data": VALUE}, {"type": "ItsClass"} or both')
        return written


def mismatches_in_effects(
    expected: Sequence[ExpectedEffect], effects: Sequence[Effect]
) -> Iterator[Mismatch]:
    wanted = [
        each.model_dump(exclude_unset=True, exclude=None if each.type else {"type"})
        for each in expected
    ]
    named = chain(wanted, repeat(["data"]))
    found = list(map(_only_named_keys, effects, named))
    return mismatches(_filled_in(wanted, found), found)


def _only_named_keys(effect: Effect, named: Iterable[str]) -> Json:
    whole = {"type": type(effect.data).__name__, "data": json_form(effect.data)}
    return {key: whole[key] for key in named}


def _filled_in(wanted: Any, found: Any) -> Any:
    """Copy `wanted`, with what was found in place of each `{"$any": true}`."""
    if wanted == _ANY and found is not ABSENT:
        return found
    if isinstance(wanted, dict) and isinstance(found, dict):
        return {key: _filled_in(part, found.get(key, ABSENT)) for key, part in wanted.items()}
    if isinstance(wanted, list) and isinstance(found, list):
        return [*map(_filled_in, wanted, found), *wanted[len(found) :]]
    return wanted
