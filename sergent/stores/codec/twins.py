"""Which record is which in a commit. The log knows only places, so a move is told by looks."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sergent.scene.shapes import children, shape_of
from sergent.scene.steps import Change, Step
from sergent.stores.codec.stand_ins import Record, record_in


class _Found(NamedTuple):
    value: Any
    looks: tuple[Hashable, Hashable, Hashable]
    """The surest first: all its fields, its key, and the fields that have no default."""


def twins_of(
    steps: Sequence[Step],
    restored: Sequence[Step],
    visible: Callable[[Any], Any],
    optional: Mapping[str, Collection[str]],
) -> dict[int, Any]:
    """By the `id` of each stand-in that arrives: its twin among those that `steps` take away, or
    that the `restored` steps once did."""

    def found(steps: Iterable[Step], side: int) -> Iterator[_Found]:
        for step in steps:
            if type(step) is Change:
                for key, value, record in _records(step.path[-1:], step[side]):
                    name, shown = record.cls.name, record_in(visible(value)) or record
                    looks = (
                        _look(shown, ()),
                        key and (name, key),
                        _look(shown, optional.get(name, ())),
                    )
                    yield _Found(value, looks)

    leaving, arriving = [*found([*restored, *steps], 1)], [*found(steps, 2)]
    twins: dict[int, Any] = {}
    for rank in range(3):
        free: defaultdict[Hashable, deque[Any]] = defaultdict(deque)
        taken = set(map(id, twins.values()))
        for value, looks in leaving:
            if looks[rank] and id(value) not in taken:
                free[looks[rank]].append(value)
        for value, looks in arriving:
            if id(value) not in twins and (alike := free[looks[rank]]):
                twins[id(value)] = alike.popleft()
    return twins


def _look(record: Record, ignored: Collection[str]) -> Hashable:
    parts = sorted((name, repr(part)) for name, part in record.parts.items() if name not in ignored)
    return (record.cls.name, *parts) if parts else None


def _records(key: tuple[Any, ...], value: Any) -> Iterator[tuple[tuple[Any, ...], Any, Record]]:
    """Each with the key that a mapping has it under. An integer may be only an index."""
    if record := record_in(value):
        yield () if int in map(type, key) else key, value, record
    is_mapping = shape_of(type(value)).kind == "mapping"
    for inner, part in children(value).items():
        yield from _records((inner,) if is_mapping else (), part)
