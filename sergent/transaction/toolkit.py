"""`Toolkit`: what may be done to a Scene, and by what rules. It checks its arguments once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

import attrs
from attrs.validators import instance_of
from pydantic import BaseModel

from sergent.authority.patch import Patch
from sergent.authority.patch_text import load_patch
from sergent.authority.rehearsal import Invariants, PlanRules, Visibility
from sergent.authority.target_codec import TargetCodec
from sergent.proposals.context import Context
from sergent.proposals.decoding import PlanDecoder
from sergent.proposals.hooks import Problems, check_hook, check_hooks
from sergent.proposals.intent import Decision
from sergent.proposals.limits import Limits
from sergent.proposals.lookup import OutsideLookup, SceneLookup
from sergent.proposals.operation import Operation
from sergent.scene.changes import Transition, steps_of
from sergent.scene.shapes import fork
from sergent.scene.validation import SceneType
from sergent.transaction.overrides import NO_OVERRIDES, Overrides
from sergent.transaction.targeting import Targeting
from sergent.transaction.tool import Tool, tool_for
from sergent.transaction.view import View, render_view
from sergent_observability import Observer

S = TypeVar("S")

DEFAULT_LIMITS = Limits()


@attrs.frozen(kw_only=True, eq=False)
class Toolkit(Generic[S]):
    """The Operations, lookups and rules for one type of Scene, with no model and no prompt.

    Make one with `configure_toolkit`, and pass it to `begin`. It is frozen, and serves any number
    of Transactions at once.

    Attributes:
        scene_type: The class of the Scene.
        operations: The Operation classes that may be called.
        lookups: The lookup classes that may be called.
        view: The function behind `tx.view()`, or `None` for the whole Scene.
        targeting: How a Transaction selects and tests its Target, or `None`.
        check_plan: The function that judges a whole plan, or `None`.
        checks: The functions that judge the outcome of a plan.
        rebase: What must be unchanged for a plan to commit after others have.
        limits: The bounds on arguments, plans and reads.
        observers: The objects that are told of each Transaction.
    """

    scene_type: type[S]
    operations: tuple[type[Operation[S]], ...]
    lookups: tuple[type[SceneLookup[S] | OutsideLookup], ...]
    view: View[S] | None
    targeting: Targeting[S] | None
    check_plan: Callable[[S, Sequence[Operation[S]], Context[Any]], Problems] | None
    checks: tuple[Callable[[Transition[S]], Problems], ...]
    rebase: Literal["rows", "view"] | Callable[[Patch[S], S, S], Iterable[Operation[S]]]
    limits: Limits = attrs.field(validator=instance_of(Limits))
    observers: tuple[Observer, ...]
    _intent_type: type[BaseModel] = attrs.field(default=Decision, alias="_intent_type", repr=False)
    _overrides: Overrides = attrs.field(default=NO_OVERRIDES, alias="_overrides", repr=False)
    _rules: PlanRules = attrs.field(init=False, repr=False)
    _targets: TargetCodec = attrs.field(init=False, repr=False)
    _admits: bool = attrs.field(init=False, repr=False)
    """Whether there is any `admit` or `check_plan` to call before a plan is applied."""

    def __attrs_post_init__(self) -> None:
        keep = partial(object.__setattr__, self)
        keep("operations", _listed("operations=", self.operations))
        keep("lookups", _listed("lookups=", self.lookups))
        keep("checks", check_hooks("checks=", self.checks, "transition"))
        keep("observers", checked_observers(self.observers))
        keep("_rules", _make_rules(self))
        hooks: list[Any] = [hook for cls in self.operations for hook in (cls.apply, cls.admit)]
        hooks += filter(None, [self.view, self.check_plan])
        hooks += [cls.read if issubclass(cls, SceneLookup) else cls.fetch for cls in self.lookups]
        keep("_targets", TargetCodec(self.targeting.select if self.targeting else None, hooks))
        admits = any(cls.admit is not Operation.admit for cls in self.operations)
        keep("_admits", admits or bool(self.check_plan))

    def evolve(self, **changes: Any) -> Self:
        """Make a copy with some settings replaced, and check it as a new Toolkit is checked.

        Args:
            **changes: Any arguments of `configure_toolkit`.

        Returns:
            The new Toolkit. This one is unchanged.
        """
        return attrs.evolve(self, **changes)

    def tools(self, *, strict: bool = False) -> list[Tool]:
        """Describe the Operations and lookups as tools for an agent.

        Args:
            strict: Whether each schema requires every field, as a provider's strict mode demands.
                Otherwise a field with a default may be left out.

        Returns:
            A `Tool` for each Operation, and then for each lookup.
        """
        return [tool_for(cls, strict=strict) for cls in (*self.operations, *self.lookups)]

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
        return load_patch(
            text, self._rules.decoder, self._intent_type, self._targets, self.scene_type
        )


def configure_toolkit(
    scene_type: type[S],
    *,
    operations: Iterable[type[Operation[S]]],
    lookups: Iterable[type[SceneLookup[S] | OutsideLookup]] = (),
    view: View[S] | None = None,
    targeting: Targeting[S] | None = None,
    check_plan: Callable[[S, Sequence[Operation[S]], Context[Any]], Problems] | None = None,
    checks: Iterable[Callable[[Transition[S]], Problems]] = (),
    rebase: Literal["rows", "view"] | Callable[[Patch[S], S, S], Iterable[Operation[S]]] = "view",
    limits: Limits = DEFAULT_LIMITS,
    observers: Iterable[Observer] = (),
) -> Toolkit[S]:
    """Configure what an agent, or your own code, may call in a Transaction.

    Args:
        scene_type: The class of your state, such as a pydantic model or a dataclass.
        operations: The `Operation` subclasses that may be called.
        lookups: The `SceneLookup` and `OutsideLookup` subclasses that may be called.
        view: A function `(scene, context)` that returns what `tx.view()` shows, as text or as a
            value to show as JSON. By default that is the whole Scene.
        targeting: How to select a Target when none is given, and how to test that it exists.
        check_plan: A function `(scene, operations, context)` that judges the whole plan against the
            Scene that it was made for. It returns or yields each problem as a string.
        checks: Functions that judge the outcome of a plan. Each is given a `Transition`, and
            returns or yields each problem as a string. Any problem stops the commit.
        rebase: What must be unchanged for the work to commit after another writer has, if the
            authority has `policy="rebase"`. `"rows"` guards the rows that it writes. `"view"` also
            guards every answer that the caller was given about the Scene. A function `(patch, base,
            current)` returns the same Operations with adjusted operands, or raises `Conflict`.
        limits: Bounds on the size of arguments, plans and reads.
        observers: Objects to tell of the progress and the result of every Transaction.

    Returns:
        The Toolkit, for `begin`, `apply_blocking` or an MCP server.

    Raises:
        TypeError: A hook has the wrong parameters, an Operation is for another type of Scene, or an
            operand has a type that no schema can describe.
        ValueError: There is nothing to call, or two calls have one wire name.

    Example:
        ```python
        kit = sg.configure_toolkit(Board, operations=[AddCard, MoveCard], lookups=[CardsIn])
        ```
    """
    return Toolkit(**locals())


def toolkit_for_run(
    intent_type: type[BaseModel], overrides: Overrides, **arguments: Any
) -> Toolkit[Any]:
    """A Run's own Toolkit, which can read the Intent in that Run's Patches."""
    return Toolkit(_intent_type=intent_type, _overrides=overrides, **arguments)


def rules_of(kit: Toolkit[Any]) -> PlanRules:
    return kit._rules


def target_codec_of(kit: Toolkit[Any]) -> TargetCodec:
    return kit._targets


def intent_type_of(kit: Toolkit[Any]) -> type[BaseModel]:
    return kit._intent_type


def checked_observers(observers: Iterable[Observer]) -> tuple[Observer, ...]:
    if not isinstance(observers, Iterable):
        raise TypeError(f"observers= is a list. Put {observers!r} in one.")
    listed = tuple(observers)
    for observer in listed:
        for method, argument in (("progress", "snapshot"), ("finished", "result")):
            name = f"The observer {type(observer).__name__}'s {method}"
            check_hook(name, getattr(observer, method, None), argument)
    return listed


def check_view_and_targeting(view: object, targeting: object) -> None:
    if not isinstance(targeting, Targeting | None):
        raise TypeError("targeting= is an sg.Targeting(select, exists).")
    if view is not None:
        check_hook("view=", view, "scene", "context")


def _listed(name: str, classes: Iterable[type]) -> tuple[type, ...]:
    if isinstance(classes, type):
        raise TypeError(f"{name} is a list. Write [{classes.__name__}].")
    return tuple(classes)


def _make_rules(kit: Toolkit[Any]) -> PlanRules:
    if not (kit.operations or kit.lookups):
        raise ValueError("operations= is empty. List some, or use configure_intent_only_run.")
    decoder = PlanDecoder(kit.operations, kit.lookups, kit.limits)
    check_view_and_targeting(kit.view, kit.targeting)
    scene_type = SceneType(kit.scene_type)
    for cls in (*kit.operations, *kit.lookups):
        _check_scene_type(cls, scene_type)
        decoder.decoders[cls.__traits__.call].check_key_ofs(kit.scene_type)
    if kit.check_plan is not None:
        check_hook("check_plan=", kit.check_plan, "scene", "operations", "context")
    if callable(kit.rebase):
        check_hook("rebase=", kit.rebase, "patch", "base", "current")
    elif kit.rebase not in ("rows", "view"):
        raise ValueError(f'rebase= is "rows", "view" or a function, not {kit.rebase!r}.')
    rules = PlanRules(
        Invariants(scene_type, kit.checks),
        kit.targeting.exists if kit.targeting else None,
        kit.check_plan,
        kit.rebase,
        partial(render_view, kit.view, kit.limits),
        decoder,
        None,
        kit.limits.max_rows_read,
    )
    return _within(kit._overrides.visibility, rules) if kit._overrides.visibility else rules


def _within(visibility: Visibility, rules: PlanRules) -> PlanRules:
    """`rules`, restricted to what `visibility` shows.

    A model does as it is asked, so it must see and change no more than its principal may.
    """
    (scene_type, checks), exists = rules.invariants, rules.target_exists

    def is_visible(transition: Transition[Any]) -> None:
        visibility.refuse_hidden(transition.before, steps_of(transition.changes))

    return rules._replace(
        invariants=Invariants(scene_type, (*checks, is_visible)),
        target_exists=exists
        and (lambda scene, target: exists(fork(visibility.part(scene)), target)),
        render_view=lambda scene, inputs: rules.render_view(visibility.part(scene), inputs),
        visibility=visibility,
    )


def _check_scene_type(cls: type, scene_type: SceneType) -> None:
    for base in cls.__mro__:
        generic = getattr(base, "__pydantic_generic_metadata__", {})
        origin = generic.get("origin")
        if origin in (Operation, SceneLookup) and not scene_type.serves_as(generic["args"][0]):
            article = "an" if origin is Operation else "a"
            raise TypeError(
                f"{cls.__name__} is {article} {base.__name__}, but this Run is for a {scene_type}."
            )
