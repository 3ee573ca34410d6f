"""What a hook knows besides the Scene."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, NamedTuple

import attrs
from typing_extensions import TypeVar

from sergent.errors import Reject
from sergent.ids import ID_PATTERN, derived_id
from sergent.scene.paths import ABSENT
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork

T = TypeVar("T", default=Any)


@attrs.frozen
class Effect:
    """Something to do once a commit stands, such as sending an email. The engine never does it."""

    id: str
    """The same each time the Patch is applied, so a receiver can drop repeats."""
    data: Any


class Inputs(NamedTuple):
    """The sealed facts of one Run that its hooks may read. A `target` of `None` is the Scene."""

    run_id: str
    request: str
    now: datetime
    metadata: Mapping[str, Any]
    target: Any = None
    intent: Any = None


class Context(Generic[T]):
    """Given to each hook. `T` is the type of the Target. All that it hands out is a copy."""

    _reported: Any = ABSENT

    def __init__(
        self, inputs: Inputs, scene: Any, place: object, effects: list[Effect] | None = None
    ) -> None:
        self._inputs = inputs
        self._scene = scene
        self._place = place
        self._effects = effects
        self._issued = self._emitted = 0

    @property
    def request(self) -> str:
        return self._inputs.request

    @property
    def now(self) -> datetime:
        """When the Run began. Use it in place of the clock, so that a replay gives the same."""
        return self._inputs.now

    @cached_property
    def target(self) -> T:
        """What the Run is about. If nothing was chosen, it is the Scene that the hook was given."""
        target: T = self._scene if self._inputs.target is None else fork(self._inputs.target)
        return target

    @cached_property
    def intent(self) -> Any:
        """The Run's Intent. It is `None` in `view`, which runs first."""
        return fork(self._inputs.intent)

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        return fork(self._inputs.metadata)

    def new_id(self, prefix: str = "id") -> str:
        """A new ID, `<prefix>_<32 hex digits>`, the same each time the Patch is applied."""
        self._issued += 1
        new = derived_id(prefix, f"{self._inputs.run_id}/{self._place}/{self._issued}")
        if not ID_PATTERN.fullmatch(new):
            raise ValueError(f"An ID prefix is lower-case letters and digits, not {prefix!r}.")
        return new

    def emit(self, effect: object) -> None:
        """Ask for something to be done if, and only if, the Run commits."""
        if self._effects is None:
            raise RuntimeError("Only an Operation's apply() may emit an effect.")
        source = f"{self._inputs.run_id}/{self._place}/{self._emitted}"
        self._emitted += 1
        self._effects.append(Effect(derived_id("effect", source), seal(effect)))

    def report(self, value: object) -> None:
        """Give `value`, such as a new ID, to whoever called this Operation in a Transaction.

        It becomes the Step's `value`, and a model is told it in place of the changes.
        """
        if self._effects is None:
            raise RuntimeError("Only an Operation's apply() may report a value.")
        self._reported = sealed_answer(value, "report")


def sealed_answer(value: object, source: str) -> Any:
    try:
        return seal(value)
    except Reject as error:  # a fault in the code, which no model could mend
        raise TypeError(f"The value from {source} is not data: {error.message}") from None


def sealed_metadata(metadata: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f'metadata= is a mapping, such as {{"user": "u1"}}, not {metadata!r}.')
    return seal(dict(metadata))
