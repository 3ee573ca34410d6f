"""`Call`: one call in a Transaction or a round, with its answer. Users see it as a `Step`.

`text_of` is what a model is told of the answer. `digest_of` is what a replay compares, to find out
whether the answer still holds.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sergent.authority.rehearsal import Visibility, reason_for
from sergent.errors import Reject
from sergent.proposals.context import Context, Effect, Inputs, sealed_answer
from sergent.proposals.lookup import Citation, Found
from sergent.scene.changes import Changes, brief_json, changes_between
from sergent.scene.diff import exact_diff
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import json_form, json_text, ordered_json_text
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent.scene.steps import DiffStep
from sergent_observability import RunError

CallKind = Literal["operation", "scene_lookup", "outside_lookup", "view", "unknown"]

NOT_ALLOWED = "The change is not allowed."
"""The only reason given to a model that sees part of the Scene. The real one may quote the rest."""
_SHOWN_CHANGES = 50


class Call(NamedTuple):
    """Every value in it is sealed.

    One loaded from a Patch has a `digest` in place of its answer.
    """

    kind: CallKind
    wire: Mapping[str, Any]
    """The call as JSON: its wire name under `"call"`, and its operands."""
    request: Any = None
    """The Operation or the lookup, unless it could not be decoded."""
    number: int = 0
    """Identifies it among the Transaction's calls, and stays the same after a drop."""
    place: int = 0
    """The Operation's index in the plan when it was made.

    Its new IDs derive from this, so a drop does not renumber it.
    """
    value: Any = ABSENT
    """A lookup's answer, a view's text, or what an Operation reported."""
    citations: tuple[Citation, ...] = ()
    error: RunError | None = None
    before: Any = None
    """For an accepted Operation, the Scene that it was applied to."""
    after: Any = None
    changes: tuple[DiffStep, ...] = ()
    effects: tuple[Effect, ...] = ()
    visibility: Visibility | None = None
    told: bool = True
    """Whether anyone was told its answer. Nobody is told of the last calls of a Run's rounds."""
    digest: str | None = None

    @property
    def name(self) -> str:
        return str(self.wire["call"])

    @property
    def is_planned(self) -> bool:
        """Whether it is one of the Operations that will be committed."""
        return self.kind == "operation" and self.error is None


def looked_up(call: Call, scene: Any, inputs: Inputs) -> Call:
    """A lookup into the Scene, answered on a fork of `scene`."""
    seen = fork(scene)
    try:
        answer = fork(call.request).read(seen, Context(inputs, seen, "view"))
    except (Reject, KeyError) as error:
        return refused(call, error)
    return answered(call, answer)


def answered(call: Call, answer: object) -> Call:
    value, citations = (
        (answer.value, answer.citations) if isinstance(answer, Found) else (answer, ())
    )
    return call._replace(value=sealed_answer(value, call.name), citations=citations)


def refused(call: Call, error: Exception) -> Call:
    """`call`, refused because of `error`. If `error` is a fault and not a refusal, it is raised."""
    if (reason := reason_for(error, call.request)) is None:
        raise error
    return call._replace(error=RunError(str(getattr(error, "kind", Reject.kind)), reason))


def text_of(call: Call) -> str:
    """What to tell a model of the call: its refusal, its value, or else its changes."""
    if call.error:
        return f"Refused: {call.error.message}"
    if call.value is not ABSENT:
        text = call.value if type(call.value) is str else ordered_json_text(call.value)
        sources = f" Sources: {json_text(json_form(call.citations))}" if call.citations else ""
        return text + sources
    if call.request.__traits__.commutes:  # its changes may be different at the commit
        return "Done."
    changes = brief_json(_shown_changes(call))
    if not changes:
        return "Done, with no change to show."
    shown = changes[:_SHOWN_CHANGES]
    more = f", and {len(changes) - len(shown):,} more" if len(changes) > len(shown) else ""
    return f"Done. Changes: {json_text(shown)}{more}"


def digest_of(call: Call) -> str | None:
    """A digest of the answer that the caller was given, or `None` if it is not guarded."""
    if call.digest or call.error or not call.told or call.kind == "outside_lookup":
        return call.digest
    if call.kind == "view":
        return fingerprint(call.value)
    if call.value is not ABSENT:  # code gets the value, which may hold more than its text
        return fingerprint([ordered_json_text(call.value), call.value, json_form(call.citations)])
    changes = [] if call.request.__traits__.commutes else _shown_changes(call).as_json()
    # Sorted, because a Table's changes are in the order in which its rows were fetched.
    return fingerprint(sorted(map(json_text, changes)))


def _shown_changes(call: Call) -> Changes:
    """The Operation's changes, within the part of the Scene that its caller may see."""
    before, after, steps = call.before, call.after, call.changes
    if call.visibility:
        before = call.visibility.part(before)
        after, steps = exact_diff(before, call.visibility.part(after))
    return changes_between(before, after, steps)


def citations_in(calls: Iterable[Call]) -> tuple[Citation, ...]:
    return tuple(dict.fromkeys(each for call in calls for each in call.citations))
