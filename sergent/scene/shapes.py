"""`Shape`: all that Sergent knows of a class. It lists fields, and copies and rebuilds instances.

Fork, diff, validation, the JSON form, the store and the command all ask `shape_of(cls)`. Each shape
has a kind:

- a "record" has named fields, as a pydantic model or a dataclass does;
- a "mapping", a "sequence" or a "set" is a container;
- a "leaf" is anything else, and is compared whole. An atom is an immutable leaf, never copied.

A sealed value is one that only the engine holds, and that nobody changes. `fork` serves in both
directions: it copies a user's value so that it can be sealed, and a sealed value so that it can be
handed out.
"""

from __future__ import annotations

import copy
import datetime
import enum
import sys
import types
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Final, Literal, TypeVar
from uuid import UUID

if TYPE_CHECKING:
    from sergent.scene.fields import Field

T = TypeVar("T")
Kind = Literal["leaf", "set", "sequence", "mapping", "record"]
Moves = Sequence[tuple[Any, Any]]
"""Moves to make in order. Each is a key, and the key to put it before or `ABSENT` for the end."""


class Absent(enum.Enum):
    ABSENT = enum.auto()

    def __repr__(self) -> str:
        return "ABSENT"

    __str__ = __repr__


ABSENT: Final = Absent.ABSENT
"""Marks a missing value. It is a Change's `before` in an addition, and its `after` in a removal."""

# Classes whose instances cannot change. `shape_of` adds enums and paths as it meets them.
ATOMS: set[type] = {
    *(types.NoneType, bool, int, float, complex, str, bytes, range, Decimal, Fraction, UUID),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
}
SHAPES: dict[type, Shape] = {}
REFUSED: dict[type, str] = {}
"""The classes met so far that no Scene may hold, each with the reason and a remedy."""

all_atoms = ATOMS.issuperset
SHORT_LIST = 8
"""Up to this length, a plain loop over a list is quicker than a call to `map`."""


def fork(value: T) -> T:
    """A copy of the mutable parts of `value` that shares the deeply immutable ones."""
    cls = type(value)
    if cls in ATOMS:
        return value
    forked: T = (SHAPES.get(cls) or shape_of(cls)).fork(value)
    return forked


def fork_values(parts: dict[Any, Any]) -> dict[Any, Any]:
    """Fork the values of a dict in place."""
    for key, part in parts.items():
        if type(part) in ATOMS:
            continue
        cls = type(part)
        if cls is list and len(part) <= SHORT_LIST:
            for item in part:
                if type(item) not in ATOMS:
                    break
            else:
                parts[key] = part.copy()
                continue
        parts[key] = (SHAPES.get(cls) or shape_of(cls)).fork(part)
    return parts


def fork_key(key: T) -> T:
    """Fork a mapping's key, unless the copy would not equal it and so could not be looked up."""
    if (
        type(key) in ATOMS
        or shape_of(type(key)).kind == "leaf"
        or type(key).__eq__ is object.__eq__
    ):
        return key
    try:
        twin = fork(key)
    except TypeError:  # it holds something that cannot be copied
        return key
    return twin if twin == key else key


class Shape:
    """The description of a class. This base serves an unknown leaf, which is deep-copied."""

    kind: Kind = "leaf"
    keeps_order = False
    """Whether it is a mapping that remembers the order of its keys."""
    may_be_set = False
    """Whether it is a sequence that may stand for a set."""
    takes_extra = False
    """Whether the class invites fields that it does not declare."""
    has_tables = False
    """Whether a field is declared to be, or to hold, a `Table`."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls

    def fork(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def parts(self, value: Any) -> Any:
        """The children, as a mapping or a sequence. They are not copies."""
        return value

    def part(self, value: Any, key: Any) -> Any:
        """One child, or `ABSENT`, at a cost that does not grow with their number."""
        return self.parts(value).get(key, ABSENT) if self.kind in ("mapping", "record") else ABSENT

    def settings(self, value: Any) -> Any:
        """What a container holds besides its children, such as a deque's bound."""
        return None

    def build(self, like: Any, parts: Any) -> Any:
        """A new value with the settings of `like`. It may keep `parts`, a dict or a list."""
        raise NotImplementedError

    def rewritten(self, sealed: Any, edits: dict[Any, Any], moves: Moves = ()) -> Any:
        """A mapping or record with some parts replaced or added, and the `ABSENT` ones removed."""
        parts = self._arranged({**self.parts(sealed), **edits}, moves)
        for key, part in edits.items():
            if part is ABSENT:
                del parts[key]
        return self.build(sealed, parts)

    def _arranged(self, parts: dict[Any, Any], moves: Moves) -> dict[Any, Any]:
        return parts

    # The rest is for records and named tuples.

    @property
    def fields(self) -> Mapping[str, Field]:
        """The declared fields, in order."""
        return {}

    @property
    def computed_fields(self) -> Mapping[str, str | None]:
        """The names of pydantic's computed fields, each with its alias."""
        return {}

    def fields_for(self, annotation: Any) -> Mapping[str, Field]:
        """The fields, with the type arguments of an annotation such as `Box[int]` put in."""
        return self.fields

    def create(
        self, parts: dict[str, Any], extra: dict[str, Any], unset: Collection[str] = ()
    ) -> Any:
        """Build an instance from sealed `parts`, in field order, and the undeclared `extra`.

        No validator, converter or `__init__` runs. They ran when the value was first made, and
        running them again could change it. `unset` names the fields that were left to their
        defaults.
        """
        raise NotImplementedError

    def takes_attribute(self, name: str) -> bool:
        """Whether an instance can have this attribute, although it is no field."""
        return bool(self.cls.__dictoffset__)

    def with_tables(self, parts: dict[str, Any], *, sealed: bool = True) -> dict[str, Any]:
        """`parts`, or a copy in which each dict that is declared a `Table` has become one."""
        return parts

    def shows(self, value: Any, name: str) -> bool:
        """Whether the JSON form includes this part."""
        return True


def shape_of(cls: type) -> Shape:
    shape = SHAPES.get(cls)
    if shape is None:
        from sergent.scene.describing import describe_class  # here to avoid a cycle

        shape = SHAPES.setdefault(cls, describe_class(cls))
    return shape


def is_numpy_scalar(value: object) -> bool:
    numpy = sys.modules.get("numpy")  # if nobody has imported it, there is no such value
    return numpy is not None and isinstance(value, numpy.generic)


def children(value: object) -> Mapping[Any, Any]:
    """The parts of a container by key or index. Leaves and sets have none."""
    shape = shape_of(type(value))
    if shape.kind == "sequence":
        return dict(enumerate(shape.parts(value)))
    parts: Mapping[Any, Any] = shape.parts(value) if shape.kind in ("mapping", "record") else {}
    return parts
