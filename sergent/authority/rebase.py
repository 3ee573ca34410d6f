"""Decides, under the commit lock, what a Patch commits on the current head.

If nothing has changed since its dry run, that outcome commits as it is. Otherwise the plan is
replayed on the head, and commits only if all of these hold:

- The replay passes admission, validation and the checks.
- The rows that the plan writes are as they were at its base, unless a rebase function decides.
- Under `rebase="view"`, all that the model was told is still true.
- A plan that was stored or approved, called `shown` here, does exactly what its preview said.

Resuming a Patch as a Transaction makes the same tests, apart from the final checks.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sergent.authority.call import Call
from sergent.authority.committer import Checked, Committer
from sergent.authority.patch import (
    Patch,
    ProposedPlan,
    guarded_rows,
    outcome_fingerprint,
    row_in_brief,
)
from sergent.authority.patch_merging import merged, with_base_texts
from sergent.authority.rehearsal import (
    PlanRules,
    Rehearsal,
    admit,
    check_plan,
    check_target,
    rehearse,
    verify,
)
from sergent.authority.rows import Patterns, conflict_over, conflicts_in, row_json
from sergent.authority.snapshot import Version
from sergent.authority.stepwise import AnswerChanged, Stepwise, combined_rehearsal
from sergent.errors import Conflict, Failure, Reject
from sergent.proposals.decoding import DecodeError
from sergent.proposals.operation import wire_form
from sergent.scene.equality import same
from sergent.scene.fetching import fetch_scope
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import json_path, json_text
from sergent.scene.json_keys import path_from_json
from sergent.scene.paths import value_at
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork
from sergent.scene.source_scene import prefetch
from sergent.scene.steps import DiffStep
from sergent.tuples import new_tuple


def check_patch(
    committer: Committer,
    rules: PlanRules,
    patch: Patch[Any],
    head: Version,
    *,
    stored: bool,
    approved: bool,
    old_base: Version | None = None,
) -> Checked:
    """The value to commit on `head`, or else a `Conflict` or another `Failure`.

    A stored or approved Patch must do exactly what its preview showed. `old_base` comes from
    `stored_base`.
    """
    proposed = patch._proposed
    moved = head.revision != proposed.base.revision
    if not (moved or stored or committer.source):  # a Source can change at any time
        after, changes, effects, _, _ = patch._rehearsal
        return new_tuple(Checked, ("exact", after, changes, effects, proposed.plan, proposed.wire))
    with _replaying(committer, proposed.base, head):
        rules = _as_strict_as(committer, rules)
        with fetch_scope(rules.max_rows_read) if committer.source else nullcontext():
            shown = stored or approved
            seen = head
            if shown or not callable(rules.rebase):
                seen = with_base_texts(committer, patch, head, old_base)
            proposed, replay = _rebase(
                committer, rules, patch, seen, head, stored=stored, shown=shown
            )
    if committer.source and not (moved or stored):
        moved = seen is not head or not _are_same_steps(patch._rehearsal.changes, replay.changes)
    return Checked("rebased" if moved else "exact", *replay[:3], proposed.plan, proposed.wire)


def _are_same_steps(rehearsed: Sequence[DiffStep], replayed: Sequence[DiffStep]) -> bool:
    return len(rehearsed) == len(replayed) and all(
        old.path == new.path and same(old.after, new.after)
        for old, new in zip(rehearsed, replayed, strict=True)
    )


def _as_strict_as(committer: Committer | None, rules: PlanRules) -> PlanRules:
    """The rules to replay by.

    A Source changes without a new revision, so there `policy="strict"` has to compare the answers
    too.
    """
    is_strict = committer and committer.source and committer.policy == "strict"
    return rules._replace(rebase="view") if is_strict else rules


def resumed_calls(
    committer: Committer | None, stepwise: Stepwise, patch: Patch[Any], head: Version
) -> list[Call]:
    """A Patch's calls, answered on `head`. It conflicts as a commit would, but runs no check."""
    proposed, compare = patch._proposed, _as_strict_as(committer, stepwise.rules).rebase == "view"
    calls, replayed, refusal = proposed.calls, [], None
    if calls is None:
        view = patch._document["view"]
        seen = [Call("view", {"call": "view"}, digest=view)] if view and compare else []
        planned = enumerate(zip(proposed.plan, proposed.wire, strict=True))
        made = [Call("operation", wire, op, place=n, told=False) for n, (op, wire) in planned]
        calls = tuple(call._replace(number=n) for n, call in enumerate(seen + made))
    with _replaying(committer, proposed.base, head):
        try:
            check_target(stepwise.rules.target_exists, head.value, proposed.inputs)
            replayed = stepwise.replay(calls, compare=compare)
        except Exception as error:
            refusal = error
        replay = combined_rehearsal(head.value, replayed)
        conflicts = conflicts_with_shown(patch, head.value, replay)
        if conflicts or isinstance(refusal, Failure):
            raise _explained(conflicts, refusal, proposed.base.revision)
        if refusal:
            raise refusal
        _check_as_shown(committer.rows if committer else (), patch, head.value, replay)
    return [call._replace(told=True) for call in replayed]


