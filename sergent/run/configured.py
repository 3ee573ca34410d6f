"""The two kinds of configured Run. Each checks its wiring, and prepares all it can, once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, Self

import attrs
from attrs.validators import instance_of
from typing_extensions import TypeVar

from sergent.authority.patch import Patch
from sergent.authority.patch_text import load_patch
from sergent.authority.rehearsal import Invariants, PlanRules
from sergent.authority.target_codec import TargetCodec
from sergent.models.client import ModelClient
from sergent.models.names import as_client
from sergent.models.request import DEFAULT_SETTINGS, ModelSettings
from sergent.proposals.context import Context
from sergent.proposals.decoding import PlanDecoder
from sergent.proposals.hooks import Problems, check_hook, check_hooks
from sergent.proposals.intent import I, IntentSource, model_intent_source
from sergent.proposals.limits import Limits
from sergent.proposals.operation import Operation
from sergent.run.prompt import Phase, intent_phase, plan_phase, render_view, sealed_examples
from sergent.scene.changes import Transition
from sergent.scene.validation import SceneType
from sergent_observability import Observer

S = TypeVar("S")
T = TypeVar("T", default=Any)

View = Callable[[S, Context[Any]], object]

_DEFAULT_LIMITS = Limits()


@attrs.frozen
class Targeting(Generic[S, T]):
    """How a Run finds its Target, and how it tells that the Target is still there.

    Without `select`, each invocation must give `target=`.
    """

    select: Callable[[S, str], T | None] | None = None
    exists: Callable[[S, T], bool] | None = None

    def __attrs_post_init__(self) -> None:
        if self.select is not None:
            check_hook("Targeting's select", self.select, "scene", "request")
        if self.exists is not None:
            check_hook("Targeting's exists", self.exists, "scene", "target")


class Planning(NamedTuple):
    phase: Phase
    decoder: PlanDecoder
    rules: PlanRules
    targets: TargetCodec
    admits: bool
    """Whether anything judges a plan before it is applied."""


class Prepared(NamedTuple):
    """What the stages need. An Intent-only Run has no `planning`, and so no path to a commit."""

    scene_type: SceneType
    intent_phase: Phase | None
    planning: Planning | None


@attrs.frozen(kw_only=True, eq=False)
class IntentOnlyRun(Generic[S, I]):
    """A Run that ends with its Intent. Make one with `configure_intent_only_run`."""

    scene_type: type[S]
    model: ModelClient
    intent: IntentSource[I]
    instructions: str = attrs.field(validator=instance_of(str))
    view: View[S] | None
    targeting: Targeting[S] | None
    limits: Limits = attrs.field(validator=instance_of(Limits))
    observers: tuple[Observer, ...]
    _prepared: Prepared = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_prepared", _prepare_common(self, None))

    def evolve(self, **changes: Any) -> Self:
        """A checked copy with some of the builder's arguments replaced."""
        return attrs.evolve(self, **changes)


@attrs.frozen(kw_only=True, eq=False)
class PlanCapableRun(Generic[S, I]):
    """A Run that may change a Scene. Make one with `configure_plan_capable_run`."""

    scene_type: type[S]
    model: ModelClient
    operations: tuple[type[Operation[S]], ...]
    intent: IntentSource[I]
    instructions: str = attrs.field(validator=instance_of(str))
    examples: tuple[tuple[str, Sequence[Operation[S]]], ...]
    view: View[S] | None
    targeting: Targeting[S] | None
    check_plan: Callable[[S, Sequence[Operation[S]], Context[Any]], Problems] | None
    checks: tuple[Callable[[Transition[S]], Problems], ...]
    rebase: Literal["rows", "view"] | Callable[[Patch[S], S, S], Iterable[Operation[S]]]
    settings: ModelSettings = attrs.field(validator=instance_of(ModelSettings))
    limits: Limits = attrs.field(validator=instance_of(Limits))
    observers: tuple[Observer, ...]
    _prepared: Prepared = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_prepared", _prepare_planning(self))

    def evolve(self, **changes: Any) -> Self:
        """A checked copy with some of the builder's arguments replaced."""
        return attrs.evolve(self, **changes)

    def load_patch(self, text: str | bytes) -> Patch[S]:
        """Read the text of `patch.to_json()`. Raises `InvalidPatch`, naming what is wrong."""
        planning = planning_of(self)
        return load_patch(text, planning.decoder, self.intent.proposal_type, planning.targets)


AnyRun = PlanCapableRun[Any, Any] | IntentOnlyRun[Any, Any]


