"""Copies of a configured Run that can reach less than it does."""

import json
from collections.abc import Collection
from typing import Any, TypeVar

import attrs

from sergent.models.client import CallListener, ModelClient, ModelReply
from sergent.models.request import ModelRequest
from sergent.policy.grants import OperationClass
from sergent.run.configured import PlanCapableRun

R = TypeVar("R", bound=PlanCapableRun[Any, Any])


def offering(run: R, operations: Collection[OperationClass]) -> R:
    """`run` with only these of its Operations, and only the examples that keep to them."""
    if len(operations) == len(run.operations):
        return run
    examples = [
        (request, plan)
        for request, plan in run.examples
        if all(type(step) in operations for step in plan)
    ]
    return run.evolve(operations=operations, examples=examples)


@attrs.frozen
class ScopedModel:
    """A client whose calls share cached replies with no other scope. Scopes nest."""

    model: ModelClient
    scope: str
    ambient_keys: bool = True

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
