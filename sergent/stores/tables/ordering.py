"""An order of writes that foreign keys and unique constraints allow, where there is one."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from sergent.scene.paths import ABSENT
from sergent.stores.tables.bound_table import BoundTable, RowImage


class RowWrite(NamedTuple):
    table: BoundTable
    key: Any
    was: Any
    now: Any
    values: RowImage
    """The columns to write."""
    before: RowImage
    """It is empty for a new row, and has the hidden columns of one that is deleted."""
    needs: Sequence[tuple[str, Any]] = ()
    """The places of the writes that must come before it."""

    @property
    def place(self) -> tuple[str, Any]:
        return self.table.field, self.key


def in_order(writes: Sequence[RowWrite]) -> tuple[list[RowWrite], bool]:
    """The writes in order, and whether some form a cycle, which needs deferred constraints."""
    # Where nothing else decides, deletes come first and inserts last, which frees most values.
    ranked = sorted(writes, key=lambda w: (w.now is not ABSENT) + (w.was is ABSENT))
    needs, has_cycle = _needs(ranked), False
    if not any(needs.values()):
        return ranked, False
    while True:
        sorter = TopologicalSorter(needs)
        try:
            sorter.prepare()
            break
        except CycleError as error:
            first, second, *_ = error.args[1]
            needs[second].discard(first)
            has_cycle = True
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        sorter.done(place := heapq.heappop(ready))
        ordered.append(ranked[place]._replace(needs=[ranked[n].place for n in needs[place]]))
    return ordered, has_cycle


def _needs(writes: Sequence[RowWrite]) -> dict[int, set[int]]:
    """For each write, by its index, the indices of those that must come before it."""
    frees: dict[object, int] = {}
    takes: dict[object, int] = {}
    for place, write in enumerate(writes):
        info = write.table.info
        for columns in {info.key, *info.uniques}:
            old, new = _values(write, info.sql, columns, columns)
            frees[old], takes[new] = place, place
    frees.pop(None, None)
    takes.pop(None, None)
    needs: dict[int, set[int]] = {place: set() for place in range(len(writes))}
    for value in frees.keys() & takes.keys():
        needs[takes[value]].add(frees[value])
    for place, write in enumerate(writes):
        for key in write.table.info.outgoing:
            old, new = _values(write, key.parent, key.columns, key.referred)
            if new in takes:
                needs[place].add(takes[new])
            if old in frees:
                needs[frees[old]].add(place)
    return {place: others - {place} for place, others in needs.items()}


def _values(
    write: RowWrite, table: str, columns: Iterable[str], names: Iterable[str]
) -> tuple[object, object]:
    """The row's values in `columns` before and after the write, labelled with `table` and `names`.

    The labels make a foreign key's values equal to those of the key that it refers to. A side is
    `None` if it has a NULL, and both are if nothing changes.
    """
    pairs = list(zip(columns, names, strict=True))
    if write.now is not ABSENT and not any(column in write.values for column, _ in pairs):
        return None, None
    before = {**write.table.scope, **write.before} if write.before else {}
    after = {} if write.now is ABSENT else {**before, **write.values}
    # As text, since that is how PostgreSQL gives the hidden columns.
    old, new = (
        (table, frozenset((name, str(row[column])) for column, name in pairs))
        if all(row.get(column) is not None for column, _ in pairs)
        else None
        for row in (before, after)
    )
    return old, new
