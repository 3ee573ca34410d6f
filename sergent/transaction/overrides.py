"""`Overrides`: what the web app, a policy, a worker or a replay can change about a Run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from sergent.authority.call import Call, answered, refused
from sergent.authority.rehearsal import Visibility
from sergent.errors import Reject
from sergent.proposals.choices import Choices
from sergent.proposals.context import Context, Inputs
from sergent.proposals.key_of import KeyOf
from sergent.proposals.lookup import OutsideLookup
from sergent.scene.shapes import fork


async def _fetch(lookup: OutsideLookup, context: Context[Any]) -> object:
    return await lookup.fetch(context)


class Overrides(NamedTuple):
    visibility: Visibility | None = None
    """Set by the web app for a principal who may see only a part of the Scene."""
    fetch: Callable[[OutsideLookup, Context[Any]], Awaitable[object]] = _fetch
    """Calls an outside lookup. A worker's records each answer, and a replay's reads it back."""
    withheld: frozenset[str] = frozenset()
    """The wire names of the Operations that a policy does not allow."""
    commits_unchanged: bool = True
    """Whether a plan that changes and emits nothing is still committed. The web app says no."""

    def visible(self, scene: Any) -> Any:
        return self.visibility.part(scene) if self.visibility else scene

    def choices(self, wanted: Iterable[KeyOf], scene: Any) -> Choices:
        return Choices(wanted, self.visible(scene))

    async def fetched(self, call: Call, scene: Any, inputs: Inputs) -> Call:
        """Answer an outside lookup. If there is no Target, `scene` is its `context.target`."""
        seen = fork(self.visible(scene)) if inputs.target is None else None
        try:
            found = await self.fetch(fork(call.request), Context(inputs, seen, "view"))
        except Reject as error:
            return refused(call, error)
        return answered(call, found)


NO_OVERRIDES = Overrides()


class Overridable(Protocol):
    """A Toolkit or a configured Run."""

    @property
    def _overrides(self) -> Overrides: ...

    def evolve(self, **changes: Any) -> Self: ...


H = TypeVar("H", bound=Overridable)


def overrides_of(configured: Overridable) -> Overrides:
    return configured._overrides


def with_overrides(configured: H, overrides: Overrides, **changes: Any) -> H:
    """A copy with another Host, and any other changes that `evolve` takes."""
    return configured.evolve(_overrides=overrides, **changes)
