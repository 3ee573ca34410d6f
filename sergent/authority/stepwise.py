"""Tries a plan one call at a time. A Transaction and its replay both use this.

Each Operation gets a fork of its own, and its outcome is sealed, so one that is refused halfway
leaves nothing behind. Nothing tracks what a call reads. A replay asks each call again, and compares
the answer with a digest of the one that its caller was given.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from sergent.authority.call import NOT_ALLOWED, Call, digest_of, looked_up, refused
from sergent.authority.rehearsal import (
    REFUSALS,
    Invariants,
    PlanRules,
    Rehearsal,
    Stretch,
    admit_one,
    new_scene,
    operation_id,
    seal_fork,
    validate_types,
)
from sergent.errors import Conflict, Reject
from sergent.proposals.context import Context, Effect, Inputs, reported_to
from sergent.proposals.operation import Operation
from sergent.scene.diff import seal_changes
from sergent.scene.shapes import fork
from sergent.scene.steps import apply_changes
from sergent.scene.validators import FIELDS_ONLY
from sergent.tuples import new_tuple
from sergent_observability import RunError


class Stepwise(NamedTuple):
    """Answers calls that start from the sealed Scene `base`. A fault in a hook is raised."""

    rules: PlanRules
    all_invariants: Sequence[Invariants]
    base: Any
    inputs: Inputs

    def answer(self, call: Call, scene: Any) -> Call:
        """`call`, answered on `scene`. Any answer that it had before is replaced."""
        if call.kind == "operation":
            return self._apply(call, scene)
        asked = Call(*call[:5], told=call.told)
        if call.kind == "view":
            text = self.rules.render_view(scene, self.inputs._replace(intent=None))
            return asked._replace(value=text)
        visibility = self.rules.visibility
        return looked_up(asked, visibility.part(scene) if visibility else scene, self.inputs)

    def _apply(self, call: Call, before: Any) -> Call:
        rules, operation = self.rules, call.request
        effects: list[Effect] = []
        try:
            if type(operation).admit is not Operation.admit:
                admit_one(operation, fork(self.base), self.inputs, call.place)
            scene = fork(before)
            context: Context[Any] = Context(self.inputs, scene, call.place, effects)
            own = operation if type(operation) in rules.decoder.flat_classes else fork(operation)
            if (returned := own.apply(scene, context)) is not None:
                scene = new_scene(rules, operation, returned)
            after, changes = seal_fork(self.all_invariants, before, scene)
            _validate_fields(self.all_invariants, before, after)
            if rules.visibility:
                rules.visibility.refuse_hidden(before, changes)
        except REFUSALS as error:
            call = refused(Call(*call[:5], told=call.told), error)
            # The real reason could reveal that a hidden row exists.
            return (
                call._replace(error=RunError(Reject.kind, NOT_ALLOWED))
                if rules.visibility
                else call
            )
        answer = reported_to(context), (), None, before, after, changes, tuple(effects)
        return new_tuple(Call, (*call[:5], *answer, rules.visibility, call.told, None))

    def replay(
        self, calls: Iterable[Call], *, compare: bool, only_needed: bool = False
    ) -> list[Call]:
        """Answer each call again, in order. Refused calls and outside lookups stay as they are.

        It raises `Reject` at the first accepted Operation that is now refused. With `compare` it
        raises `AnswerChanged` at the first answer that has changed. With `only_needed` it skips the
        lookups and views that are not compared.
        """
        replayed, scene, index = [], self.base, 0
        for call in calls:
            told = digest_of(call) if compare else None
            locations = only_needed or call.error or call.kind == "outside_lookup"
            try:
                new = self.answer(call, scene) if call.is_planned or told or not locations else call
            except Exception as error:
                if told and call.kind != "operation":  # it worked before, so what it read has gone
                    raise AnswerChanged(call, index) from error
                raise
            if call.is_planned and new.error:
                raise self._no_longer_holds(new, new.error, index)
            if told and told != digest_of(new):
                raise AnswerChanged(call, index)
            replayed.append(new)
            scene = new.after if new.is_planned else scene
            index += call.kind != "view"
        return replayed

    def _no_longer_holds(self, call: Call, error: RunError, index: int) -> Reject:
        about = {"index": index, "call": call.name}
        return Reject(
            f"Call {index + 1} ({call.name}) was refused: {error.message}",
            kind=error.kind,
            metadata=about | {"operation_id": operation_id(self.inputs.run_id, call.place)},
        )


def _validate_fields(all_invariants: Sequence[Invariants], before: Any, after: Any) -> None:
    """Validate field types only. Unfinished work may break the validators of whole records."""
    token = FIELDS_ONLY.set(True)
    try:
        validate_types(all_invariants, before, after)
    finally:
        FIELDS_ONLY.reset(token)


class AnswerChanged(Conflict):
    """A call's answer has changed since it was given. `index` is its index in `tx.steps`."""

    def __init__(self, call: Call, index: int) -> None:
        is_view = call.kind == "view"
        what = "The view" if is_view else f"The answer to call {index + 1} ({call.name})"
        super().__init__(f"{what} has changed since it was given. Start again.")
        self.call = {"index": None if is_view else index, "call": call.name}


def combined_rehearsal(base: Any, calls: Iterable[Call]) -> Rehearsal:
    """The outcome of the accepted Operations, as if they had been applied as one plan."""
    planned = [call for call in calls if call.is_planned]
    non_commuting: list[Stretch] = []
    non_commuting_effects: list[Effect] = []
    if not planned:
        return Rehearsal(base, (), (), non_commuting, non_commuting_effects)
    for commutes, group in groupby(planned, lambda call: call.request.__traits__.commutes):
        stretch = list(group)
        if not commutes:
            non_commuting.append(_from_first_to_last(stretch))
            non_commuting_effects += [effect for call in stretch for effect in call.effects]
    is_one_stretch = non_commuting and len(stretch) == len(planned)
    whole = non_commuting[0] if is_one_stretch else _from_first_to_last(planned)
    effects = tuple(effect for call in planned for effect in call.effects)
    return Rehearsal(whole.after, whole.changes, effects, non_commuting, non_commuting_effects)


def _from_first_to_last(calls: Sequence[Call]) -> Stretch:
    first, last = calls[0], calls[-1]
    if first is last:
        return Stretch(first.before, first.after, first.changes)
    # This equals `last.after`, but is faster to diff. A Table that is one update away from its base
    # is diffed by its changed rows, and any other by all of its pages.
    after = apply_changes(first.before, [step for call in calls for step in call.changes])
    return Stretch(first.before, *seal_changes(first.before, after))
