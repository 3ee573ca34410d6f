"""The two kinds of configured Run. Each checks its arguments and prepares its prompts once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, Generic, Literal, NamedTuple, NoReturn, Self, TypeVar

import attrs
from attrs.validators import instance_of

from sergent.authority.patch import Patch
from sergent.lifecycle.record_text import encoded
from sergent.models.client import ModelClient
from sergent.models.names import as_client
from sergent.models.request import DEFAULT_SETTINGS, ModelSettings
from sergent.proposals.context import Context
from sergent.proposals.hooks import Problems, check_hook
from sergent.proposals.intent import (
    I,
    IntentSource,
    fixed_intent_of,
    model_intent_source,
    pass_through_intent_source,
)
from sergent.proposals.limits import Limits, check_count
from sergent.proposals.lookup import OutsideLookup, SceneLookup
from sergent.proposals.operation import Operation
from sergent.run.examples import sealed_examples
from sergent.run.lookup_view import LookupRounds, LookupView
from sergent.run.prompt import PromptTemplate, intent_prompt, plan_prompt, rounds_prompt
from sergent.scene.changes import Transition
from sergent.scene.json_form import json_form
from sergent.scene.validation import SceneType
from sergent.transaction.overrides import NO_OVERRIDES, Overrides
from sergent.transaction.targeting import Targeting
from sergent.transaction.toolkit import (
    DEFAULT_LIMITS,
    Toolkit,
    check_view_and_targeting,
    checked_observers,
    rules_of,
    toolkit_for_run,
)
from sergent.transaction.view import View
from sergent_observability import Observer

S = TypeVar("S")
R = TypeVar("R", bound="AnyRun")


class _DefaultRounds(int):
    """Marks a defaulted `max_rounds`, so that `evolve(lookups=None)` can remove it again."""


class _Default(str):
    """Marks a defaulted `rebase`, so that `evolve` can choose it again for the new kind of Run."""


class _NoModel:
    """The `model` of an Intent-only Run that was given none. Its records name no model."""

    name = ""

    async def complete(self, request: object, listener: object, /) -> NoReturn:
        raise AssertionError("A Run with no model was configured so as never to ask one.")


NO_MODEL = _NoModel()
_DEFAULT_REBASE: Any = _Default("rows")


class Planning(NamedTuple):
    """What only a plan-capable Run has: the prompt for its plan, and its Toolkit."""

    prompt: PromptTemplate
    toolkit: Toolkit[Any]


class Prepared(NamedTuple):
    """What `Stages` needs of a configured Run. An Intent-only Run has no `planning`."""

    scene_type: SceneType
    view: View[Any] | None
    """The Run's `view=`, wrapped in a `LookupView` if the Run came from `with_lookups`."""
    intent_prompt: PromptTemplate | None
    planning: Planning | None
    intent_text: str | None
    """The JSON of a pass-through Intent, for the record."""


@attrs.frozen(kw_only=True, eq=False)
class IntentOnlyRun(Generic[S, I]):
    """A configured Run that answers with an Intent, and cannot commit.

    Make one with `configure_intent_only_run`. It is frozen, and may be invoked any number of times,
    also concurrently.

    Attributes:
        scene_type: The class of the Scene.
        model: The client of the model that it asks.
        intent: Where its Intent comes from.
        instructions: The start of its system prompt.
        view: The function that chooses what the model is shown, or `None` for the whole Scene.
        targeting: How it selects and tests its Target, or `None`.
        limits: The bounds on its prompts and replies.
        observers: The objects that are told of each invocation.
    """

    scene_type: type[S]
    model: ModelClient
    intent: IntentSource[I]
    instructions: str = attrs.field(validator=instance_of(str))
    view: View[S] | None
    targeting: Targeting[S] | None
    limits: Limits = attrs.field(validator=instance_of(Limits))
    observers: tuple[Observer, ...]
    _lookup_rounds: LookupRounds | None = attrs.field(
        default=None, alias="_lookup_rounds", repr=False
    )
    _overrides: Overrides = attrs.field(default=NO_OVERRIDES, alias="_overrides", repr=False)
    _prepared: Prepared = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_prepared", _prepare_deciding(self))

    def evolve(self, **changes: Any) -> Self:
        """Make a copy with some settings replaced, and check it as a new Run is checked.

        Args:
            **changes: Any arguments of `configure_intent_only_run`.

        Returns:
            The new Run. This one is unchanged.
        """
        return attrs.evolve(self, **changes)


