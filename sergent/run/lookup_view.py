"""The view of a Run from `with_lookups`: its own view, followed by the answers to its lookups.

The Scene lookups that the model asked for are kept in the Run's metadata, and so in its Patch. The
view therefore still depends only on the Scene and the Patch, and `rebase="view"` asks them all
again simply by rendering it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from sergent.authority.call import Call, looked_up
from sergent.proposals.context import Context, inputs_of
from sergent.proposals.decoding import decoder_for
from sergent.proposals.lookup import Lookup, OutsideLookup
from sergent.proposals.operation import wire_form
from sergent.scene.json_form import json_form, json_text
from sergent.scene.shapes import fork
from sergent.transaction.view import View, view_text

ASKED = "sergent.lookups"
"""The metadata key that lists the Scene lookups asked, in wire form. Stored Patches hold it."""


class LookupRounds(NamedTuple):
    """The settings of `with_lookups`: the type of each reply, and the most rounds to take."""

    reply_type: type[BaseModel]
    """What the model gives in a round: a list of lookups."""
    most: int

    def decode(self, wire: Mapping[str, Any]) -> Call:
        reply: Any = decoder_for(self.reply_type).decode({"lookups": [wire]}, "The lookup")
        return call_for(reply.lookups[0])


class LookupView:
    """A view function that appends the answers to the lookups listed under `ASKED`."""

    def __init__(self, view: View[Any] | None, rounds: LookupRounds) -> None:
        self._view = view
        self._rounds = rounds
        if view is not None:  # a stored Patch finds its Target's type in the view's annotations
            functools.update_wrapper(self, view, updated=())

    def __call__(self, scene: Any, context: Context[Any]) -> str:
        shown = scene if self._view is None else self._view(fork(scene), context)
        lines = [view_text(shown, context)]
        if asked := [self._rounds.decode(wire) for wire in context.metadata.get(ASKED, ())]:
            lines += ["Looked up in the state:"]
            lines += [report(looked_up(call, scene, inputs_of(context))) for call in asked]
        return "\n".join(filter(None, lines))


def call_for(lookup: Lookup) -> Call:
    is_outside = isinstance(lookup, OutsideLookup)
    return Call("outside_lookup" if is_outside else "scene_lookup", wire_form(lookup), lookup)


def report(call: Call) -> str:
    """An answered lookup as one line of JSON for the prompt."""
    result = {"error": call.error.message} if call.error else json_form(call.value)
    sources = {"sources": json_form(call.citations)} if call.citations else {}
    return json_text({"lookup": call.wire, "result": result, **sources})
