"""Tries a whole plan on one version of a Scene. The dry run and a rebase both use this.

There are three steps: `admit` judges the plan against the base, `rehearse` applies it to a fork and
seals the outcome, and `verify` validates and checks that outcome. A refusal raises `Reject`.

Throughout, `all_invariants` lists the `Invariants` that the plan must satisfy: the authority's, if
there is one, and then the Run's own.
"""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import BaseModel, ValidationError

from sergent.errors import Failure, Reject
from sergent.ids import derived_id
from sergent.proposals.context import Context, Effect, Inputs
from sergent.proposals.decoding import PlanDecoder
from sergent.proposals.hooks import Problems, problems_from, refusal_over, refuse_if_any
from sergent.proposals.operation import Operation
from sergent.scene.changes import Transition
from sergent.scene.diff import seal_changes
from sergent.scene.equality import same
from sergent.scene.fetching import TooManyRows
from sergent.scene.shapes import children, fork, shape_of
from sergent.scene.steps import DiffStep
from sergent.scene.validation import SceneType
from sergent.tuples import new_tuple

Plan = tuple["Operation[Any]", ...]
REFUSALS = (Reject, KeyError, ValidationError)
"""What a hook may raise to refuse. `reason_for` tells a refusal from a fault in the code."""
_commutes = attrgetter("__traits__.commutes")

ON_REHEARSAL: ContextVar[Callable[[Any], Callable[[Any], None]] | None] = ContextVar(
    "on_rehearsal", default=None
)
"""Set by a caller that tracks objects through a plan by their identity, which a diff does not show.

It is called with the fork before the first Operation. The function that it returns is called with
the fork after the last.
"""


class Invariants(NamedTuple):
    """The type and the checks that a Scene must satisfy, as one Run or one authority sets them."""

    scene_type: SceneType
    checks: Sequence[Callable[[Transition[Any]], Problems]]


class Visibility(Protocol):
    """The part of a Scene that a model may see and change, where that is not all of it."""

    def part(self, sealed: Any) -> Any:
        """The sealed Scene without its hidden parts."""

    def refuse_hidden(self, scene: Any, changes: Sequence[DiffStep]) -> None:
        """Raise `Reject` if the changes touch what is hidden in `scene`."""


class PlanRules(NamedTuple):
    """What the commit path needs to know of a Toolkit."""

    invariants: Invariants
    target_exists: Callable[[Any, Any], bool] | None
    check_plan: Callable[[Any, Plan, Context[Any]], Problems] | None
    rebase: Literal["rows", "view"] | Callable[[Any, Any, Any], Iterable[Operation[Any]]]
    render_view: Callable[[Any, Inputs], str]
    decoder: PlanDecoder
    visibility: Visibility | None
    max_rows_read: int


class Stretch(NamedTuple):
    """What a sequence of consecutive non-commuting Operations did."""

    before: Any
    after: Any
    changes: tuple[DiffStep, ...]


class Rehearsal(NamedTuple):
    """The sealed outcome of applying a plan."""

    after: Any
    changes: tuple[DiffStep, ...]
    effects: tuple[Effect, ...]
    # What the non-commuting Operations changed and emitted. Only this is tested for conflicts and
    # held to the preview. A commuting Operation need only keep its operands.
    non_commuting: Sequence[Stretch]
    non_commuting_effects: Sequence[Effect]


class CheckFailed(Reject):
    """A refusal by one or more checks. It remembers which problems only an authority's found."""

    of_authority: Sequence[str] = ()


def scene_types(all_invariants: Sequence[Invariants]) -> list[Any]:
    return [each.scene_type.annotation for each in all_invariants]


def operation_id(run_id: str, place: int) -> str:
    return derived_id("op", f"{run_id}/{place}")


def admit(rules: PlanRules, base: object, plan: Plan, inputs: Inputs) -> None:
    """Call each Operation's `admit`, and then `check_plan`, all against the base."""
    scene = None
    for index, operation in enumerate(plan):
        if type(operation).admit is not Operation.admit:
            scene = fork(base) if scene is None else scene
            try:
                admit_one(operation, scene, inputs, index)
            except REFUSALS as error:
                _refuse(error, operation, index, inputs)
                raise
    check_plan(rules, base, plan, inputs)


def admit_one(operation: Operation[Any], scene: object, inputs: Inputs, place: int) -> None:
    context: Context[Any] = Context(inputs, scene, f"admit {place}")
    if problems := problems_from(fork(operation).admit, scene, context):
        raise Reject("; ".join(problems))


def check_plan(rules: PlanRules, base: object, plan: Plan, inputs: Inputs) -> None:
    if rules.check_plan:
        scene = fork(base)
        problems = problems_from(
            rules.check_plan, scene, fork(plan), Context(inputs, scene, "plan")
        )
        refuse_if_any(problems, "The plan was refused")


def check_target(exists: Callable[[Any, Any], bool] | None, base: object, inputs: Inputs) -> None:
    if exists and inputs.target is not None and not exists(fork(base), fork(inputs.target)):
        message = "The Target is not in the Scene. Choose another, and start a new Run."
        raise Failure(message, kind="patch_validation")


