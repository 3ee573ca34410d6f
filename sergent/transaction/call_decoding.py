"""Turns what a caller passes to `tx.call`, or a model writes in a round, into a `Call`.

A model's mistake, such as an unknown name or a bad argument, does not raise. It gives a Call that
has its `error` set, so that the model can be told.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from sergent.authority.call import Call, CallKind
from sergent.errors import Failure, Reject
from sergent.proposals.decoding import DecodeError
from sergent.proposals.label_resolver import LabelResolver
from sergent.proposals.lookup import Lookup, OutsideLookup
from sergent.proposals.operation import Operation, reply_form, wire_form
from sergent.proposals.strict_json import check_size, parse_object
from sergent.scene.json_form import json_form
from sergent.scene.sealing import seal
from sergent.transaction.toolkit import Toolkit
from sergent_observability import RunError

_KEPT_CHARS = 200
_ARGUMENTS = "The text of the arguments"


def typed_call(kit: Toolkit[Any], request: Operation[Any] | Lookup) -> Call:
    """The Call for an Operation or a lookup that code has built."""
    cls, decoder = type(request), kit._rules.decoder
    offered = decoder.decoders.get(cls.__traits__.call)
    if offered is None or offered.model is not cls:
        return _not_offered(kit, wire_form(request))
    kind, wire = _kind_of(cls), wire_form(request)
    if cls in decoder.flat_classes:
        return Call(kind, wire, request)
    try:
        return Call(kind, wire, seal(offered.as_decoded(request, wire["call"])))
    except DecodeError as misfit:
        return Call(kind, wire, error=_error_of(misfit))


def named_call(kit: Toolkit[Any], name: str, arguments: object, labels: LabelResolver) -> Call:
    """The Call for a wire name with its arguments, which are a mapping, JSON text or `None`."""
    try:
        operands = _parsed(kit, arguments)
    except Failure as failure:
        call = decoded_call(kit, name, {})
        error = call.error if call.kind == "unknown" else RunError(failure.kind, failure.message)
        shown = arguments if isinstance(arguments, str) else f"a {type(arguments).__name__}"
        return Call(call.kind, {"call": call.name, "$unread": _clipped(shown)}, error=error)
    return decoded_call(kit, name, operands, labels)


def decoded_call(
    kit: Toolkit[Any],
    name: object,
    operands: Mapping[str, Any],
    labels: LabelResolver | None = None,
) -> Call:
    """The Call for a wire name with parsed JSON operands. `labels` turns labels into keys."""
    decoder = kit._rules.decoder
    if not (isinstance(name, str) and name in decoder.decoders):
        return _not_offered(kit, {**operands, "call": _clipped(str(name))})
    kind = _kind_of(decoder.decoders[name].model)
    try:
        if labels and decoder.key_ofs:
            operands = decoder.decoders[name].with_keys(operands, labels)
        request = decoder.decode_call(name, operands)
    except (DecodeError, Reject) as refusal:
        return Call(kind, {**operands, "call": name}, error=_error_of(refusal))
    if type(request) not in decoder.flat_classes:
        operands = _with_defaults(decoder.decoders[name].plain(operands), reply_form(request))
    return Call(kind, {"call": name, **operands}, request)


def _error_of(refusal: DecodeError | Reject) -> RunError:
    if isinstance(refusal, DecodeError):
        return RunError(refusal.kind, f"The arguments do not fit. {refusal.problem}.")
    return RunError(refusal.kind, refusal.message)


def _parsed(kit: Toolkit[Any], arguments: object) -> dict[str, Any]:
    if arguments is None or arguments == "":  # some models send no text for no arguments
        return {}
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=json_form)
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure(f"The arguments are not JSON: {error}.", kind=DecodeError.kind) from None
    check_size(text, kit.limits, _ARGUMENTS)
    return parse_object(text, kit.limits, _ARGUMENTS, "Correct it, and call again")


def _with_defaults(given: Any, whole: Any) -> Any:
    """`given`, with the defaults that were used. A replay could otherwise draw other ones."""
    if isinstance(given, Mapping) and isinstance(whole, dict):
        return whole | {key: _with_defaults(given[key], whole.get(key)) for key in given}
    if isinstance(given, list) and isinstance(whole, list) and len(given) == len(whole):
        return list(map(_with_defaults, given, whole))
    return given


def _not_offered(kit: Toolkit[Any], wire: Mapping[str, Any]) -> Call:
    name = wire["call"]
    if name in kit._overrides.withheld:
        error = RunError("forbidden", f"You are not granted {name}.")
    else:
        offered = ", ".join(kit._rules.decoder.decoders)
        error = RunError(DecodeError.kind, f"{name!r} is not offered. Call one of {offered}.")
    return Call("unknown", wire, error=error)


def _kind_of(cls: type) -> CallKind:
    if Operation in cls.__mro__:  # `issubclass` on a pydantic model is several times slower
        return "operation"
    return "outside_lookup" if OutsideLookup in cls.__mro__ else "scene_lookup"


def _clipped(text: str) -> str:
    return text[:_KEPT_CHARS].encode(errors="replace").decode()
