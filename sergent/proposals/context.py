"""`Context`, which each hook is given, and the inputs of the Run that it reads from."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, NamedTuple

import attrs
from typing_extensions import TypeVar

from sergent.errors import Conflict, Failure, Reject
from sergent.ids import ID_PATTERN, derived_id
from sergent.scene.paths import ABSENT, describe
from sergent.scene.sealing import path_to, seal
from sergent.scene.shapes import fork
from sergent.scene.table import Table, next_integer_key

T = TypeVar("T", default=Any)

KEYS = "sergent.keys"
"""The metadata key under which `new_key` notes the keys it has made: `{table: {"place/n": key}}`.

Patches, records and commits all hold metadata, so every replay finds the same keys there.
"""
_MOST_DRAWS = 10


@attrs.frozen
class Effect:
    """Something to do outside the Scene after a commit, such as sending an email.

    An Operation asks for one with `context.emit`. You receive it only if the commit is made, and it
    is for your code to carry it out.

    Attributes:
        id: An ID that is the same each time the plan is applied, so that you can skip an effect
            that you have carried out already.
        data: The value that was given to `emit`.
    """

    id: str
    data: Any


class Inputs(NamedTuple):
    """The sealed inputs of one Run. A `target` of `None` means the whole Scene."""

    run_id: str
    request: str
    now: datetime
    metadata: Mapping[str, Any]
    """Each Run has its own dict, in which `new_key` notes its keys under `KEYS`."""
    target: Any = None
    intent: Any = None

    def detached(self) -> Inputs:
        """A copy with its own metadata dict, so that later `new_key` calls affect only one."""
        return self._replace(metadata=dict(self.metadata))


class Context(Generic[T]):
    """What Sergent passes to a hook besides the Scene.

    An Operation may be applied more than once, as in a rebase, and must do the same each time. So
    take times and new IDs from here, and `emit` anything that acts on the world. The values that it
    gives are copies. In `Context[T]`, `T` is the type of the Target.
    """

    _reported: Any = ABSENT
    _keys_drawn = 0

    def __init__(
        self, inputs: Inputs, scene: Any, place: object, effects: list[Effect] | None = None
    ) -> None:
        self._inputs = inputs
        self._scene = scene
        self._place = place
        """Identifies the hook call within the Run, so that its new IDs differ from the others'."""
        self._effects = effects
        """Where `emit` appends. It is `None` in every hook but an Operation's `apply`."""
        self._issued = self._emitted = 0

    @property
    def request(self) -> str:
        """The request that the Run or Transaction was given."""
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
        """The Run's Intent. It is `None` in `view`, which runs first, and in a new Transaction."""
        return fork(self._inputs.intent)

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """The `metadata` that the Run or Transaction was given."""
        return fork(self._inputs.metadata)

    def new_id(self, prefix: str = "id") -> str:
        """Make a unique ID that is the same each time this Operation is applied.

        Args:
            prefix: Lower-case letters and digits, starting with a letter.

        Returns:
            The prefix, an underscore and 32 hexadecimal digits.

        Raises:
            ValueError: The prefix has other characters.
        """
        self._issued += 1
        new = derived_id(prefix, f"{self._inputs.run_id}/{self._place}/{self._issued}")
        if not ID_PATTERN.fullmatch(new):
            raise ValueError(f"An ID prefix is lower-case letters and digits, not {prefix!r}.")
        return new

    def new_key(self, table: Table[int, Any]) -> int:
        """Make an integer key for a new row, which is the same each time this Operation is applied.

        Args:
            table: A `Table` with integer keys, in the Scene that `apply` was given.

        Returns:
            The next value of the column's sequence, or else one more than the largest key.

        Raises:
            Conflict: In a replay, another writer has taken the key.
            RuntimeError: It was not called from an Operation's `apply`.
            TypeError: `table` is not such a Table.
        """
        if self._effects is None:
            raise RuntimeError("Only an Operation's apply() may draw a key.")
        if type(table) is not Table or (path := path_to(table, self._scene)) is None:
            raise TypeError("new_key takes an sg.Table of the Scene that apply() was given.")
        self._keys_drawn += 1
        name, draw = describe(path), f"{self._place}/{self._keys_drawn}"
        metadata: Any = self._inputs.metadata
        tables = metadata.get(KEYS, {})
        drawn: Mapping[str, int] = tables.get(name, {})
        if draw in drawn:
            if drawn[draw] in table:
                raise Conflict(f"The new key {name}/{drawn[draw]} has been taken. Start again.")
            return drawn[draw]
        key = _free_key(table, name, max(drawn.values(), default=0))
        metadata[KEYS] = {**tables, name: {**drawn, draw: key}}
        return key

    def emit(self, effect: object) -> None:
        """Ask for something to be done outside the Scene, only if this Operation commits.

        Args:
            effect: Any data that describes it. It becomes the `data` of an `Effect` in
                `result.effects` and in the history.

        Raises:
            RuntimeError: It was not called from an Operation's `apply`.
        """
        if self._effects is None:
            raise RuntimeError("Only an Operation's apply() may emit an effect.")
        source = f"{self._inputs.run_id}/{self._place}/{self._emitted}"
        self._emitted += 1
        self._effects.append(Effect(derived_id("effect", source), seal(effect)))

    def report(self, value: object) -> None:
        """Give a value, such as a new ID, to whoever called this Operation.

        In a Transaction it becomes the Step's `value`. A model that is told the outcome of the call
        is told this value in place of the changes.

        Args:
            value: Any data.

        Raises:
            RuntimeError: It was not called from an Operation's `apply`.
            TypeError: The value is not data that can be copied.
        """
        if self._effects is None:
            raise RuntimeError("Only an Operation's apply() may report a value.")
        self._reported = sealed_answer(value, "report")


def inputs_of(context: Context[Any]) -> Inputs:
    return context._inputs


def reported_to(context: Context[Any]) -> Any:
    """The sealed value that an Operation gave to `context.report`, or `ABSENT`."""
    return context._reported


def _free_key(table: Table[int, Any], name: str, above: int) -> int:
    """The next key that is not in use.

    Another program may just have taken one, and the Operation would then overwrite its row.
    """
    for _ in range(_MOST_DRAWS):
        if (above := next_integer_key(table, above)) not in table:
            return above
    raise Failure(
        f"The next keys of {name}, such as {above}, are in use. Move its sequence past the "
        "largest key, with setval.",
        kind="scene_mismatch",
    )


def sealed_answer(value: object, source: str) -> Any:
    try:
        return seal(value)
    except Reject as error:  # a fault in the code, so the model is not told to try again
        raise TypeError(f"The value from {source} is not data: {error.message}") from None


def sealed_metadata(metadata: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f'metadata= is a mapping, such as {{"user": "u1"}}, not {metadata!r}.')
    return seal(dict(metadata))
