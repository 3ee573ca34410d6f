"""One call in a Transaction, and what its caller is told of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from sergent.authority.rehearsal import Sight, reason_for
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
"""All that a model with a partial view is told of a refusal, whose reason may quote the rest."""
_SHOWN_CHANGES = 50


class Call(NamedTuple):
    """All in it is sealed. In a Patch read from text it has no Scenes, and only its `digest`."""

    kind: CallKind
    wire: Mapping[str, Any]
    """Its name, as `call`, and its operands."""
    request: Any = None
    """The Operation or the lookup, unless it could not be decoded."""
    number: int = 0
    """Tells it from the Transaction's other calls, even after a drop."""
    place: int = 0
    """An Operation's new IDs derive from this. It is its index in the plan until one is dropped."""
    value: Any = ABSENT
    citations: tuple[Citation, ...] = ()
    error: RunError | None = None
    before: Any = None
    after: Any = None
    changes: tuple[DiffStep, ...] = ()
    effects: tuple[Effect, ...] = ()
    sight: Sight | None = None
    told: bool = True
    """Whether anyone can have acted on its answer. A Run's last calls are told to nobody."""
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
    """`call`, refused for the reason that `error` gives. If it gives none, it is raised."""
    if (reason := reason_for(error, call.request)) is None:
        raise error
    return call._replace(error=RunError(str(getattr(error, "kind", Reject.kind)), reason))


def text_of(call: Call) -> str:
    """What to tell a model."""
    if call.error:
        return f"Refused: {call.error.message}"
    if call.value is not ABSENT:
        text = call.value if type(call.value) is str else ordered_json_text(call.value)
        sources = f" Sources: {json_text(json_form(call.citations))}" if call.citations else ""
        return text + sources
    if call.request.__traits__.commutes:  # what it finds there may differ at the commit
        return "Done."
    changes = brief_json(_shown_changes(call))
    if not changes:
        return "Done, with no change to show."
    shown = changes[:_SHOWN_CHANGES]
    more = f", and {len(changes) - len(shown):,} more" if len(changes) > len(shown) else ""
    return f"Done. Changes: {json_text(shown)}{more}"


def digest_of(call: Call) -> str | None:
    """Of the answer that must be the same at the commit, or `None` if that is not asked."""
    if call.digest or call.error or not call.told or call.kind == "outside_lookup":
        return call.digest
    if call.kind == "view":
        return fingerprint(call.value)
    if call.value is not ABSENT:  # code is given the value, which may hold more than its text shows
        return fingerprint([ordered_json_text(call.value), call.value, json_form(call.citations)])
    changes = [] if call.request.__traits__.commutes else _shown_changes(call).as_json()
    # Sorted, because a Table's changes are in the order in which its rows were fetched.
    return fingerprint(sorted(map(json_text, changes)))


def _shown_changes(call: Call) -> Changes:
    before, after, steps = call.before, call.after, call.changes
    if call.sight:
        before = call.sight.part(before)
        after, steps = exact_diff(before, call.sight.part(after))
    return changes_between(before, after, steps)


def citations_in(calls: Iterable[Call]) -> tuple[Citation, ...]:
    return tuple(dict.fromkeys(each for call in calls for each in call.citations))