@attrs.frozen(kw_only=True, eq=False)
class PlanCapableRun(Generic[S, I]):
    """A configured Run that may change a Scene.

    Make one with `configure_plan_capable_run`, which describes each setting in full. It is frozen,
    and may be invoked any number of times, also concurrently.

    Attributes:
        scene_type: The class of the Scene.
        model: The client of the model that it asks.
        operations: The Operation classes that the model may use.
        intent: Where its Intent comes from.
        instructions: The start of its system prompt.
        examples: The pairs of a request and its Operations that every prompt shows.
        view: The function that chooses what the model is shown, or `None`.
        targeting: How it selects and tests its Target, or `None`.
        check_plan: The function that judges a whole plan, or `None`.
        checks: The functions that judge the outcome of a plan.
        rebase: What must be unchanged for a plan to commit after others have.
        settings: The settings of the model calls that ask for Operations.
        limits: The bounds on its prompts, replies and plans.
        observers: The objects that are told of each invocation.
        lookups: The lookup classes that the model may call, or `None`.
        max_rounds: The most rounds that it may take, or `None` for a Run of one plan.
        examples_for: The function that chooses further examples for a request, or `None`.
    """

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
    lookups: tuple[type[SceneLookup[S] | OutsideLookup], ...] | None = None
    max_rounds: int | None = None
    examples_for: Callable[[str], Iterable[tuple[str, Sequence[Operation[S]]]]] | None = None
    _lookup_rounds: LookupRounds | None = attrs.field(
        default=None, alias="_lookup_rounds", repr=False
    )
    _overrides: Overrides = attrs.field(default=NO_OVERRIDES, alias="_overrides", repr=False)
    _prepared: Prepared = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_prepared", _prepare_planning(self))

    def evolve(self, **changes: Any) -> Self:
        """Make a copy with some settings replaced, and check it as a new Run is checked.

        Args:
            **changes: Any arguments of `configure_plan_capable_run`.

        Returns:
            The new Run. This one is unchanged.
        """
        return attrs.evolve(self, **changes)

    def load_patch(self, text: str | bytes) -> Patch[S]:
        """Read a Patch back from the text that `patch.to_json()` gave.

        Args:
            text: The JSON text.

        Returns:
            The Patch, to show, to commit with `commit_patch` or to resume with `begin`.

        Raises:
            InvalidPatch: The text is damaged, is in a later format, or names an Operation or a
                Target type that is not configured here.
        """
        return self.toolkit.load_patch(text)

    @property
    def toolkit(self) -> Toolkit[S]:
        """This Run's Operations, lookups and rules without its model, to pass to `begin`."""
        assert self._prepared.planning
        return self._prepared.planning.toolkit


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
    rebase: Literal["rows", "view"]
    | Callable[[Patch[S], S, S], Iterable[Operation[S]]] = _DEFAULT_REBASE,
    settings: ModelSettings = DEFAULT_SETTINGS,
    limits: Limits = DEFAULT_LIMITS,
    observers: Iterable[Observer] = (),
    lookups: Iterable[type[SceneLookup[S] | OutsideLookup]] | None = None,
    max_rounds: int | None = None,
    examples_for: Callable[[str], Iterable[tuple[str, Sequence[Operation[S]]]]] | None = None,
) -> PlanCapableRun[S, I]:
    """Configure a Run in which a model may change a Scene. Invoke it once for each request.

    By default it is a Run of one plan: the model first makes a `Decision` whether to act, and then
    proposes all its Operations in one reply. With `lookups` or `max_rounds` it is a Run of several
    rounds: the model is told what came of each call, and goes on until it finishes. Either way
    there is at most one commit.

    Args:
        scene_type: The class of your state, such as a pydantic model or a dataclass.
        model: A model's name, such as `"anthropic/claude-sonnet-5-5"`, or a `ModelClient`.
        operations: The `Operation` subclasses that the model may use.
        intent: Where the Intent comes from. By default a Run of one plan asks the model for a
            `Decision`, and a Run of several rounds skips that call.
        instructions: The start of the system prompt.
        examples: Pairs of a request and the Operations that answer it, to show the model.
        view: A function `(scene, context)` that returns what the model is shown, as text or as a
            value to show as JSON. By default a Run of one plan shows the whole Scene, and a Run of
            several rounds shows nothing.
        targeting: How to select a Target when none is given, and how to test that it exists.
        check_plan: A function `(scene, operations, context)` that judges the whole plan against the
            Scene that it was made for. It returns or yields each problem as a string.
        checks: Functions that judge the outcome of a plan. Each is given a `Transition`, and
            returns or yields each problem as a string. Any problem stops the commit.
        rebase: What must be unchanged for the plan to commit after another writer has, if the
            authority has `policy="rebase"`. `"rows"`, the default for one plan, guards the rows
            that the plan writes. `"view"`, the default for several rounds, also guards what the
            model was told. A function `(patch, base, current)` returns the same Operations with
            adjusted operands, or raises `Conflict`.
        settings: The settings of the model calls that ask for Operations.
        limits: Bounds on the size of prompts, replies and plans.
        observers: Objects to tell of the progress and the result of every invocation.
        lookups: The `SceneLookup` and `OutsideLookup` subclasses that the model may call.
        max_rounds: The most rounds that the model may take. With `lookups` the default is 10.
        examples_for: A function of the request that returns further examples to suit it.

    Returns:
        The configured Run, for `invoke_run` or `run_blocking`.

    Raises:
        TypeError: A hook has the wrong parameters, an Operation is for another type of Scene, or an
            operand has a type that no schema can describe.
        ValueError: There is nothing to call, two calls have one wire name, an example is not a
            valid plan, or `model` names no known provider.

    Example:
        ```python
        run = sg.configure_plan_capable_run(Board, model=model, operations=[MoveCard])
        result = sg.run_blocking(run, board, "Finish c1")
        ```
    """
    arguments: dict[str, Any] = locals() | {"intent": intent or _default_intent(False)}
    return PlanCapableRun(**arguments)


