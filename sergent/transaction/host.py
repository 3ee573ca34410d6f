"""What the layer that serves a Run may put between it and the world."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from sergent.authority.call import Call, answered, refused
from sergent.authority.rehearsal import Sight
from sergent.errors import Reject
from sergent.proposals.choices import Choices
from sergent.proposals.context import Context, Inputs
from sergent.proposals.key_of import KeyOf
from sergent.proposals.lookup import OutsideLookup
from sergent.scene.shapes import fork


async def _fetch(lookup: OutsideLookup, context: Context[Any]) -> object:
    return await lookup.fetch(context)


class Host(NamedTuple):
    sight: Sight | None = None
    """The web app's, for a principal who sees a part of the Scene."""
    fetch: Callable[[OutsideLookup, Context[Any]], Awaitable[object]] = _fetch
    """A worker records each answer, and a replay gives the recorded one."""
    withheld: frozenset[str] = frozenset()
    """The names of the Operations that a policy has taken out."""
    commits_unchanged: bool = True
    """The web app neither asks about a plan that changes and emits nothing, nor commits it."""

    def visible(self, scene: Any) -> Any:
        return self.sight.part(scene) if self.sight else scene

    def choices(self, wanted: Iterable[KeyOf], scene: Any) -> Choices:
        return Choices(wanted, self.visible(scene))

    async def fetched(self, call: Call, scene: Any, inputs: Inputs) -> Call:
        """An outside lookup, answered. Without a Target, `scene` is its `context.target`."""
        seen = fork(self.visible(scene)) if inputs.target is None else None
        try:
            found = await self.fetch(fork(call.request), Context(inputs, seen, "view"))
        except Reject as error:
            return refused(call, error)
        return answered(call, found)


NO_HOST = Host()