def base_to_resume(
    committer: Committer,
    stepwise: Stepwise,
    patch: Patch[Any],
    head: Version,
    old_base: Version | None,
) -> Version:
    """The version to resume a Patch on.

    That is `head`, unless another writer has changed one of its Texts. The work then goes on with
    the old Text, and is merged at the commit.
    """
    seen = with_base_texts(committer, patch, head, old_base)
    if seen is head:
        return head
    calls = resumed_calls(committer, stepwise._replace(base=seen.value), patch, seen)
    with _replaying(
        committer, patch._proposed.base, head
    ):  # report an overlap now, and not at the commit
        merged(
            stepwise.all_invariants,
            patch,
            combined_rehearsal(seen.value, calls),
            seen.value,
            head.value,
        )
    return seen if committer.source else old_base or patch._proposed.base


@contextmanager
def _replaying(committer: Committer | None, base: Version, head: Version) -> Iterator[None]:
    """Wraps a replay on `head` of a plan made on `base`.

    It refuses a stale base under `policy="strict"`, and adds the two revisions to any `Conflict`.
    """
    if committer and committer.policy == "strict" and head.revision != base.revision:
        raise Failure(
            f"The Scene has moved from revision {base.revision} to {head.revision}. "
            'Start a new Run, or give the authority policy="rebase".',
            kind="stale_patch",
            metadata={"base_revision": base.revision, "current_revision": head.revision},
        )
    try:
        yield
    except Conflict as conflict:
        call = {"call": conflict.call} if isinstance(conflict, AnswerChanged) else {}
        conflict.metadata |= {
            "base_revision": base.revision,
            "current_live_revision": head.revision,
            "scene_metadata": {"conflicts": conflict.conflicts} | call,
        }
        raise


def _rebase(
    committer: Committer,
    rules: PlanRules,
    patch: Patch[Any],
    seen: Version,
    head: Version,
    *,
    stored: bool,
    shown: bool,
) -> tuple[ProposedPlan, Rehearsal]:
    """Replay the plan and test it.

    Returns the plan, perhaps with new operands, and its outcome. The replay runs on `seen`, which
    is `head` unless a Text has to be merged.
    """
    proposed, current, replay, landed = patch._proposed, seen.value, None, None
    refusal: Exception | None = None
    by_function = callable(rules.rebase) and not shown
    rehearsed_rows = {} if stored else guarded_rows(committer.rows, patch._rehearsal)
    if committer.source:
        prefetch(current, rehearsed_rows)
    try:
        check_target(rules.target_exists, current, proposed.inputs)
        if by_function:
            proposed = _with_new_operands(rules, patch, current)
        all_invariants = committer.invariants, rules.invariants
        replay = _replay(
            Stepwise(rules, all_invariants, current, proposed.inputs.detached()), proposed
        )
        landed = (
            replay if seen is head else merged(all_invariants, patch, replay, current, head.value)
        )
        verify(all_invariants, head.value, landed.after, landed.changes)
    except Exception as error:  # raised below, unless changed rows explain it better
        if isinstance(error, Conflict) and not isinstance(error, AnswerChanged):
            raise
        refusal = error

    conflicts = []
    if shown:
        conflicts = conflicts_with_shown(patch, current, replay)
    elif not by_function:
        rows = guarded_rows(committer.rows, replay) if replay else {}
        conflicts = conflicts_in(rows | rehearsed_rows, proposed.base.value, current)
    # A Transaction's Patch may be stored before its final checks. If they fail on its own base,
    # that is a plain refusal and not a conflict.
    is_unjudged = stored and proposed.calls is not None and head.revision == proposed.base.revision
    if refusal and is_unjudged and not conflicts:
        raise refusal
    if conflicts or isinstance(refusal, Failure):
        conflict = _explained(conflicts, refusal, proposed.base.revision)
        if shown and callable(rules.rebase):
            conflict.message += " An approved or stored plan is not given to the rebase function."
        raise conflict
    if rules.rebase == "view" and not _view_holds(rules, patch, seen, shown=shown):
        raise Conflict("What the model was shown has changed since. Start a new Run.")
    if refusal:
        raise refusal
    assert replay and landed
    if shown:
        _check_as_shown(committer.rows, patch, current, replay)
    return proposed, landed


def _replay(stepwise: Stepwise, proposed: ProposedPlan) -> Rehearsal:
    rules, all_invariants, current, inputs = stepwise
    if proposed.calls is None:
        admit(rules, current, proposed.plan, inputs)
        return rehearse(rules, current, proposed.plan, inputs, all_invariants)
    compare = rules.rebase == "view"
    calls = stepwise.replay(proposed.calls, compare=compare, only_needed=True)
    check_plan(rules, current, proposed.plan, inputs)
    return combined_rehearsal(current, calls)


