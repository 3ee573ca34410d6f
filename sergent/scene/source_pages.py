"""What a `Table` has in place of `Pages` when its rows live in a Source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sergent.scene.fetching import RowCache
from sergent.scene.pages import Touched
from sergent.scene.query import Query
from sergent.scene.shapes import ABSENT, Moves

EVERY_ROW = Query()


class SourcePages(Mapping[Any, Any]):
    """The rows that one version has written, over a cache shared by all versions from its Snapshot.

    A Source's rows have no order of their own, so they are ordered by key, and never move.
    """

    __slots__ = ("cache", "written")

    def __init__(self, cache: RowCache, written: Mapping[Any, Any]) -> None:
        self.cache, self.written = cache, written

    def get(self, key: Any, default: Any = None) -> Any:
        row = self.written[key] if key in self.written else self.cache.get(key)
        return default if row is ABSENT else row

    def __getitem__(self, key: Any) -> Any:
        if (row := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return row

    def __contains__(self, key: object) -> bool:
        return self.get(key, ABSENT) is not ABSENT

    def __iter__(self) -> Iterator[Any]:
        return iter(self.cache.find(EVERY_ROW, self.written))

    def __reversed__(self) -> Iterator[Any]:
        return iter(self.cache.find(EVERY_ROW, self.written)[::-1])

    def __len__(self) -> int:
        return self.cache.count(EVERY_ROW, self.written)

    def with_old_rows(self, rows: Mapping[Any, Any]) -> list[Touched]:
        return [(key, self.get(key, ABSENT), row) for key, row in rows.items()]

    def held_key(self, key: Any) -> Any:
        return key

    def updated(self, edits: Mapping[Any, Any]) -> SourcePages:
        return SourcePages(self.cache, {**self.written, **edits})

    def moved(self, moves: Moves) -> SourcePages:
        return self


def touched_between(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> list[Touched]:
    """As `Pages.touched_since`. Unless the two share a cache, it has to read both whole."""
    if type(old) is SourcePages and type(new) is SourcePages and old.cache is new.cache:
        keys = {**old.written, **new.written}
    else:
        keys = dict.fromkeys([*iter(old), *iter(new)])
    rows = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in keys)
    return [row for row in rows if row[1] is not row[2]]