def configure_plan_capable_run(
    scene_type: type[S],
    *,
    model: str | ModelClient,
    operations: Iterable[type[Operation[S]]],
    intent: IntentSource[I] | None = None,
    instructions: str = "",
    examples: Iterable[tuple[str, Sequence[Operation[S]]]] = (),
    view: View[S] | None = None,
    targeting: Targeting[S] | None = None,
    check_plan: Callable[[S, Sequence[Operation[S]], Context[Any]], Problems] | None = None,
    checks: Iterable[Callable[[Transition[S]], Problems]] = (),
    rebase: Literal["rows", "view"] | Callable[[Patch[S], S, S], Iterable[Operation[S]]] = "rows",
    settings: ModelSettings = DEFAULT_SETTINGS,
    limits: Limits = _DEFAULT_LIMITS,
    observers: Iterable[Observer] = (),
) -> PlanCapableRun[S, I]:
    """A Run in which `model` proposes `operations`. By default it first makes a `Decision`."""
    arguments: dict[str, Any] = locals() | {"intent": intent or model_intent_source()}
    return PlanCapableRun(**arguments)


def configure_intent_only_run(
    scene_type: type[S],
    *,
    model: str | ModelClient,
    intent: IntentSource[I],
    instructions: str = "",
    view: View[S] | None = None,
    targeting: Targeting[S] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    observers: Iterable[Observer] = (),
) -> IntentOnlyRun[S, I]:
    """A Run that reads a Scene and answers with an Intent. It can never commit."""
    return IntentOnlyRun(**locals())


def planning_of(run: PlanCapableRun[Any, Any]) -> Planning:
    assert run._prepared.planning
    return run._prepared.planning


def check_run(run: object) -> None:
    if not isinstance(run, (PlanCapableRun, IntentOnlyRun)):
        raise TypeError(f"The first argument is a configured Run, not {type(run).__name__}.")


def checked_observers(observers: Iterable[Observer]) -> tuple[Observer, ...]:
    if not isinstance(observers, Iterable):
        raise TypeError(f"observers= is a list. Put {observers!r} in one.")
    listed = tuple(observers)
    for observer in listed:
        for method, argument in (("progress", "snapshot"), ("finished", "result")):
            name = f"The observer {type(observer).__name__}'s {method}"
            check_hook(name, getattr(observer, method, None), argument)
    return listed


def _prepare_common(run: AnyRun, plans: PlanDecoder | None) -> Prepared:
    object.__setattr__(run, "model", as_client(run.model))
    if not isinstance(run.intent, IntentSource):
        raise TypeError("intent= is model_intent_source(...) or pass_through_intent_source(...).")
    if not isinstance(run.targeting, Targeting | None):
        raise TypeError("targeting= is an sg.Targeting(select, exists).")
    if run.view is not None:
        check_hook("view=", run.view, "scene", "context")
    object.__setattr__(run, "observers", checked_observers(run.observers))
    source, phase = run.intent, None
    if source.decoder:
        instructions = run.instructions, source.instructions
        phase = intent_phase(source.decoder, instructions, plans, source.settings, run.limits)
    return Prepared(SceneType(run.scene_type), phase, None)


def _prepare_planning(run: PlanCapableRun[Any, Any]) -> Prepared:
    if isinstance(run.operations, type):
        raise TypeError(f"operations= is a list. Write [{run.operations.__name__}].")
    object.__setattr__(run, "operations", tuple(run.operations))
    object.__setattr__(run, "examples", sealed_examples(run.examples))
    object.__setattr__(run, "checks", check_hooks("checks=", run.checks, "transition"))
    decoder = PlanDecoder(run.operations, run.limits)
    prepared = _prepare_common(run, decoder)
    for operation in run.operations:
        _check_scene_type(operation, prepared.scene_type)
    if run.check_plan is not None:
        check_hook("check_plan=", run.check_plan, "scene", "operations", "context")
    if callable(run.rebase):
        check_hook("rebase=", run.rebase, "patch", "base", "current")
    elif run.rebase not in ("rows", "view"):
        raise ValueError(f'rebase= is "rows", "view" or a function, not {run.rebase!r}.')
    rules = PlanRules(
        Invariants(prepared.scene_type, run.checks),
        run.targeting.exists if run.targeting else None,
        run.check_plan,
        run.rebase,
        partial(render_view, run.view, run.limits),
        decoder,
    )
    hooks: list[Any] = [hook for cls in run.operations for hook in (cls.apply, cls.admit)]
    hooks += filter(None, [run.view, run.check_plan])
    targets = TargetCodec(run.targeting.select if run.targeting else None, hooks)
    phase = plan_phase(decoder, run.instructions, run.examples, run.settings, run.limits)
    admits = bool(run.check_plan) or any(cls.admit is not Operation.admit for cls in run.operations)
    return prepared._replace(planning=Planning(phase, decoder, rules, targets, admits))


def _check_scene_type(operation: type[Operation[Any]], scene_type: SceneType) -> None:
    for base in operation.__mro__:
        generic = getattr(base, "__pydantic_generic_metadata__", {})
        if generic.get("origin") is Operation and not scene_type.serves_as(generic["args"][0]):
            raise TypeError(
                f"{operation.__name__} is an {base.__name__}, but this Run is for a {scene_type}."
            )
