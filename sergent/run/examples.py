"""The worked examples in a prompt: a Run's fixed ones, and those chosen for one request."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sergent.errors import Failure
from sergent.models.request import Message
from sergent.proposals.choices import Choices
from sergent.proposals.decoding import PlanDecoder
from sergent.proposals.hooks import in_hook
from sergent.proposals.operation import Operation, wire_form
from sergent.scene.sealing import seal

Example = tuple[str, Sequence["Operation[Any]"]]
ExamplesFor = Callable[[str], Iterable[Example]]


def sealed_examples(examples: Iterable[Any]) -> tuple[Example, ...]:
    pairs = []
    for example in examples:
        match example:
            case (str(request), [*plan]) if all(isinstance(step, Operation) for step in plan):
                pairs.append((request, tuple(plan)))
            case _:
                raise TypeError("examples= holds pairs of a request and a list of Operations.")
    return seal(tuple(pairs))


class Examples:
    """Turns a Run's examples into pairs of a user message and an assistant message.

    `as_reply` wraps a plan's calls in the JSON object that this kind of Run expects as a reply.
    """

    def __init__(
        self,
        decoder: PlanDecoder,
        examples: Sequence[Example],
        examples_for: ExamplesFor | None,
        as_reply: Callable[[Any], object],
    ) -> None:
        self._decoder, self._as_reply = decoder, as_reply
        self._examples_for = examples_for
        self._plans = self._checked(examples)

    def fixed(self, choices: Choices) -> list[Message]:
        """The messages for `examples=`."""
        return self._shown(self._plans, choices)

    def chosen(self, request: str, choices: Choices) -> list[Message]:
        """The messages for `examples_for=`.

        An example is left out if it uses an Operation that a policy or a session has withheld.
        """
        if self._examples_for is None:
            return []
        with in_hook:
            examples = sealed_examples(self._examples_for(request))
        offered = {each.model for each in self._decoder.decoders.values()}
        usable = [(text, plan) for text, plan in examples if offered.issuperset(map(type, plan))]
        return self._shown(self._checked(usable), choices)

    def _checked(self, examples: Sequence[Example]) -> list[tuple[str, list[dict[str, Any]]]]:
        return [(text, _checked_plan(self._decoder, text, plan)) for text, plan in examples]

    def _shown(self, plans: Sequence[tuple[str, Any]], choices: Choices) -> list[Message]:
        messages = []
        for request, plan in plans:
            reply = self._as_reply([self._decoder.as_written(call, choices.label) for call in plan])
            messages.append(Message("user", f"Request: {request}"))
            messages.append(Message("assistant", json.dumps(reply, ensure_ascii=False)))
        return messages


def _checked_plan(
    decoder: PlanDecoder, request: str, operations: Sequence[Operation[Any]]
) -> list[dict[str, Any]]:
    plan = [wire_form(operation) for operation in operations]
    try:
        decoder.decode({"operations": plan})
    except Failure as error:
        problem = getattr(error, "problem", error)
        raise ValueError(f"The example {request!r} is no plan for this Run: {problem}.") from None
    return plan
