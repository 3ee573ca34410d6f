"""Works out which of the records that a commit adds are moves of records that it removes.

The log has only paths, and records have no identity. So a move is inferred from a record's content
and its key.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from sergent.scene.paths import Path
from sergent.scene.shapes import children, shape_of
from sergent.stores.codec.stand_ins import Record, record_in
from sergent.stores.codec.unknown_fields import UnknownFields

_SIGNATURES = 5


class RecordToMatch(NamedTuple):
    """A record that a commit adds or removes."""

    value: Any
    signatures: tuple[Hashable, ...]
    """What to match it by, the surest first.

    These are its key and all its fields; all its fields; its key and its required fields; its
    required fields; and its key alone.
    """


class RecordMatcher:
    """Pairs each record that a commit adds with the most similar one that it removes."""

    def __init__(
        self, leaving: Collection[RecordToMatch], arriving: Collection[RecordToMatch]
    ) -> None:
        self._matches: dict[int, Any] = {}
        self._taken: set[int] = set()
        for rank in range(_SIGNATURES):
            free: defaultdict[Hashable, deque[Any]] = defaultdict(deque)
            for value, signatures in leaving:
                if signatures[rank] and id(value) not in self._taken:
                    free[signatures[rank]].append(value)
            for value, signatures in arriving:
                if id(value) not in self._matches and (alike := free[signatures[rank]]):
                    self._matches[id(value)] = match = alike.popleft()
                    self._taken.add(id(match))

    def match_for(self, arrival: Any, in_its_place: Any) -> Any:
        """The earlier self of an added record, or `None` if it is new.

        With no match it counts as an edit of the record that was in its place, unless that one has
        moved elsewhere.
        """
        return self._matches.get(
            id(arrival), None if id(in_its_place) in self._taken else in_its_place
        )


def candidate(unknown: UnknownFields, path: Path, value: Any) -> RecordToMatch:
    """Describe the record at `path`. An int may be only an index, so it is not a key."""
    record = record_in(unknown.visible(value))
    assert record
    key = (record.cls.name, path[-1]) if path and type(path[-1]) is not int else None
    whole, required = (
        _signature(record, ()),
        _signature(record, unknown.optional.get(record.cls.name, ())),
    )
    return RecordToMatch(
        value, (key and (key, whole), whole, key and required and (key, required), required, key)
    )


def candidates_in(
    unknown: UnknownFields, places: Iterable[tuple[Path, Any]]
) -> Iterator[RecordToMatch]:
    """A `RecordToMatch` for each record in these values, at any depth."""
    for path, value in places:
        if record_in(value):
            yield candidate(unknown, path, value)
        is_mapping = shape_of(type(value)).kind == "mapping"
        parts = children(value).items()
        yield from candidates_in(
            unknown, (((key,) if is_mapping else (), part) for key, part in parts)
        )


def _signature(record: Record, ignored: Collection[str]) -> Hashable:
    parts = sorted((name, repr(part)) for name, part in record.parts.items() if name not in ignored)
    return (record.cls.name, *parts) if parts else None
