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
    """If not, its answer needs no guarding, and an MCP client may ask outside a Transaction."""

    def __init_subclass__(cls, *, call: str | None = None) -> None:
        super().__init_subclass__()
        cls.__traits__ = Traits(call or snake_case(cls.__name__), commutes=True, risk="safe")


class SceneLookup(Lookup, Generic[S]):
    """A question about a Scene of type `S`. The docstring of a subclass is what the model reads."""

    @abstractmethod
    def read(self, scene: S, context: Context[Any]) -> object:
        """The answer, or a `Found`. It may be asked again at the commit, on a private fork."""


class OutsideLookup(Lookup):
    """A question for another system. The docstring of a subclass is what the model reads."""

    @abstractmethod
    async def fetch(self, context: Context[Any]) -> object:
        """The answer, or a `Found`. It is called once."""


@attrs.frozen
class Citation:
    """Where a fact came from, such as a URL or a row's key, and the words that matter."""

    source: str = attrs.field(validator=instance_of(str))
    quote: str = attrs.field(default="", validator=instance_of(str))


@attrs.frozen
class Found:
    """A lookup's answer with its sources."""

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