def configure_intent_only_run(
    scene_type: type[S],
    *,
    model: str | ModelClient | None = None,
    intent: IntentSource[I],
    instructions: str = "",
    view: View[S] | None = None,
    targeting: Targeting[S] | None = None,
    limits: Limits = DEFAULT_LIMITS,
    observers: Iterable[Observer] = (),
) -> IntentOnlyRun[S, I]:
    """Configure a Run that reads a Scene and answers with an Intent. It can never commit.

    Use it to classify a request, or to ask a question about the Scene. The answer is
    `result.intent`.

    Args:
        scene_type: The class of your state.
        model: A model's name or a `ModelClient`. With a pass-through Intent it may be left out.
        intent: Where the Intent comes from, usually `model_intent_source(YourType)`.
        instructions: The start of the system prompt.
        view: A function `(scene, context)` that returns what the model is shown, as text or as a
            value to show as JSON. By default it is shown the whole Scene.
        targeting: How to select a Target when none is given, and how to test that it exists.
        limits: Bounds on the size of the prompt and the reply.
        observers: Objects to tell of the progress and the result of every invocation.

    Returns:
        The configured Run, for `invoke_run` or `run_blocking`.

    Raises:
        TypeError: An argument has the wrong type, or a hook has the wrong parameters.
        ValueError: `intent` needs a model and there is none, or names a model of its own.

    Example:
        ```python
        intent = sg.model_intent_source(Answer)
        ask = sg.configure_intent_only_run(Board, model=model, intent=intent)
        answer = sg.run_blocking(ask, board, "How many cards are open?").intent
        ```
    """
    return IntentOnlyRun(**locals())


def prepared_of(run: AnyRun) -> Prepared:
    return run._prepared


def lookup_rounds_of(run: AnyRun) -> LookupRounds | None:
    return run._lookup_rounds


def with_lookup_rounds(run: R, rounds: LookupRounds) -> R:
    return attrs.evolve(run, _lookup_rounds=rounds)


def check_run(run: object) -> None:
    if not isinstance(run, (PlanCapableRun, IntentOnlyRun)):
        raise TypeError(f"The first argument is a configured Run, not {type(run).__name__}.")


def with_models(
    run: R,
    wrap: Callable[[ModelClient], ModelClient],
    overrides: Overrides | None = None,
    **changes: Any,
) -> R:
    """A copy of `run` in which every model, its Intent's too, is replaced by `wrap(model)`."""
    if run.intent.model is not None:
        changes["intent"] = attrs.evolve(run.intent, model=wrap(run.intent.model))
    return attrs.evolve(
        run, model=wrap(run.model), _overrides=overrides or run._overrides, **changes
    )


