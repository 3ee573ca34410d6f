"""`Patch`: a rehearsed plan, ready to commit now or after a review.

A Patch in the process that made it holds its base and its outcome. Its JSON, `_document`, holds
only the Operations, a preview, and fingerprints of the rows and the outcome. Those let a later
commit prove that it does what was shown. `patch_text.py` reads that JSON back.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from sergent.authority.call import Call
from sergent.authority.call_text import dump_call
from sergent.authority.rehearsal import Plan, Rehearsal
from sergent.authority.rows import Patterns, row_json, rows_changed
from sergent.authority.snapshot import Version
from sergent.authority.target_codec import TargetCodec
from sergent.authority.texts import base_texts, changes_text, may_merge
from sergent.proposals.context import Effect, Inputs
from sergent.proposals.operation import Operation
from sergent.scene.changes import Changes, changes_between, stored_json
from sergent.scene.diff import diff_by_position
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import is_shown, json_form, json_path
from sergent.scene.paths import Path, value_at
from sergent.scene.shapes import fork
from sergent.scene.steps import Move, Place, as_change, changes_data
from sergent.scene.text.passages import is_spliced
from sergent.scene.text.splices import LONG
from sergent_observability.text import clipped

S = TypeVar("S")
PLAN_FORMAT = "sergent.patch.v1"
"""The format for a Run of one plan. It is kept so that earlier releases can read those Patches."""
CALLS_FORMAT = "sergent.patch.v2"
"""For a plan built call by call.

It adds `calls` and `next_place`, and may have no Operation, Intent or view.
"""
TEXT_FORMAT = "sergent.patch.v3"
"""For a plan that changes a Text. It adds `texts`, and shows a long Text's splices only."""
_ROW_TEXT_CHARS = 200


class ProposedPlan(NamedTuple):
    """A plan with all that a replay needs. A Patch read from text has no `base.value`."""

    base: Version
    inputs: Inputs
    plan: Plan
    wire: Sequence[Mapping[str, Any]]
    """The Operations as the model wrote them, which decode to `plan` again."""
    calls: tuple[Call, ...] | None = None
    """If the plan was built in a Transaction: its Operations, lookups and refusals, in order."""
    next_place: int = 0
    """The `Call.place` for the next Operation, which must not reuse that of a dropped one."""

    @property
    def places(self) -> Sequence[int]:
        if self.calls is None:
            return range(len(self.plan))
        return [call.place for call in self.calls if call.is_planned]


