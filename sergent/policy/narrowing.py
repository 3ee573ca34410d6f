"""Restricted copies of a Run or Toolkit: with fewer Operations, or a cache scope of their own."""

import json
from collections.abc import Collection
from typing import Any, TypeVar

import attrs

from sergent.models.client import CallListener, ModelClient, ModelReply
from sergent.models.request import ModelRequest
from sergent.policy.grants import OperationClass, wire_names
from sergent.run.configured import PlanCapableRun
from sergent.transaction.overrides import overrides_of, with_overrides
from sergent.transaction.toolkit import Toolkit

S = TypeVar("S")
K = TypeVar("K", bound=PlanCapableRun[Any, Any] | Toolkit[Any])
R = TypeVar("R", bound=PlanCapableRun[Any, Any])


def offering(run: R, operations: Collection[OperationClass]) -> R:
    """Return `run` with only these Operations, and only the examples that use no others."""
    if len(operations) == len(run.operations):
        return run
    examples = [
        (request, plan)
        for request, plan in run.examples
        if all(type(step) in operations for step in plan)
    ]
    return _with_only(run, operations, examples=examples)


def toolkit_offering(kit: Toolkit[S], operations: Collection[OperationClass]) -> Toolkit[S]:
    return kit if len(operations) == len(kit.operations) else _with_only(kit, operations)


def _with_only(whole: K, operations: Collection[OperationClass], **changes: Any) -> K:
    overrides = overrides_of(whole)
    withheld = overrides.withheld | wire_names(whole.operations) - wire_names(operations)
    return with_overrides(
        whole, overrides._replace(withheld=withheld), operations=operations, **changes
    )


@attrs.frozen
class ScopedModel:
    """A model client whose calls share cached replies with no other scope. Scopes can nest."""

    model: ModelClient
    scope: str
    ambient_keys: bool = True
    """Whether the client may fall back on an API key from the environment."""

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        scoped = attrs.evolve(
            request,
            cache_scope=json.dumps([request.cache_scope, self.scope]),
            ambient_keys=request.ambient_keys and self.ambient_keys,
        )
        return await self.model.complete(scoped, listener)
