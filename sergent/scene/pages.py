"""`Pages`: the immutable, insertion-ordered mapping that holds a `Table`'s sealed rows.

An update gives a new `Pages`, and copies only the pages that it touches.

- `_pages` is a persistent vector of small plain dicts, each of about `PAGE_SIZE` rows.
- `_order` lists the page numbers in the order of iteration.
- `_index` maps each key to its page number. It too is a vector of small dicts, which are hash
  buckets. It grows by linear hashing, which splits one bucket at a time.
- A version remembers what changed since its parent, so the usual diff looks at no page.

One big `PMap` would lose the order, and would make the garbage collector walk every row of every
live version.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from itertools import chain, compress, count, filterfalse, islice
from operator import is_not, itemgetter
from typing import Any

from pyrsistent import PVector, pvector

from sergent.scene.key_order import KeyRange, next_keys
from sergent.scene.shapes import ABSENT, Moves

PAGE_SIZE = 128
_NO_INDEXES: Mapping[str, Any] = {}
_PageVector = PVector[dict[Any, Any]]
Touched = tuple[Any, Any, Any]
"""A key, with its old row and its new one. Either may be `ABSENT`."""


def _bucket(key: object, buckets: int) -> int:
    # Hashing a tuple mixes the bits, so integer keys with a common stride still spread out.
    bucket = hash((key,)) & (mask := (1 << buckets.bit_length()) - 1)
    return bucket if bucket < buckets else bucket & (mask >> 1)


def _writable(vector: Any, own: dict[int, dict[Any, Any]], number: int) -> dict[Any, Any]:
    """A dict in the evolver `vector`, copied the first time that it is asked for."""
    page = own.get(number)
    if page is None:
        page = own[number] = vector[number] = vector[number].copy() if number < len(vector) else {}
    return page


class Pages(Mapping[Any, Any]):
    __slots__ = (
        *("_changed", "_index", "_order", "_pages", "_parent_stamp", "_size", "_stamp"),
        *("converted", "indexes", "largest"),
    )

    def __init__(
        self, pages: _PageVector, order: tuple[int, ...], index: _PageVector, size: int
    ) -> None:
        self._pages = pages
        self._order = order  # the numbers of the pages that have rows
        self._index = index
        self._size = size
        # A stamp identifies a version without keeping its rows alive, as a reference would.
        self._stamp = object()
        self._parent_stamp: object = None
        self._changed: Iterable[Touched] = ()
        self.converted: tuple[object, tuple[Any, ...]] | None = None
        """A cache for `with_rows_converted`.

        It holds a converter that changed no row, and the keys written since.
        """
        self.indexes: Mapping[str, Any] = _NO_INDEXES
        """The `FieldIndex` of each indexed field. See `indexes.py`."""
        self.largest = 0
        """The largest integer key that this version or an earlier one has held."""

    def get(self, key: Any, default: Any = None) -> Any:
        index = self._index
        page = index[_bucket(key, len(index))].get(key)
        return default if page is None else self._pages[page][key]

    def __getitem__(self, key: Any) -> Any:
        return self._pages[self._index[_bucket(key, len(self._index))][key]][key]

    def __contains__(self, key: object) -> bool:
        return key in self._index[_bucket(key, len(self._index))]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._pages.__getitem__, self._order))

    def __reversed__(self) -> Iterator[Any]:
        return chain.from_iterable(reversed(self._pages[n]) for n in reversed(self._order))

    def __len__(self) -> int:
        return self._size

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(self._pages[number].items() for number in self._order)

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def with_old_rows(self, rows: Mapping[Any, Any]) -> list[Touched]:
        """For each of `rows`: its key, the row that this version has there, and that new row."""
        index, pages, buckets, found = self._index, self._pages, len(self._index), []
        for key, row in rows.items():
            number = index[_bucket(key, buckets)].get(key)
            found.append((key, ABSENT if number is None else pages[number][key], row))
        return found

    def held_key(self, key: Any) -> Any:
        """The key as it was put in, which may be a `str` where `key` is an equal enum member."""
        keys = list(self._pages[self._page_of(key)])
        return keys[keys.index(key)]

    def next_keys(self, keys: Iterable[Any]) -> dict[Any, Any]:
        """Each of these keys with the one that follows it, or with `ABSENT`."""
        links: dict[Any, Any] = {}
        found = {}
        for key in keys:
            if key not in links:
                links |= next_keys(self._pages[self._page_of(key)])
            if links[key] is ABSENT:  # it is the last of its page
                position = self._order.index(self._page_of(key))
                links[key] = self._first_key(self._page_after(position))
            found[key] = links[key]
        return found

    def _page_of(self, key: Any) -> int:
        number: int = self._index[_bucket(key, len(self._index))][key]
        return number

    def _page_after(self, position: int) -> int | None:
        return self._order[position + 1] if position + 1 < len(self._order) else None

    def _first_key(self, number: int | None) -> Any:
        return ABSENT if number is None else next(iter(self._pages[number]))

    def updated(self, edits: Mapping[Any, Any]) -> Pages:
        """A new version with `edits` written. `ABSENT` removes a row, and new keys go last."""
        if self is NO_PAGES and len(edits) > PAGE_SIZE and not self.indexes:
            return _pages_of(edits)
        pages, index, size = self._pages.evolver(), self._index.evolver(), self._size
        own_pages: dict[int, dict[Any, Any]] = {}
        own_buckets: dict[int, dict[Any, Any]] = {}
        order, changed, emptied = self._order, [], False
        last, largest = order[-1] if order else None, self.largest
        for key, row in edits.items():
            bucket = _bucket(key, len(index))
            number = index[bucket].get(key)
            if number is None:
                number = last = (
                    len(pages) if last is None or len(pages[last]) >= PAGE_SIZE else last
                )
                _writable(index, own_buckets, bucket)[key] = number
                size += 1
                if type(key) is int and key > largest:
                    largest = key
                if size > len(index) * PAGE_SIZE:
                    _split_next_bucket(index, own_buckets)
            page = own_pages.get(number) or _writable(pages, own_pages, number)
            changed.append((key, page.get(key, ABSENT), row))
            if row is ABSENT:
                del page[key], _writable(index, own_buckets, bucket)[key]
                size -= 1
                emptied = emptied or not page
            else:
                page[key] = row
        if len(pages) > len(self._pages):
            order += tuple(range(len(self._pages), len(pages)))
        if emptied:
            order = _without_empty(order, own_pages)
        result = Pages(
            pages.persistent(), order, index.persistent() if own_buckets else self._index, size
        )
        if len(result._pages) > 8 + 4 * size // PAGE_SIZE:  # most pages are nearly empty, so repack
            result = NO_PAGES.updated(dict(result.pairs()))
        result.largest = largest
        if self.indexes:
            result.indexes = {name: each.updated(changed) for name, each in self.indexes.items()}
        if self._size:
            result._parent_stamp, result._changed = self._stamp, changed
            if self.converted:
                result.converted = self.converted[0], (*self.converted[1], *edits)
        return result

    def emptied(self) -> Pages:
        """A version with no rows that remembers the largest key, so that no key is reused."""
        result = NO_PAGES.updated({})
        result.largest = self.largest
        return result

    def moved(self, moves: Moves) -> Pages:
        """The same rows in another order. A key whose following key has gone is put last."""
        pages, index, order = self._pages.evolver(), self._index.evolver(), list(self._order)
        own_pages: dict[int, dict[Any, Any]] = {}
        own_buckets: dict[int, dict[Any, Any]] = {}

        def page_of(key: Any) -> Any:
            return index[_bucket(key, len(index))].get(key)

        def put(key: Any, row: Any, number: int) -> None:
            _writable(pages, own_pages, number)[key] = row
            _writable(index, own_buckets, _bucket(key, len(index)))[key] = number

        for key, following in moves:
            if (source := page_of(key)) is None:
                continue
            row, number = _writable(pages, own_pages, source).pop(key), page_of(following)
            behind = [] if number is None else list(pages[number])
            behind = behind and behind[behind.index(following) :]
            number = order[-1] if number is None else number
            put(key, row, number)
            page = own_pages[number]
            page.update([(each, page.pop(each)) for each in behind])
            if len(page) >= 2 * PAGE_SIZE:
                order.insert(order.index(number) + 1, added := len(pages))
                for each in list(page)[PAGE_SIZE:]:
                    put(each, page.pop(each), added)
        result = Pages(
            pages.persistent(), _without_empty(order, own_pages), index.persistent(), self._size
        )
        result.converted, result.indexes = self.converted, self.indexes
        result.largest = self.largest
        return result

    def touched_since(self, old: Pages) -> Iterable[Touched]:
        """Every row that is not the same object in both versions, and perhaps some that are."""
        if self is old:
            return ()
        if self._parent_stamp is old._stamp:
            return self._changed
        if old._parent_stamp is self._stamp:
            return [(key, now, was) for key, was, now in old._changed]
        keys: list[Any] = []
        nothing: dict[Any, Any] = {}
        differing = self._pages_unlike(old)
        for number in filter(differing.__contains__, old._order):
            mine = self._pages[number] if number < len(self._pages) else nothing
            keys += [key for key in old._pages[number] if key not in mine and key not in self]
        for number in filter(differing.__contains__, self._order):
            theirs = old._pages[number] if number < len(old._pages) else nothing
            keys += [
                k for k, row in self._pages[number].items() if theirs.get(k, ABSENT) is not row
            ]
        return [(key, old.get(key, ABSENT), self.get(key, ABSENT)) for key in keys]

    def only_appended_to(self, old: Pages) -> bool:
        """Whether it is known that old keys have kept their order, and that new ones are last."""
        if old._parent_stamp is self._stamp:
            return all(row is not ABSENT for _, _, row in old._changed)
        return self is old or self._parent_stamp is old._stamp

    def ranges_since(self, old: Pages) -> list[KeyRange]:
        """The old and new keys of the pages that the two versions do not share."""
        differing = self._pages_unlike(old)
        was, now = old._keys_by_next_page(differing), self._keys_by_next_page(differing)
        return [
            KeyRange(was.get(number, []), now.get(number, []), self._first_key(number))
            for number in now | was
        ]

    def _pages_unlike(self, other: Pages) -> set[int]:
        differing = set(compress(count(), map(is_not, self._pages, other._pages)))
        return differing.union(range(*sorted((len(self._pages), len(other._pages)))))

    def _keys_by_next_page(self, numbers: set[int]) -> dict[int | None, list[Any]]:
        """The keys of each consecutive group of these pages, by the page that follows the group."""
        runs: dict[int | None, list[Any]] = {}
        keys: list[Any] = []
        for position in compress(count(), map(numbers.__contains__, self._order)):
            keys += self._pages[self._order[position]]
            if (following := self._page_after(position)) not in numbers:
                runs[following], keys = keys, []
        return runs


# The views of `collections.abc` would look each key up.
class _Items(ItemsView[Any, Any]):
    def __iter__(self: Any) -> Iterator[tuple[Any, Any]]:
        return Pages.pairs(self._mapping)


class _Values(ValuesView[Any]):
    def __iter__(self: Any) -> Iterator[Any]:
        return map(itemgetter(1), self._mapping.pairs())


def _pages_of(rows: Mapping[Any, Any]) -> Pages:
    """Build `Pages` in bulk. The number of buckets is known, so none has to be split."""
    pairs = iter(rows.items())
    pages = [dict(islice(pairs, PAGE_SIZE)) for _ in range(0, len(rows), PAGE_SIZE)]
    index: list[dict[Any, Any]] = [{} for _ in pages]
    buckets, largest = len(index), 0
    for number, page in enumerate(pages):
        for key in page:
            index[_bucket(key, buckets)][key] = number
            if type(key) is int and key > largest:
                largest = key
    result = Pages(pvector(pages), tuple(range(len(pages))), pvector(index), len(rows))
    result.largest = largest
    return result


def _without_empty(order: Iterable[int], written: dict[int, dict[Any, Any]]) -> tuple[int, ...]:
    empty = {number for number, page in written.items() if not page}
    return tuple(filterfalse(empty.__contains__, order))


def _split_next_bucket(index: Any, own: dict[int, dict[Any, Any]]) -> None:
    new = len(index)
    source = _writable(index, own, new - (1 << (new.bit_length() - 1)))
    moving = [key for key in source if _bucket(key, new + 1) == new]
    _writable(index, own, new).update({key: source.pop(key) for key in moving})


NO_PAGES = Pages(pvector(), (), pvector([{}]), 0)