def rehearse(
    rules: PlanRules,
    base: Any,
    plan: Plan,
    inputs: Inputs,
    all_invariants: Sequence[Invariants],
    places: Sequence[int] | None = None,
) -> Rehearsal:
    """Apply the plan, in order, to one fork of `base`, and seal the outcome.

    A diff is taken at each switch between commuting and non-commuting Operations, to tell their
    changes apart. `places` gives each Operation's `Call.place`, if that is not its index.
    """
    scene, after, index = fork(base), base, 0
    flat = rules.decoder.flat_classes
    on_start = ON_REHEARSAL.get()
    on_end = on_start(scene) if on_start else None
    effects: list[Effect] = []
    non_commuting: list[Stretch] = []
    non_commuting_effects: list[Effect] = []
    for commutes, stretch in groupby(plan, _commutes):
        emitted: list[Effect] = []
        for operation in stretch:
            try:
                own = operation if type(operation) in flat else fork(operation)
                place = places[index] if places else index
                returned = own.apply(scene, Context(inputs, scene, place, emitted))
            except REFUSALS as error:
                _refuse(error, operation, index, inputs)
                raise
            if returned is not None:
                scene = new_scene(rules, operation, returned)
            index += 1
        start, (after, changes) = after, seal_fork(all_invariants, after, scene)
        effects += emitted
        if not commutes:
            non_commuting.append(new_tuple(Stretch, (start, after, changes)))
            non_commuting_effects += emitted
    if on_end:
        on_end(scene)
    if start is not base:  # an earlier stretch changed something too, so diff the whole plan
        after, changes = seal_changes(base, after)
    return new_tuple(
        Rehearsal, (after, changes, tuple(effects), non_commuting, non_commuting_effects)
    )


def seal_fork(
    all_invariants: Sequence[Invariants], before: Any, changed: Any
) -> tuple[Any, tuple[DiffStep, ...]]:
    """As `seal_changes`, after converting each dict that is declared a `Table` into one."""
    for scene_type, _ in all_invariants:
        if scene_type.has_tables:
            changed = scene_type.with_tables(changed, sealed=False)
    return seal_changes(before, changed)


def new_scene(rules: PlanRules, operation: Operation[Any], returned: object) -> object:
    """Check that what `apply` returned can be the new Scene."""
    if not rules.invariants.scene_type.fits(returned):
        raise TypeError(
            f"{type(operation).__name__}.apply returned {reprlib.repr(returned)}. "
            "Return None, or a new Scene."
        )
    return returned


def validate_types(all_invariants: Sequence[Invariants], before: Any, after: Any) -> None:
    validated = None
    for scene_type, _ in all_invariants:
        if scene_type.annotation != validated:
            scene_type.validate(after, before)
            validated = scene_type.annotation


def verify(
    all_invariants: Sequence[Invariants], before: Any, after: Any, changes: Sequence[DiffStep]
) -> None:
    """Validate sealed `after`, then run every check on a Transition of its own."""
    validate_types(all_invariants, before, after)
    problems: list[str] = []
    for _, checks in all_invariants:
        start_of_own = len(problems)  # a Run's own checks come last
        for check in checks:
            try:
                problems += problems_from(check, Transition(before, after, changes))
            except TooManyRows:  # a limit was passed, which is not a failed check
                raise
            except Reject as refusal:
                problems.append(refusal.message)
    if problems:
        failed = refusal_over(list(dict.fromkeys(problems)), "A check failed", CheckFailed)
        failed.of_authority = [each for each in problems if each not in problems[start_of_own:]]
        raise failed


def authority_problems_in(refusal: Reject) -> Sequence[str]:
    """The problems that only an authority's checks found, and not the Run's own."""
    return refusal.of_authority if isinstance(refusal, CheckFailed) else ()


def reason_for(error: Exception, call: BaseModel) -> str | None:
    """Why a call was refused, or `None` for a KeyError that is a fault in the code."""
    if isinstance(error, Reject):
        return error.message
    if isinstance(error, ValidationError):  # raised by a row's constructor or by an assignment
        first = error.errors()[0]
        return f"{'.'.join(map(str, (error.title, *first['loc'])))}: {first['msg']}"
    if error.args and _holds(call, error.args[0]):
        return f"There is no {error.args[0]!r}."
    return None


def _refuse(error: Exception, operation: Operation[Any], index: int, inputs: Inputs) -> None:
    """Raise `Reject` if `error` is a refusal. Return if it is a fault, for the caller to raise."""
    if (reason := reason_for(error, operation)) is None:
        return
    call = operation.__traits__.call
    about = {"index": index, "call": call, "operation_id": operation_id(inputs.run_id, index)}
    limit = error.metadata if isinstance(error, TooManyRows) else {}
    raise Reject(
        f"Operation {index + 1} ({call}) was refused: {reason}",
        kind=getattr(error, "kind", None),
        metadata=about | limit,
    ) from error


def _holds(operand: Any, key: object) -> bool:
    """Whether `key` occurs anywhere in `operand`. A KeyError for it is then a refusal."""
    parts = operand if shape_of(type(operand)).kind == "set" else children(operand).values()
    with contextlib.suppress(TypeError):  # a key that cannot be copied is no operand
        if same(operand, key) or (isinstance(operand, str) and operand == key):
            return True
    return any(_holds(part, key) for part in parts)
