"""Which record is which in a commit. The log knows only places, so a move is told by looks."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from sergent.scene.paths import Path
from sergent.scene.shapes import children, shape_of
from sergent.stores.codec.stand_ins import Record, record_in
from sergent.stores.codec.unknown import Unknown

_LOOKS = 5


class Found(NamedTuple):
    value: Any
    looks: tuple[Hashable, ...]
    """The surest first: all its fields, then those with no default, each with its key and without,
    and then its key alone."""


class Twins:
    """Pairs the records that arrive with those that leave."""

    def __init__(self, leaving: Collection[Found], arriving: Collection[Found]) -> None:
        self._twins: dict[int, Any] = {}
        self._taken: set[int] = set()
        for rank in range(_LOOKS):
            free: defaultdict[Hashable, deque[Any]] = defaultdict(deque)
            for value, looks in leaving:
                if looks[rank] and id(value) not in self._taken:
                    free[looks[rank]].append(value)
            for value, looks in arriving:
                if id(value) not in self._twins and (alike := free[looks[rank]]):
                    self._twins[id(value)] = twin = alike.popleft()
                    self._taken.add(id(twin))

    def of(self, arrival: Any, in_its_place: Any) -> Any:
        """With no other twin it is an edit of what was in its place, unless that has moved."""
        return self._twins.get(
            id(arrival), None if id(in_its_place) in self._taken else in_its_place
        )


def found(unknown: Unknown, path: Path, value: Any) -> Found:
    """`value` is a record. An integer may be only an index, so it counts as no key."""
    record = record_in(unknown.visible(value))
    assert record
    key = (record.cls.name, path[-1]) if path and type(path[-1]) is not int else None
    whole, required = _look(record, ()), _look(record, unknown.optional.get(record.cls.name, ()))
    return Found(
        value, (key and (key, whole), whole, key and required and (key, required), required, key)
    )


def found_in(unknown: Unknown, places: Iterable[tuple[Path, Any]]) -> Iterator[Found]:
    """The records in some values, at any depth."""
    for path, value in places:
        if record_in(value):
            yield found(unknown, path, value)
        is_mapping = shape_of(type(value)).kind == "mapping"
        parts = children(value).items()
        yield from found_in(unknown, (((key,) if is_mapping else (), part) for key, part in parts))


def _look(record: Record, ignored: Collection[str]) -> Hashable:
    parts = sorted((name, repr(part)) for name, part in record.parts.items() if name not in ignored)
    return (record.cls.name, *parts) if parts else None
