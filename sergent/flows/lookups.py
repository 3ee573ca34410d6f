"""Read-only tools that a model may ask for before it plans.

A lookup into the Scene becomes part of the Run's view. Which were asked for travels in the Run's
metadata, and so in its Patch. The view is therefore still a function of the Scene and the Patch,
and the "view" rule can ask them all again at rebase: in this process, or next week in another.
"""

import functools
import inspect
import json
import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, Literal, TypeVar

import attrs
from pydantic import BaseModel, ConfigDict, Field, create_model

from sergent.errors import Reject
from sergent.flows.result import Citation
from sergent.flows.running import check_count
from sergent.proposals.context import Context
from sergent.proposals.decoding import decoder_for
from sergent.proposals.operation import reply_form, snake_case
from sergent.run.configured import AnyRun, View, check_run
from sergent.run.prompt import view_text
from sergent.scene.json_form import json_form, json_text
from sergent.scene.shapes import fork

S = TypeVar("S")
R = TypeVar("R", bound=AnyRun)

ASKED = "sergent.lookups"
"""The metadata key of the lookups into the Scene, in wire form. Stored Patches hold it."""
_PER_ROUND = 8


class Lookup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    __wire_name__: ClassVar[str]

    def __init_subclass__(cls, *, call: str | None = None) -> None:
        super().__init_subclass__()
        cls.__wire_name__ = call or snake_case(cls.__name__)


class SceneLookup(Lookup, Generic[S]):
    """A question about a Scene of type `S`. The docstring of a subclass is what the model reads."""

    @abstractmethod
    def read(self, scene: S, context: Context[Any]) -> object:
        """The answer, or a `Found`. Like a view it may be called again, on a private fork."""


class OutsideLookup(Lookup):
    """A question for another system. The docstring of a subclass is what the model reads."""

    @abstractmethod
    async def fetch(self, context: Context[Any]) -> object:
        """The answer, or a `Found`. It is called once."""


@attrs.frozen
class Found:
    """A lookup's answer with its sources."""

    value: object
    citations: tuple[Citation, ...] = attrs.field(
        kw_only=True,
        converter=tuple[Citation, ...],
        validator=attrs.validators.deep_iterable(attrs.validators.instance_of(Citation)),
    )


def wire_form(lookup: Lookup) -> dict[str, Any]:
    return {"call": lookup.__wire_name__, **reply_form(lookup)}


def lookup_reply(*lookups: SceneLookup[Any] | OutsideLookup) -> str:
    """A round's reply, for a `ScriptedModel`. With no lookups it says that the model is ready."""
    return json.dumps({"lookups": [wire_form(lookup) for lookup in lookups]})


def as_found(answer: object) -> Found:
    return answer if isinstance(answer, Found) else Found(answer, citations=())


def refusal_of(lookup: Lookup, error: Reject | KeyError) -> Found:
    """What the model is told of a question that has no answer. A fault in the code is raised."""
    if isinstance(error, Reject):
        return as_found({"error": error.message})
    if error.args and error.args[0] in [operand for _, operand in lookup]:
        return as_found({"error": f"There is no {error.args[0]!r}."})
    raise error


def answer_from(lookup: SceneLookup[Any], scene: object, context: Context[Any]) -> Found:
    try:
        return as_found(lookup.read(fork(scene), context))
    except (Reject, KeyError) as error:
        return refusal_of(lookup, error)


def report(lookup: Lookup, found: Found) -> str:
    sources = {"sources": json_form(found.citations)} if found.citations else {}
    return json_text({"lookup": wire_form(lookup), "result": json_form(found.value), **sources})


class LookupView:
    """A Run's own view, followed by the answers to its lookups into the Scene."""

    def __init__(self, view: View[Any] | None, round_type: type[BaseModel], rounds: int) -> None:
        self.view = view
        self.round_type = round_type
        self.rounds = rounds
        if view is not None:  # a stored Patch finds its Target's type in the view's annotations
            functools.update_wrapper(self, view, updated=())

    def __call__(self, scene: Any, context: Context[Any]) -> str:
        if ASKED not in context.metadata:
            raise TypeError("This Run has lookups. Start it with sergent.flows.invoke.")
        shown = scene if self.view is None else self.view(fork(scene), context)
        lines = [view_text(shown, context)]
        if asked := [self._decode(wire) for wire in context.metadata[ASKED]]:
            lines += ["Looked up in the state:"]
            lines += [report(lookup, answer_from(lookup, scene, context)) for lookup in asked]
        return "\n".join(filter(None, lines))

    def _decode(self, wire: Mapping[str, Any]) -> Any:
        proposal: Any = decoder_for(self.round_type).decode({"lookups": [wire]}, "The lookup")
        return proposal.lookups[0]


def with_lookups(
    run: R, lookups: Iterable[type[SceneLookup[Any] | OutsideLookup]], *, rounds: int = 3
) -> R:
    """A copy of `run` whose model may first ask for these lookups, in up to `rounds` rounds.

    Start it with `invoke` or any other flow, and use it to load and commit its Patches.
    """
    check_run(run)
    if isinstance(run.view, LookupView):
        raise ValueError("This Run has lookups already. List them all in one with_lookups.")
    if isinstance(lookups, type):
        raise TypeError(f"The lookups are a list. Write [{lookups.__name__}].")
    view = LookupView(run.view, _round_type(list(lookups)), check_count("rounds=", rounds))
    return attrs.evolve(run, view=view)


class _Called(BaseModel):
    """As a base, it puts `call` first, so that a model chooses a lookup before its operands."""

    call: str


def _round_type(lookups: list[Any]) -> type[BaseModel]:
    variants = [_with_call(cls) for cls in lookups]
    if len({cls.__wire_name__ for cls in lookups}) != len(lookups) or not lookups:
        raise ValueError("List at least one lookup, and each once. Rename a namesake with call=.")
    any_of: Any = functools.reduce(operator.or_, variants)
    round_type = create_model(
        "LookupRound",
        __doc__="List the lookups whose results you still need. If you need none, list none.",
        __config__=ConfigDict(frozen=True, extra="forbid"),
        lookups=(list[any_of], Field(max_length=_PER_ROUND)),
    )
    decoder_for(round_type)  # a field with no faithful schema is refused here
    return round_type


def _with_call(cls: Any) -> type[BaseModel]:
    if not (isinstance(cls, type) and issubclass(cls, SceneLookup | OutsideLookup)):
        raise TypeError(f"A lookup is a subclass of SceneLookup or OutsideLookup, not {cls!r}.")
    reads = issubclass(cls, SceneLookup)
    method = getattr(cls, "read" if reads else "fetch")
    if inspect.isabstract(cls) or inspect.iscoroutinefunction(method) == reads:
        form = "def read(self, scene, context)" if reads else "async def fetch(self, context)"
        raise TypeError(f"{cls.__name__} must have `{form}`.")
    if "call" in cls.model_fields:
        raise TypeError(f"{cls.__name__}.call clashes with the wire name. Rename the field.")
    name = cls.__wire_name__
    only_its_name: Any = Literal[name]
    return create_model(
        cls.__name__,
        __base__=(cls, _Called),
        __doc__=cls.__doc__,
        __module__=cls.__module__,
        __cls_kwargs__={"call": name},
        call=(only_its_name, ...),
    )
