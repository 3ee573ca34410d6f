"""Writes a Transaction's calls into the JSON of its Patch, and reads them back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from sergent.authority.call import Call, CallKind, digest_of
from sergent.authority.snapshot import check_whole_number
from sergent.proposals.decoding import PlanDecoder
from sergent.proposals.lookup import Citation, OutsideLookup, SceneLookup
from sergent.proposals.operation import Operation
from sergent.scene.json_form import json_form
from sergent_observability import RunError

_CLASSES: Mapping[str, type] = {"scene_lookup": SceneLookup, "outside_lookup": OutsideLookup}


def dump_call(call: Call) -> dict[str, Any]:
    """One call as JSON. An accepted Operation's operands are left to the Patch's `operations`."""
    if call.error:
        error = {"kind": call.error.kind, "message": call.error.message}
        return {"kind": call.kind, "call": call.wire, "error": error}
    if call.kind == "outside_lookup":
        found = {"value": json_form(call.value), "citations": json_form(call.citations)}
        return {"kind": call.kind, "call": call.wire} | found
    which = {"place": call.place} if call.kind == "operation" else {"call": call.wire}
    return {"kind": call.kind, **which, "answer": digest_of(call)}


def load_calls(
    dumped: Iterable[Mapping[str, Any]],
    planned: Iterable[tuple[Operation[Any], Mapping[str, Any]]],
    decoder: PlanDecoder,
) -> tuple[Call, ...]:
    """The inverse of `dump_call`. `planned` has the Patch's Operations with their wire forms."""
    waiting = iter(planned)
    calls = tuple(_load(each, waiting, decoder)._replace(number=n) for n, each in enumerate(dumped))
    if next(waiting, None):
        raise ValueError("it has an Operation that is not among its calls")
    return calls


def _load(
    dumped: Mapping[str, Any],
    planned: Iterator[tuple[Operation[Any], Mapping[str, Any]]],
    decoder: PlanDecoder,
) -> Call:
    kind = dumped["kind"]
    if kind not in get_args(CallKind):
        raise ValueError(f"it has a call of the unknown kind {kind!r}")
    if "error" in dumped:
        return Call(kind, dumped["call"], error=RunError(**dumped["error"]))
    if kind == "operation":
        if (pair := next(planned, None)) is None:
            raise ValueError("it has more calls of Operations than Operations")
        call = Call(kind, pair[1], pair[0], place=check_whole_number("place", dumped["place"]))
    elif kind == "view":
        call = Call(kind, dumped["call"])
    else:
        operands = dict(dumped["call"])
        name = operands.pop("call")
        offered = decoder.decoders.get(name)
        if not (offered and issubclass(offered.model, _CLASSES[kind])):
            raise ValueError(f"it has the lookup {name!r}, which is not offered")
        call = Call(kind, dumped["call"], decoder.decode_call(name, operands))
    if kind == "outside_lookup":
        citations = tuple(Citation(**each) for each in dumped["citations"])
        return call._replace(value=dumped["value"], citations=citations)
    return call._replace(digest=dumped["answer"], told=dumped["answer"] is not None)
