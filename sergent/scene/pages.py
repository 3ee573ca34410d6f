"""A persistent, insertion-ordered mapping whose update copies only the pages it touches.

Rows lie in small plain dicts, in order. The index from key to page is paged too, and grows by
linear hashing, one bucket at a time. One big `PMap` would lose the order, and would make the
garbage collector walk every row of every live version.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, zip_longest
from typing import Any

from pyrsistent import PVector, pvector

from sergent.scene.shapes import ABSENT

PAGE_SIZE = 128
_Book = PVector[dict[Any, Any]]
Touched = tuple[Any, Any, Any]
"""A key, with its old row and its new one. Either may be `ABSENT`."""


def _bucket(key: object, buckets: int) -> int:
    # Hashing a tuple mixes the bits, so integer keys with a common stride still spread out.
    bucket = hash((key,)) % (span := 1 << buckets.bit_length())
    return bucket if bucket < buckets else bucket % (span >> 1)


def _writable(book: Any, own: dict[int, dict[Any, Any]], number: int) -> dict[Any, Any]:
    """A dict in the evolver `book`, copied the first time that it is asked for."""
    page = own.get(number)
    if page is None:
        page = own[number] = book[number] = book[number].copy() if number < len(book) else {}
    return page


class Pages(Mapping[Any, Any]):
    __slots__ = ("_changed", "_index", "_pages", "_parent_stamp", "_size", "_stamp")

    def __init__(self, pages: _Book, index: _Book, size: int) -> None:
        self._pages = pages
        self._index = index
        self._size = size
        # A stamp names a version without keeping its rows alive.
        self._stamp = object()
        self._parent_stamp: object = None
        self._changed: Iterable[Touched] = ()

    def get(self, key: Any, default: Any = None) -> Any:
        index = self._index
        page = index[_bucket(key, len(index))].get(key)
        return default if page is None else self._pages[page][key]

    def __getitem__(self, key: Any) -> Any:
        return self._pages[self._index[_bucket(key, len(self._index))][key]][key]

    def __contains__(self, key: object) -> bool:
        return key in self._index[_bucket(key, len(self._index))]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._pages)

    def __len__(self) -> int:
        return self._size

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(page.items() for page in self._pages)

    def updated(self, edits: Mapping[Any, Any]) -> Pages:
        """Write rows, and remove the `ABSENT` ones, which must be present. New keys go last."""
        pages, index, size = self._pages.evolver(), self._index.evolver(), self._size
        own_pages: dict[int, dict[Any, Any]] = {}
        own_buckets: dict[int, dict[Any, Any]] = {}
        changed = []
        for key, row in edits.items():
            bucket = _bucket(key, len(index))
            number = index[bucket].get(key)
            if number is None:
                number = len(pages) - (len(pages[len(pages) - 1]) < PAGE_SIZE)
                _writable(index, own_buckets, bucket)[key] = number
                size += 1
                if size > len(index) * PAGE_SIZE:
                    _split_next_bucket(index, own_buckets)
            page = own_pages.get(number) or _writable(pages, own_pages, number)
            changed.append((key, page.get(key, ABSENT), row))
            if row is ABSENT:
                del page[key], _writable(index, own_buckets, bucket)[key]
                size -= 1
            else:
                page[key] = row
        result = Pages(pages.persistent(), index.persistent(), size)
        if len(result._pages) > 8 + 4 * size // PAGE_SIZE:  # removals have left most pages hollow
            result = NO_PAGES.updated(dict(result.pairs()))
        if self._size:
            result._parent_stamp, result._changed = self._stamp, changed
        return result

    def touched_since(self, old: Pages) -> Iterable[Touched]:
        """At least the rows that are not the same objects in both; new ones in order."""
        if self is old:
            return ()
        if self._parent_stamp is old._stamp:
            return self._changed
        if old._parent_stamp is self._stamp:
            return [(key, now, was) for key, was, now in old._changed]
        keys: list[Any] = []
        nothing: dict[Any, Any] = {}
        for mine, theirs in zip_longest(self._pages, old._pages, fillvalue=nothing):
            if mine is not theirs:
                keys += [key for key in theirs if key not in mine and key not in self]
                keys += [key for key, row in mine.items() if theirs.get(key, ABSENT) is not row]
        return [(key, old.get(key, ABSENT), self.get(key, ABSENT)) for key in keys]


def _split_next_bucket(index: Any, own: dict[int, dict[Any, Any]]) -> None:
    new = len(index)
    source = _writable(index, own, new - (1 << (new.bit_length() - 1)))
    moving = [key for key in source if _bucket(key, new + 1) == new]
    _writable(index, own, new).update({key: source.pop(key) for key in moving})


NO_PAGES = Pages(pvector([{}]), pvector([{}]), 0)
