"""`with_lookups`: rounds of lookups, and then one plan."""

import functools
import json
import operator
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

from sergent.proposals.decoding import decoder_for
from sergent.proposals.limits import check_count
from sergent.proposals.lookup import OutsideLookup, SceneLookup, check_lookup
from sergent.proposals.operation import wire_form
from sergent.run.configured import AnyRun, check_run, lookup_rounds_of, with_lookup_rounds
from sergent.run.lookup_view import LookupRounds

R = TypeVar("R", bound=AnyRun)

_PER_ROUND = 8


def lookup_reply(*lookups: SceneLookup[Any] | OutsideLookup) -> str:
    """Write a model's reply to one round of `with_lookups`, for a `ScriptedModel` in a test.

    Args:
        *lookups: The lookups that the model asks for. With none, it says that it is ready to plan.

    Returns:
        The reply's JSON text.
    """
    return json.dumps({"lookups": [wire_form(lookup) for lookup in lookups]})


def with_lookups(
    run: R, lookups: Iterable[type[SceneLookup[Any] | OutsideLookup]], *, rounds: int = 3
) -> R:
    """Copy a Run, so that its model may ask for lookups before it gives its Intent and plan.

    For new code, prefer a Run of several rounds, which can look things up and act in any order.

    Args:
        run: A Run of one plan, or an Intent-only Run.
        lookups: The `SceneLookup` and `OutsideLookup` classes to offer.
        rounds: The most times that the model may ask. Each time it may ask for up to 8 lookups.

    Returns:
        The new Run. Use it to load and commit its Patches too.

    Raises:
        TypeError: `lookups` is not a list of lookup classes.
        ValueError: `run` has lookups already, `lookups` is empty or has a name twice, or `rounds`
            is below 1.
    """
    check_run(run)
    if lookup_rounds_of(run):
        raise ValueError("This Run has lookups already. List them all in one with_lookups.")
    if isinstance(lookups, type):
        raise TypeError(f"The lookups are a list. Write [{lookups.__name__}].")
    before = LookupRounds(_lookup_round_type(list(lookups)), check_count("rounds=", rounds))
    return with_lookup_rounds(run, before)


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
