"""`with_lookups`: rounds of lookups, and then one plan."""

import functools
import json
import operator
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import attrs
from pydantic import BaseModel, ConfigDict, Field, create_model

from sergent.proposals.decoding import decoder_for
from sergent.proposals.limits import check_count
from sergent.proposals.lookup import OutsideLookup, SceneLookup, check_lookup
from sergent.proposals.operation import wire_form
from sergent.run.configured import AnyRun, check_run
from sergent.run.lookup_view import LookupRounds

R = TypeVar("R", bound=AnyRun)

_PER_ROUND = 8


def lookup_reply(*lookups: SceneLookup[Any] | OutsideLookup) -> str:
    """A round's reply, for a `ScriptedModel`. With no lookups it says that the model is ready."""
    return json.dumps({"lookups": [wire_form(lookup) for lookup in lookups]})


def with_lookups(
    run: R, lookups: Iterable[type[SceneLookup[Any] | OutsideLookup]], *, rounds: int = 3
) -> R:
    """A copy of `run` whose model may first ask for these lookups, in up to `rounds` rounds.

    Use it to load and commit its Patches too.
    """
    check_run(run)
    if run._lookup_rounds:
        raise ValueError("This Run has lookups already. List them all in one with_lookups.")
    if isinstance(lookups, type):
        raise TypeError(f"The lookups are a list. Write [{lookups.__name__}].")
    before = LookupRounds(_lookup_round_type(list(lookups)), check_count("rounds=", rounds))
    return attrs.evolve(run, _lookup_rounds=before)


class _Called(BaseModel):
    """As a base, it puts `call` first, so that a model chooses a lookup before its operands."""

    call: str


def _lookup_round_type(lookups: list[Any]) -> type[BaseModel]:
    variants = [_with_call(cls) for cls in lookups]
    if len({cls.__traits__.call for cls in lookups}) != len(lookups) or not lookups:
        raise ValueError("List at least one lookup, and each once. Rename a namesake with call=.")
    any_of: Any = functools.reduce(operator.or_, variants)
    round_type = create_model(
        "LookupRound",
        __doc__="List the lookups whose results you still need. If you need none, list none.",
        __config__=ConfigDict(frozen=True, extra="forbid"),
        lookups=(list[any_of], Field(max_length=_PER_ROUND)),
    )
    decoder_for(round_type)  # a field with no faithful schema is refused here
    return round_type


def _with_call(cls: Any) -> type[BaseModel]:
    check_lookup(cls)
    name = cls.__traits__.call
    only_its_name: Any = Literal[name]
    return create_model(
        cls.__name__,
        __base__=(cls, _Called),
        __doc__=cls.__doc__,
        __module__=cls.__module__,
        __cls_kwargs__={"call": name},
        call=(only_its_name, ...),
    )
