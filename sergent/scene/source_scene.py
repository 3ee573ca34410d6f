"""Builds a Scene whose Tables are in a Source, and saves and restores what it has fetched."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sergent.scene.fetching import Fetched, Reader, RowCache
from sergent.scene.pages import Touched
from sergent.scene.paths import Path, describe
from sergent.scene.query import Pair, Query
from sergent.scene.shapes import ABSENT, shape_of
from sergent.scene.source_pages import SourcePages
from sergent.scene.table import Table, source_pages, table_over


def source_scene(
    cls: type, readers: Mapping[str, Reader], known: Mapping[str, Fetched] | None = None
) -> Any:
    """A sealed Scene with a Table for each reader, which has fetched only what is `known`."""
    caches = (RowCache(name, each, (known or {}).get(name)) for name, each in readers.items())
    return shape_of(cls).create({c.name: table_over(SourcePages(c, {})) for c in caches}, {})


def with_rows(scene: Any, rows: Mapping[tuple[str, Any], Any]) -> Any:
    """`scene` with these rows written, each under its Table's name and key. `ABSENT` deletes."""
    edits: dict[str, dict[Any, Any]] = {}
    for (name, key), row in rows.items():
        edits.setdefault(name, {})[key] = row
    pages = pages_in(scene)
    tables = {name: table_over(pages[name].updated(own)) for name, own in edits.items()}
    return shape_of(type(scene)).rewritten(scene, tables)


def pages_in(scene: object) -> dict[str, SourcePages]:
    """The pages of each Table, by field name. It is empty unless the Scene came from a Source."""
    shape = shape_of(type(scene))
    if shape.kind != "record" or not shape.has_tables:
        return {}
    found = ((name, source_pages(part)) for name, part in shape.parts(scene).items())
    return {name: pages for name, pages in found if pages is not None}


def prefetch(scene: object, rows: Collection[Path]) -> None:
    """Fetch together the rows at these paths, which are about to be read one by one."""
    for name, pages in pages_in(scene).items():
        pages.cache.prefetch(path[1] for path in rows if path[1:] and path[0] == name)


def fetched_by(scene: object) -> dict[str, Fetched]:
    """A copy of what has been fetched so far, for a record or a worker to keep."""
    caches = (pages.cache for pages in pages_in(scene).values())
    return {c.name: Fetched(c.fetched.rows.copy(), c.fetched.answers.copy()) for c in caches}


def recall(scene: object, known: Mapping[str, Fetched]) -> None:
    """Fill a Scene's caches with what an earlier Scene fetched, so that it sees the same rows."""
    for name, pages in pages_in(scene).items():
        if name in known:
            pages.cache.fetched.rows.update(known[name].rows)
            pages.cache.fetched.answers.update(known[name].answers)


def offline_scene(cls: type, known: Mapping[str, Fetched], lacking: list[str] | None = None) -> Any:
    """A Scene that has only the rows and answers in `known`, and no Source, as for a replay.

    Any other question is answered from the known rows, and is described in `lacking`.
    """
    lacking = [] if lacking is None else lacking
    return source_scene(
        cls, {n: _OfflineReader(n, each.rows, lacking) for n, each in known.items()}, known
    )


def in_memory(scene: Any) -> Any:
    """A sealed Scene, in which any Table from a Source has been read whole into memory."""
    build = shape_of(Table).build
    tables = {name: build(None, {key: p[key] for key in p}) for name, p in pages_in(scene).items()}
    return shape_of(type(scene)).rewritten(scene, tables) if tables else scene


class _OfflineReader:
    """The `Reader` of an offline Scene."""

    def __init__(self, name: str, rows: Mapping[Any, Any], lacking: list[str]) -> None:
        self._name, self._lacking = name, lacking
        self._rows = {key: row for key, row in rows.items() if row is not ABSENT}

    def get(self, key: Any) -> Any:
        self._lacking.append(f"the row {describe((self._name, key))}")
        return self._rows.get(key, ABSENT)

    def prefetch(self, keys: Sequence[Any]) -> list[Pair]:
        return []

    def find(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        return [(key, self._rows[key]) for key in query.first_keys(self._matching(query, skipped))]

    def count(self, query: Query, skipped: Collection[Any]) -> int:
        return len(self._matching(query, skipped))

    def collate(self, name: str | int, texts: Collection[str]) -> Mapping[str, int]:
        return {text: rank for rank, text in enumerate(sorted(texts))}

    def new_key(self, above: int) -> int:
        return max([above, *(key for key in self._rows if type(key) is int)]) + 1

    def problem(self, rows: Sequence[Touched], scene: Any) -> str | None:
        return None

    def layout(self) -> None:
        self._lacking.append(f"the columns of {self._name}")

    def _matching(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        by = " and ".join(field for field, _ in query.where)
        self._lacking.append(f"a query of {self._name}{by and ' by '}{by}")
        return query.matching(pair for pair in self._rows.items() if pair[0] not in skipped)