@cache
def _default_intent(in_rounds: bool) -> IntentSource[Any]:
    return pass_through_intent_source() if in_rounds else model_intent_source()


def _prepare_deciding(run: IntentOnlyRun[Any, Any]) -> Prepared:
    if run.model is None:
        object.__setattr__(run, "model", NO_MODEL)
    view = _check_common(run)
    if run.model is NO_MODEL and (run.intent.decoder or run._lookup_rounds):
        raise ValueError(
            "This Run asks a model, so it needs model=. Only one with "
            "intent=sg.pass_through_intent_source(), and no lookups, can do without."
        )
    if run.intent.model is not None:
        raise ValueError("An Intent-only Run asks its own model=. Give its Intent no other.")
    return Prepared(
        SceneType(run.scene_type), view, _intent_prompt(run, None), None, _intent_text(run)
    )


def _prepare_planning(run: PlanCapableRun[Any, Any]) -> Prepared:
    keep = partial(object.__setattr__, run)
    in_rounds = _resolve_defaults(run)
    view = _check_common(run)
    toolkit = toolkit_for_run(
        run.intent.proposal_type,
        run._overrides,
        scene_type=run.scene_type,
        operations=run.operations,
        lookups=run.lookups or (),
        view=view,
        targeting=run.targeting,
        check_plan=run.check_plan,
        checks=run.checks,
        rebase=run.rebase,
        limits=run.limits,
        observers=run.observers,
    )
    keep("operations", toolkit.operations)
    keep("lookups", None if run.lookups is None else toolkit.lookups)
    keep("checks", toolkit.checks)
    keep("examples", sealed_examples(run.examples))
    if run.examples_for is not None:
        check_hook("examples_for=", run.examples_for, "request")
    (scene_type, _), decoder = rules_of(toolkit).invariants, rules_of(toolkit).decoder
    make_prompt = rounds_prompt if in_rounds else plan_prompt
    prompt = make_prompt(
        decoder, run.instructions, run.examples, run.examples_for, run.settings, run.limits
    )
    return Prepared(
        scene_type,
        view,
        _intent_prompt(run, decoder.outline),
        Planning(prompt, toolkit),
        _intent_text(run),
    )


def _resolve_defaults(run: PlanCapableRun[Any, Any]) -> bool:
    """Set what depends on whether the Run works in rounds, and return whether it does."""
    keep = partial(object.__setattr__, run)
    if run.max_rounds is None or isinstance(run.max_rounds, _DefaultRounds):
        keep("max_rounds", None if run.lookups is None else _DefaultRounds(10))
    else:
        check_count("max_rounds=", run.max_rounds)
    in_rounds = run.max_rounds is not None
    if in_rounds and run._lookup_rounds:
        raise ValueError("A Run of several rounds needs no with_lookups. List them in lookups=.")
    if isinstance(run.rebase, _Default):
        keep("rebase", _Default("view" if in_rounds else "rows"))
    if run.intent is _default_intent(not in_rounds):
        keep("intent", _default_intent(in_rounds))
    return in_rounds


def _check_common(run: AnyRun) -> View[Any] | None:
    """Check the arguments that both kinds of Run take, and return the view to show the model."""
    object.__setattr__(run, "model", as_client(run.model))
    if not isinstance(run.intent, IntentSource):
        raise TypeError("intent= is model_intent_source(...) or pass_through_intent_source(...).")
    check_view_and_targeting(run.view, run.targeting)
    object.__setattr__(run, "observers", checked_observers(run.observers))
    return LookupView(run.view, run._lookup_rounds) if run._lookup_rounds else run.view


def _intent_prompt(run: AnyRun, calls: Callable[[], str] | None) -> PromptTemplate | None:
    if (decoder := run.intent.decoder) is None:
        return None
    decoder.check_key_ofs(run.scene_type)
    instructions = run.instructions, run.intent.instructions
    return intent_prompt(decoder, instructions, calls and calls(), run.intent.settings, run.limits)


def _intent_text(run: AnyRun) -> str | None:
    with contextlib.suppress(Exception):  # each record then says how its serializer failed
        if (intent := fixed_intent_of(run.intent)) is not None:
            return encoded(json_form(intent))
    return None
