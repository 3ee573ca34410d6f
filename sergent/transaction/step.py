"""`Step`: what came of one call in a Transaction."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from sergent.authority.call import Call, text_of
from sergent.proposals.lookup import Citation
from sergent.scene.changes import NO_CHANGES, Changes, changes_between
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent_observability import RunError


class Step:
    """The outcome of one call in a Transaction. It is frozen, and its values are copies.

    `tx.call` returns one. In an agent's loop, send `text` back to the model as the tool's result.
    """

    _call: Call
    _owner: object

    def __init__(self, call: Call, owner: object) -> None:
        self.__dict__["_call"], self.__dict__["_owner"] = call, owner

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Step is frozen.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and other._call is self._call

    def __hash__(self) -> int:
        return id(self._call)

    def __repr__(self) -> str:
        error = self._call.error
        return f"<Step {self.name}, {f'refused: {error.message}' if error else 'ok'}>"

    @property
    def name(self) -> str:
        """The wire name of the Operation or lookup, such as `"move_card"`."""
        return self._call.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The call's arguments, as JSON data."""
        return {name: fork(value) for name, value in self._call.wire.items() if name != "call"}

    @property
    def ok(self) -> bool:
        """Whether the call was accepted. A refused call has changed nothing."""
        return self._call.error is None

    @cached_property
    def value(self) -> Any:
        """A lookup's answer, or what an Operation gave to `context.report`. Otherwise `None`."""
        return None if self._call.value is ABSENT else fork(self._call.value)

    @property
    def changes(self) -> Changes:
        """What this Operation changed. It is empty for a lookup or a refused call."""
        call = self._call
        if not call.is_planned:
            return NO_CHANGES
        return changes_between(call.before, call.after, call.changes)

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that a lookup gave with its answer."""
        return self._call.citations

    @property
    def error(self) -> RunError | None:
        """Why the call was refused, or `None` if it was accepted."""
        return fork(self._call.error)

    @property
    def text(self) -> str:
        """What to tell a model: the refusal, or the value, or else a summary of the changes."""
        return text_of(self._call)