class Patch(Generic[S]):
    """A plan that has been tried on its base revision, and can be committed later.

    Get one from `result.patch` or `tx.patch`. Show its `preview` to a person, and keep it as text
    with `to_json()`. Then commit it with `commit_patch`, or go on working on it with
    `begin(patch=...)`. It is not an RFC 6902 JSON Patch, which `changes.json_patch()` gives.
    """

    _message: str | None = None
    """The `terminal_message` for its commit. `best_of` uses it to pass on its winner's."""

    def __init__(
        self,
        proposed: ProposedPlan,
        rehearsal: Rehearsal,
        view: str | None,
        rows: Patterns,
        targets: TargetCodec,
        scene_types: Sequence[Any] = (),
    ) -> None:
        self._scene_types = scene_types
        """The annotations that say which strings are Texts."""
        self._proposed = proposed
        self._rehearsal = rehearsal
        self._view = view
        """What a Run of one plan showed its model. A Transaction's view is among its calls."""
        self._patterns = rows
        self._targets = targets

    @property
    def run_id(self) -> str:
        """The ID of the Run that made it. The Patch commits under this ID, and so at most once."""
        return self._proposed.inputs.run_id

    @property
    def scene_id(self) -> str:
        """The ID of the Scene that it is for."""
        return self._proposed.base.scene_id

    @property
    def base_revision(self) -> int:
        """The revision that it was planned on."""
        return self._proposed.base.revision

    @property
    def operations(self) -> tuple[Operation[S], ...]:
        """Its Operations, in order."""
        return fork(self._proposed.plan)

    @property
    def request(self) -> str:
        """The request that it answers."""
        return self._proposed.inputs.request

    @property
    def target(self) -> Any:
        """The Target, or `None` if it is the whole Scene."""
        return fork(self._proposed.inputs.target)

    @property
    def intent(self) -> Any:
        """The Intent of its Run, or `None` if there was none."""
        return fork(self._proposed.inputs.intent)

    @property
    def now(self) -> datetime:
        """The time that its Operations read as `context.now`, in every replay too."""
        return self._proposed.inputs.now

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata of its Run."""
        return fork(self._proposed.inputs.metadata)

    @property
    def preview(self) -> Preview[S]:
        """What it would do: its Operations, changes and effects."""
        return Preview(self)

    @property
    def digest(self) -> str:
        """A SHA-256 hash of the whole Patch, which `to_json` and `load_patch` preserve."""
        return self._digest

    def to_json(self) -> str:
        """Write the Patch as text, to store until someone has reviewed it.

        Keep the text on the server. Its digest detects damage, but is not a signature.

        Returns:
            JSON text, which the `load_patch` of the same Run or Toolkit reads.

        Raises:
            InvalidPatch: The Target is neither a JSON value nor of a type that a hook declares.
        """
        self._targets.check(self._proposed.inputs.target)
        return json.dumps(self._document | {"digest": self.digest}, separators=(",", ":"))

    def __repr__(self) -> str:
        return f"<Patch of {self.run_id} on revision {self.base_revision}>"

    @property
    def _is_of_one_plan_run(self) -> bool:
        return self._view is not None

    def _changes(self) -> Changes:
        return changes_between(
            self._proposed.base.value, self._rehearsal.after, self._rehearsal.changes
        )

    def _effects(self) -> tuple[Effect, ...]:
        return fork(self._rehearsal.effects)

    @cached_property
    def _digest(self) -> str:
        return fingerprint(self._document)

    @cached_property
    def _document(self) -> dict[str, Any]:
        (base, inputs, _, wire, calls, next_place), rehearsal = self._proposed, self._rehearsal
        intent, changes, types = fork(inputs.intent), self._changes(), self._scene_types
        has_texts = any(changes_text(types, rehearsal.after, step) for step in rehearsal.changes)
        shown_row = row_in_brief if has_texts else row_json
        shown = stored_json(changes, types)
        document = {
            "format": PLAN_FORMAT,
            "run_id": inputs.run_id,
            "base": {"scene_id": base.scene_id, "revision": base.revision, "origin": base.origin},
            "operations": list(wire),
            "request": inputs.request,
            "target": self._targets.dump(inputs.target),
            "intent": None
            if intent is None
            else intent.model_dump(mode="json", by_alias=True, round_trip=True),
            "now": inputs.now.isoformat(),
            "zone": getattr(inputs.now.tzinfo, "key", None),
            "metadata": json_form(inputs.metadata),
            "rows": [
                {
                    "path": json_path(row),
                    "fingerprint": fingerprint(value_at(base.value, row)),
                    "base": shown_row(base.value, row),
                    "proposed": shown_row(rehearsal.after, row),
                }
                for row in guarded_rows(self._patterns, rehearsal)
            ],
            "view": None if self._view is None else fingerprint(self._view),
            "outcome": outcome_fingerprint(rehearsal),
            "preview": {
                "changes": shown,
                "json_patch": None if any(map(is_spliced, shown)) else changes.json_patch(),
                "effects": json_form(rehearsal.effects),
            },
        }
        if self._view is None or has_texts:
            dumped = None if calls is None else [dump_call(call) for call in calls]
            document |= {"format": CALLS_FORMAT, "calls": dumped, "next_place": next_place}
        if has_texts:
            document |= {"format": TEXT_FORMAT, "texts": self._dumped_texts()}
        return document

    def _base_texts(self) -> dict[Path, str]:
        """The base value of each Text that it changes. It is empty if the plan cannot be merged."""
        base, rehearsal = self._proposed.base.value, self._rehearsal
        if not may_merge(self._scene_types, rehearsal.after, rehearsal.changes, rehearsal.effects):
            return {}
        bound = {step.path for stretch in rehearsal.non_commuting for step in stretch.changes}
        paths = [step.path for step in rehearsal.changes if step.path in bound]
        return base_texts(base, paths, guarded_rows(self._patterns, rehearsal))

    def _dumped_texts(self) -> list[dict[str, Any]]:
        """The paths of `_base_texts`.

        For a Source, which has no past revisions, their values too.
        """
        base, texts = self._proposed.base, self._base_texts().items()
        if not base.fetches:
            return [{"path": json_path(path)} for path, _ in texts]
        return [
            {"path": json_path(p), "base": text} for p, text in texts if is_shown(base.value, p)
        ]


class Preview(Generic[S]):
    """What a plan would do, to show to whoever approves it.

    An `approve` function is given one. In a Patch that was loaded from text, the values of the
    changes and effects are in their JSON form.
    """

    def __init__(self, patch: Patch[S]) -> None:
        self._patch = patch

    @property
    def operations(self) -> tuple[Operation[S], ...]:
        """The Operations, in order."""
        return self._patch.operations

    @property
    def changes(self) -> Changes:
        """What they would change in the Scene."""
        return self._patch._changes()

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The effects that they would emit."""
        return self._patch._effects()

    @property
    def run_id(self) -> str:
        """The ID of the Run or Transaction that made the plan."""
        return self._patch.run_id

    @property
    def digest(self) -> str:
        """The digest of the Patch. Keep it with an approval, to tell exactly what was approved."""
        return self._patch.digest

    def __repr__(self) -> str:
        return f"Preview(operations={self.operations}, {self.changes}, effects={self.effects})"


