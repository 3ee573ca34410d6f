"""Lookups: typed questions that a model may ask, and that change nothing."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import attrs
from attrs.validators import deep_iterable, instance_of
from pydantic import BaseModel, ConfigDict

from sergent.proposals.context import Context
from sergent.proposals.hooks import check_hook
from sergent.proposals.operation import Traits, snake_case

S = TypeVar("S")


class Lookup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    __traits__: ClassVar[Traits]
    __reads_rows__: ClassVar[bool] = True
    """Whether the answer depends on rows. If not, an MCP client may ask outside a Transaction."""

    def __init_subclass__(cls, *, call: str | None = None) -> None:
        super().__init_subclass__()
        cls.__traits__ = Traits(call or snake_case(cls.__name__), commutes=True, risk="safe")


class SceneLookup(Lookup, Generic[S]):
    """A question about the Scene that a model may ask. It changes nothing.

    Subclass `SceneLookup[YourScene]`, declare the arguments as pydantic fields, and write `read`.
    The model reads your subclass's docstring, and calls it by the class name in snake case, or by
    the class keyword `call=`.

    Example:
        ```python
        class CardsIn(sg.SceneLookup[Board]):
            "The cards in a column."

            column: str

            def read(self, scene: Board, context: sg.Context) -> list[str]:
                return [card for card, at in scene.cards.items() if at == self.column]
        ```
    """

    @abstractmethod
    def read(self, scene: S, context: Context[Any]) -> object:
        """Answer the question.

        It may be asked again at the commit, to see whether the answer still holds, so it must
        depend only on its fields and arguments.

        Args:
            scene: A private copy of the Scene, with the work so far applied.
            context: The request, the Target and the metadata.

        Returns:
            Any data, or a `Found` to give sources with it.

        Raises:
            Reject: Raise it to refuse the call. The model is told the message.
        """


class OutsideLookup(Lookup):
    """A question for another system, such as a search service, that a model may ask.

    Subclass it, declare the arguments as pydantic fields, and write `async def fetch`. The model
    reads your subclass's docstring, and calls it by the class name in snake case, or by the class
    keyword `call=`.
    """

    @abstractmethod
    async def fetch(self, context: Context[Any]) -> object:
        """Fetch the answer. It is called once, and the commit does not check that it still holds.

        Args:
            context: The request, the Target and the metadata.

        Returns:
            Any data, or a `Found` to give sources with it.

        Raises:
            Reject: Raise it to refuse the call. The model is told the message.
        """


@attrs.frozen
class Citation:
    """Where a fact in a lookup's answer came from.

    Attributes:
        source: The source, such as a URL or a row's key.
        quote: The words there that matter, if any.
    """

    source: str = attrs.field(validator=instance_of(str))
    quote: str = attrs.field(default="", validator=instance_of(str))


@attrs.frozen
class Found:
    """A lookup's answer together with its sources. Return it from `read` or `fetch`.

    Attributes:
        value: The answer.
        citations: Its sources. The model is told them, and they end up in `result.citations`.
    """

    value: object
    citations: tuple[Citation, ...] = attrs.field(
        kw_only=True,
        converter=tuple[Citation, ...],
        validator=deep_iterable(instance_of(Citation)),
    )


def check_lookup(cls: Any) -> None:
    if not (isinstance(cls, type) and issubclass(cls, SceneLookup | OutsideLookup)):
        raise TypeError(f"A lookup is a subclass of SceneLookup or OutsideLookup, not {cls!r}.")
    reads = issubclass(cls, SceneLookup)
    name, *parameters = ("read", "scene", "context") if reads else ("fetch", "context")
    method = getattr(cls, name)
    if inspect.isabstract(cls) or inspect.iscoroutinefunction(method) == reads:
        form = "def read(self, scene, context)" if reads else "async def fetch(self, context)"
        raise TypeError(f"{cls.__name__} must have `{form}`.")
    if inspect.isfunction(inspect.getattr_static(cls, name)):
        check_hook(f"{cls.__name__}.{name}", method, "self", *parameters, may_await=not reads)
    if "call" in cls.model_fields:
        raise TypeError(f"{cls.__name__}.call clashes with the wire name. Rename the field.")