def _check_as_shown(rows: Patterns, patch: Patch[Any], current: object, replay: Rehearsal) -> None:
    """Raise `Conflict` unless the replay changes and emits what the Patch's preview showed."""
    shown = patch._document["outcome"]
    if all(shown != outcome_fingerprint(replay, by_position=old) for old in (False, True)):
        raise Conflict(
            "The Patch would now change or emit something else than its preview showed. "
            "Start a new Run.",
            conflicts=_unshown(rows, patch, current, replay),
        )


def _view_holds(rules: PlanRules, patch: Patch[Any], head: Version, *, shown: bool) -> bool:
    """Whether the view of a one-plan Run is the same on `head` as the one that its model saw."""
    if (patch._document["view"] if shown else patch._view) is None:
        return True
    try:
        view = rules.render_view(head.value, patch._proposed.inputs._replace(intent=None))
    except Exception:  # it worked on the base, so something that it reads has gone
        return False
    if not shown:
        return view == patch._view
    views = [view]
    if head.revision == patch.base_revision:  # 0.1.0 sorted even an OrderedDict's keys
        with suppress(ValueError):
            views.append(json_text(json.loads(view)))
    return patch._document["view"] in map(fingerprint, views)


def _explained(conflicts: list[dict[str, Any]], refusal: Exception | None, base: int) -> Conflict:
    """The `Conflict` that reports the changed rows, the replay's refusal, or both."""
    if not isinstance(refusal, Failure):
        return conflict_over(conflicts, base)
    if isinstance(refusal, AnswerChanged):
        refusal.conflicts = conflicts
        refusal.message += f" {conflict_over(conflicts, base).message}" if conflicts else ""
        return refusal
    message = f"The plan no longer holds on the current Scene. {refusal.message}"
    conflict = conflict_over(conflicts, base) if conflicts else Conflict(message)
    details = {"kind": refusal.kind, "message": refusal.message, "metadata": refusal.metadata}
    conflict.metadata["validation_error"] = details
    return conflict


def _with_new_operands(rules: PlanRules, patch: Patch[Any], current: object) -> ProposedPlan:
    """Call the user's rebase function, and validate the Operations that it returns."""
    proposed = patch._proposed
    assert callable(rules.rebase)
    returned = rules.rebase(patch, fork(proposed.base.value), fork(current))
    if not isinstance(returned, Iterable):
        raise TypeError(f"A rebase function returns the plan's Operations, not {returned!r}.")
    plan = seal(tuple(returned))
    if list(map(type, plan)) != list(map(type, proposed.plan)):
        raise Reject("A rebase function must return the same calls in the same order.")
    for step in plan:  # `model_copy` takes a misspelt name too
        if unknown := vars(step).keys() - dir(type(step)) - type(step).model_fields.keys():
            raise Reject(f"The rebase function set {min(unknown)!r}, which is no operand.")
    wire = [
        step if same(old, new) else wire_form(fork(new))
        for old, new, step in zip(proposed.plan, plan, proposed.wire, strict=True)
    ]
    try:
        rules.decoder.decode({"operations": wire})  # `model_copy` validates nothing
    except DecodeError as misfit:
        raise Reject(f"The rebase function gave a bad operand. {misfit.problem}.") from None
    if proposed.calls is None:
        return proposed._replace(plan=plan, wire=wire)
    rewritten = iter(plan)
    calls = (c._replace(request=next(rewritten)) if c.is_planned else c for c in proposed.calls)
    return proposed._replace(plan=plan, wire=wire, calls=tuple(calls))


def conflicts_with_shown(
    patch: Patch[Any], current: object, replay: Rehearsal | None
) -> list[dict[str, Any]]:
    """The rows whose value in `current` does not match the fingerprint in the Patch's JSON."""
    # A stored path has JSON keys. The replay supplies the real ones, UUIDs say, without a search.
    paths = [step.path for each in replay.non_commuting for step in each.changes] if replay else []
    prefixes = {path[:end] for path in paths for end in range(len(path) + 1)}
    known = {tuple(json_path(prefix)): prefix for prefix in prefixes}
    conflicts = []
    for row in patch._document["rows"]:
        path = known.get(tuple(row["path"])) or path_from_json(current, row["path"])
        if fingerprint(value_at(current, path)) != row["fingerprint"]:
            told = {side: fork(row[side]) for side in ("path", "base", "proposed")}
            conflicts.append(told | {"current": row_json(current, path)})
    return conflicts


def _unshown(
    rows: Patterns, patch: Patch[Any], current: object, replay: Rehearsal
) -> list[dict[str, Any]]:
    """The rows that the replay writes differently from the preview.

    `base` is `None` for a row that the preview did not have.
    """
    shown = {tuple(row["path"]): row for row in patch._document["rows"]}
    conflicts, as_shown = [], row_in_brief if "texts" in patch._document else row_json
    for row in guarded_rows(rows, replay):
        path, proposed = json_path(row), as_shown(replay.after, row)
        told = shown.get(tuple(path))
        if told is None or told["proposed"] != proposed:
            sides = {"current": row_json(current, row), "proposed": proposed}
            conflicts.append({"path": path, "base": fork(told["base"]) if told else None} | sides)
    return conflicts