def patch_of(preview: Preview[S]) -> Patch[S]:
    return preview._patch


def plan_of(patch: Patch[Any]) -> ProposedPlan:
    return patch._proposed


def rehearsal_of(patch: Patch[Any]) -> Rehearsal:
    return patch._rehearsal


def scene_types_of(patch: Patch[Any]) -> Sequence[Any]:
    return patch._scene_types


def is_of_one_plan_run(patch: Patch[Any]) -> bool:
    """Whether a model proposed the whole plan in one reply, rather than one call at a time."""
    return patch._is_of_one_plan_run


def closing_message_of(patch: Patch[Any]) -> str | None:
    return patch._message


def set_closing_message(patch: Patch[Any], message: str | None) -> None:
    """Set the `terminal_message` of the result that committing this Patch will give."""
    patch._message = message


def document_of(patch: Patch[Any]) -> Mapping[str, Any]:
    """The JSON data of `patch.to_json()`, without the digest. Do not change it."""
    return patch._document


def sides_of(patch: Patch[Any] | Preview[Any]) -> tuple[Any, Any]:
    """The sealed Scenes before and after the plan. A Patch that was loaded from text has none."""
    live = patch._patch if isinstance(patch, Preview) else patch
    return live._proposed.base.value, live._rehearsal.after


def row_in_brief(scene: object, row: Path) -> Any:
    """A row as JSON, with its long strings cut short. It only tells people which row is meant."""

    def cut(form: Any) -> Any:
        if type(form) is dict:
            return {key: cut(part) for key, part in form.items()}
        if type(form) is list:
            return list(map(cut, form))
        return clipped(form, _ROW_TEXT_CHARS) if type(form) is str and len(form) >= LONG else form

    return cut(row_json(scene, row))


def guarded_rows(patterns: Patterns, rehearsal: Rehearsal) -> dict[Path, Any]:
    """The rows that must be unchanged since the base, each with the Scene that the plan leaves."""
    rows = (row for stretch in rehearsal.non_commuting for row in rows_changed(patterns, *stretch))
    return dict.fromkeys(rows, rehearsal.after)


def outcome_fingerprint(rehearsal: Rehearsal, *, by_position: bool = False) -> str:
    """A digest of what the non-commuting Operations change and emit.

    `by_position` computes it as 0.1.0 did, for the Patches that it stored.
    """
    outcome = []
    for before, after, steps in rehearsal.non_commuting:
        steps = diff_by_position(before, after) if by_position else steps
        bound = [step for step in steps if changes_data(step, after)]
        whole = [
            step if isinstance(step, Move | Place) else as_change(step, after) for step in bound
        ]
        # Sorted, because the changes follow the order of a mapping's keys, which may differ
        # harmlessly.
        outcome.append(sorted(map(fingerprint, whole)))
    return fingerprint([outcome, rehearsal.non_commuting_effects])
