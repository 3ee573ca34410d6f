"""`Table`: a dict for large collections, whose fork costs only the rows that are touched.

A sealed Table is only its `Pages`. A fork shares those, and copies a row when it is first read. The
diff then looks only at those copies. The functions after the class are how the rest of the engine
reaches a Table's internals.
"""

from __future__ import annotations

import reprlib
from collections.abc import (
    Callable,
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    Sequence,
    ValuesView,
)
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, get_args

from pydantic_core import core_schema

from sergent.scene.gc_pause import collector_paused
from sergent.scene.indexes import add_index, candidates
from sergent.scene.key_order import KeyRange
from sergent.scene.pages import NO_PAGES, Pages, Touched
from sergent.scene.query import Pair, Query, checked_query
from sergent.scene.shapes import ABSENT, ATOMS, SHAPES, Moves, Shape, fork, fork_key
from sergent.scene.source_pages import EVERY_ROW, SourcePages, touched_between

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler

K = TypeVar("K")
V = TypeVar("V")
_MANY_ROWS = 10_000


class Table(MutableMapping[K, V]):
    """A mapping to use in a Scene in place of a large `dict`.

    Sergent copies the Scene for each Run. A `dict` is copied whole, but a Table copies only the
    rows that are touched, so the cost follows the change and not the size. It keeps insertion
    order, and validates, serializes and compares as a dict would. A plain dict that is given for a
    field declared as `Table[K, V]` becomes a Table.

    In a Scene from a Source, such as your SQL tables, rows are fetched when they are first touched,
    and are ordered by key. Iterating reads every row, so prefer `find`.

    Args:
        rows: The initial rows, as a mapping or as pairs of a key and a row.

    Example:
        ```python
        class Board(BaseModel):
            cards: sg.Table[str, Card]

        mine = board.cards.find({"owner": "ann"}, order_by="-due", limit=10)
        ```
    """

    # A Table is shared, sealed rows plus its own edits to them:
    # `_shared`: the sealed rows. One is copied into `_own` before it is handed out.
    # `_own`: the rows that were read or written through this Table.
    # `_removed`: the shared keys that were deleted. `_added`: the keys that follow the shared ones.
    # `_only`: if set, the only keys to serialize. See `dump_only`.
    # `_backwards`: where `popitem` has got to in the shared keys.
    __slots__ = ("_added", "_backwards", "_only", "_own", "_removed", "_shared")

    def __init__(self, rows: Mapping[K, V] | Iterable[tuple[K, V]] = (), /) -> None:
        self._shared: Pages | SourcePages = NO_PAGES
        self._own: dict[K, V] = dict(rows)
        self._added: dict[K, None] = dict.fromkeys(self._own)
        self._removed: dict[K, None] = {}
        self._only: Collection[K] | None = None
        self._backwards: Iterator[K] | None = None

    def __init_subclass__(cls) -> None:
        raise TypeError("Table cannot be subclassed. Put methods on the class that holds it.")

    def __getitem__(self, key: K) -> V:
        if key in self._own:
            return self._own[key]
        row = self._shared.get(key, ABSENT)
        if row is ABSENT or key in self._removed:
            raise KeyError(key)
        return self._own.setdefault(key, fork(row))

    def __setitem__(self, key: K, row: V) -> None:
        if key not in self._own and (key in self._removed or key not in self._shared):
            self._added[key] = None
        self._own[key] = row

    def __delitem__(self, key: K) -> None:
        if key not in self:
            raise KeyError(key)
        self._own.pop(key, None)
        if key in self._added:
            del self._added[key]
        else:
            self._removed[key] = None

    def __contains__(self, key: object) -> bool:
        return key in self._own or (key in self._shared and key not in self._removed)

    def __iter__(self) -> Iterator[K]:
        yield from self._shared_keys(iter(self._shared))
        yield from self._added

    def __reversed__(self) -> Iterator[K]:
        yield from reversed(self._added)
        yield from self._shared_keys(reversed(self._shared))

    def _shared_keys(self, keys: Iterator[K]) -> Iterator[K]:
        shared, growth = self._shared, len(self._added) - len(self._removed)
        for key in keys:
            if key not in self._removed:
                yield key if type(key) in ATOMS else fork_key(key)
                if self._shared is not shared or len(self._added) - len(self._removed) != growth:
                    raise RuntimeError("Table changed size during iteration")

    def __len__(self) -> int:
        return len(self._shared) - len(self._removed) + len(self._added)

    def __bool__(self) -> bool:
        if isinstance(self._shared, SourcePages):
            return bool(self._added or self._found(EVERY_ROW._replace(limit=1)))
        return len(self) > 0

    def find(
        self,
        where: Mapping[str, Any] | None = None,
        *,
        order_by: str | Sequence[str] | None = None,
        limit: int | None = None,
    ) -> dict[K, V]:
        """Find the rows that match, without copying or fetching the others.

        Args:
            where: For each field, a value to equal, a `Range` or a `Contains`. A row must match all
                of them. By default every row matches.
            order_by: A field, or several. A leading minus, as in `"-total"`, sorts descending.
                `None` sorts last when ascending, and ties are ordered by key.
            limit: The most rows to return.

        Returns:
            A dict of the rows, in order. They are this Table's own, so changing one changes the
            Table.

        Raises:
            ValueError: The rows have no such field, or `limit` is not a whole number.
            TypeError: An argument has the wrong type, or a field's values cannot be compared in
                that way.
            Reject: A Source would have to fetch more rows than `Limits.max_rows_read`.
        """
        keys = self._found(checked_query(where, order_by, limit))
        return {key: self[key] for key in map(fork_key, keys)}

    def count(self, where: Mapping[str, Any] | None = None) -> int:
        """Count the rows that match, without copying or fetching any.

        Args:
            where: The conditions, as for `find`. By default every row counts.

        Returns:
            The number of rows that `find(where)` would give.

        Raises:
            ValueError: The rows have no such field.
        """
        query, pages = checked_query(where), self._shared
        if isinstance(pages, SourcePages):
            return pages.cache.count(query, self._written(pages))
        return len(self._matching(pages, query)) if query.where else len(self)

    def _found(self, query: Query) -> list[K]:
        pages = self._shared
        if isinstance(pages, SourcePages):
            return pages.cache.find(query, self._written(pages))
        return query.first_keys(self._matching(pages, query))

    def _matching(self, pages: Pages, query: Query) -> list[Pair]:
        own, removed, rows = self._own, self._removed, candidates(pages, query)
        if not (own or removed):
            return query.matching(rows)
        shared = [row for row in rows if row[0] not in own and row[0] not in removed]
        return query.matching([*shared, *own.items()])

    def _written(self, pages: SourcePages) -> dict[K, Any]:
        """Each row that this Table has changed, with `ABSENT` for those that it has deleted."""
        from sergent.scene.equality import same  # imported here to avoid a cycle

        changed = {k: row for k, was, row in pages.with_old_rows(self._own) if not same(was, row)}
        removed = {key: ABSENT for key in self._removed if key not in self._own}
        return {**pages.written, **removed, **changed}

    def __eq__(self, other: object) -> bool:
        # A row's __eq__ is user code, so it is given copies.
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and self._as_dict() == dict(other.items())

    def __or__(self, other: Mapping[K, V]) -> Table[K, V]:
        merged = self.copy()
        merged.update(other)
        return merged

    def __ror__(self, other: Mapping[K, V]) -> dict[K, V]:
        return {**other, **self}

    def __ior__(self, other: Mapping[K, V]) -> Self:
        self.update(other)
        return self

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        if isinstance(self._shared, SourcePages):
            return f"<Table {self._shared.cache.name}, whose rows are in a Source>"
        return f"Table({self._as_dict()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._as_dict(),)

    def __deepcopy__(self, memo: object) -> Table[K, V]:
        return fork(self)

    def copy(self) -> Table[K, V]:
        """Make a shallow copy, as `dict.copy` does.

        Returns:
            A new Table. Rows that were already read from this one are the same objects in both.
            Each Table gets its own copy of any other row.
        """
        twin = table_over(self._shared)
        twin._own, twin._added = self._own.copy(), self._added.copy()
        twin._removed = self._removed.copy()
        return twin

    __copy__ = copy

    def keys(self) -> KeysView[K]:
        """Give the keys, as `dict.keys` does.

        Returns:
            A live view of the keys, in order.
        """
        return _Keys(self)

    def values(self) -> ValuesView[V]:
        """Give the rows, as `dict.values` does.

        Returns:
            A live view of the rows. Iterating it copies or fetches each row.
        """
        return _Values(self)

    def items(self) -> ItemsView[K, V]:
        """Give the keys with their rows, as `dict.items` does.

        Returns:
            A live view of the pairs. Iterating it copies or fetches each row.
        """
        return _Items(self)

    def clear(self) -> None:
        """Remove every row."""
        if isinstance(self._shared, SourcePages):
            self._removed = dict.fromkeys(self._shared)
        else:
            self._shared, self._removed = self._shared.emptied(), {}
        self._own, self._added, self._backwards = {}, {}, None

    def popitem(self) -> tuple[K, V]:
        """Remove the last row, as `dict.popitem` does.

        Returns:
            Its key and the row.

        Raises:
            KeyError: The Table is empty.
        """
        if self._added:
            key, _ = self._added.popitem()
            return key, self._own.pop(key)
        self._backwards = self._backwards or reversed(self._shared)
        for key in self._backwards:
            if key not in self._removed:
                return fork_key(key), self.pop(key)
        raise KeyError("popitem(): Table is empty")

    def _as_dict(self, keys: Iterable[K] | None = None) -> dict[K, V]:
        own, shared = self._own, self._shared
        return {
            key: own[key] if key in own else fork(shared[key])
            for key in (self if keys is None else keys)
        }

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        key, row = get_args(source) or (Any, Any)
        as_dict = handler.generate_schema(dict[key, row])  # type: ignore[valid-type]
        from_python = core_schema.no_info_before_validator_function(_unwrap, as_dict)
        return core_schema.no_info_after_validator_function(
            Table,
            core_schema.json_or_python_schema(as_dict, from_python),
            serialization=core_schema.wrap_serializer_function_ser_schema(
                lambda table, serialize: serialize(dumped_rows(table)), schema=as_dict
            ),
        )


class _LiveView:
    def __reduce__(self) -> NoReturn:
        raise TypeError("As with a dict, a view of a Table cannot be copied. Make a list of it.")


# A dict's views can be reversed, and those of `collections.abc` cannot.
class _Keys(_LiveView, KeysView[K]):
    def __reversed__(self: Any) -> Iterator[K]:
        yield from reversed(self._mapping)


class _Values(_LiveView, ValuesView[V]):
    def __reversed__(self: Any) -> Iterator[V]:
        return (self._mapping[key] for key in reversed(self._mapping))


class _Items(_LiveView, ItemsView[K, V]):
    def __reversed__(self: Any) -> Iterator[tuple[K, V]]:
        return ((key, self._mapping[key]) for key in reversed(self._mapping))


def _unwrap(value: object) -> object:
    return dict(value) if isinstance(value, Table) else value


def dumped_rows(table: object) -> object:
    """The dict that a Table serializes as."""
    return table._as_dict(table._only) if isinstance(table, Table) else table


def rows_on_show(table: Table[Any, Any]) -> object:
    """A mapping in which to look up the rows that were serialized, without fetching others."""
    is_cheap = table._only is None and type(table._shared) is Pages  # a Source would be asked
    return table if is_cheap else table._as_dict(table._only)


def dump_only(table: Table[Any, Any], keys: Iterable[Any]) -> None:
    """Have a private fork serialize just these rows, so that a JSON diff costs O(change)."""
    table._only = [key for key in keys if key in table]


def table_over(pages: Pages | SourcePages) -> Table[Any, Any]:
    table: Table[Any, Any] = object.__new__(Table)
    table._shared = pages
    table._own, table._added, table._removed = {}, {}, {}
    table._only = table._backwards = None
    return table


def touched_rows(before: Table[Any, Any], after: Table[Any, Any]) -> Iterable[Touched]:
    """The rows, uncopied, in which `after` may differ from sealed `before`."""
    old, own = before._shared, after._own
    touched: Iterable[Touched] = ()
    if (new := after._shared) is not old:
        if type(new) is Pages and type(old) is Pages:
            touched = new.touched_since(old)
        else:
            touched = touched_between(old, new)
    if not (own or after._removed):
        return touched
    if touched or after._removed:
        rows = {key: now for key, _, now in touched} | dict.fromkeys(after._removed, ABSENT)
        own = {key: row for key, row in rows.items() if key not in after._added} | own
    return old.with_old_rows(own)


def key_ranges(before: Table[Any, Any], after: Table[Any, Any]) -> list[KeyRange]:
    """Where `after` may differ in order from sealed `before`, other than by new keys at its end."""
    old, pages, removed = before._shared, after._shared, after._removed
    if type(old) is not Pages or type(pages) is not Pages:  # a Source keeps no order
        return []
    if pages is not old:
        if not after._added and pages.only_appended_to(old):
            return []
        pages = pages.updated(dict.fromkeys(removed, ABSENT)).updated(after._added)
        return pages.ranges_since(old)
    put_back = sum(key in removed for key in after._added) if removed else 0
    if not put_back:
        return []
    # Keys further from the end cannot affect which moves are the fewest.
    tail = list(islice(reversed(old), 2 * put_back + len(removed)))[::-1]
    return [KeyRange(tail, [*(key for key in tail if key not in removed), *after._added], ABSENT)]


def next_row_keys(sealed: Table[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    assert isinstance(sealed._shared, Pages)
    return sealed._shared.next_keys(keys)


def held_key(sealed: Table[Any, Any], key: Any) -> Any:
    return sealed._shared.held_key(key)


def source_pages(value: object) -> SourcePages | None:
    """The pages of a Table whose rows are in a Source."""
    pages = value._shared if type(value) is Table else None
    return pages if type(pages) is SourcePages else None


def with_index(table: Table[Any, Any], field: str) -> None:
    if type(table._shared) is Pages:
        add_index(table._shared, field)


def next_integer_key(table: Table[Any, Any], above: int) -> int:
    """A key that no row has or has had. Unless a sequence gives it, it is larger than `above`."""
    pages = table._shared
    written = pages.written if isinstance(pages, SourcePages) else (pages.largest,)
    sample = (
        *islice(written, 1),
        *islice(table._added, 1),
        *(some_keys(table, 1) if type(pages) is Pages else ()),
    )
    if any(type(key) is not int for key in sample):
        raise TypeError("new_key gives an int, and this Table has other keys. Use new_id.")
    above = max([above, *written, *table._added])
    return pages.cache.new_key(above) if isinstance(pages, SourcePages) else above + 1


def some_keys(mapping: Any, most: int) -> list[Any]:
    """A few keys, as samples of their type. A Source's keys are all alike, so it gives one."""
    if source_pages(mapping) is None:
        return list(islice(mapping, most))
    return list(mapping._found(EVERY_ROW._replace(limit=1)))


def found_keys(table: Table[Any, Any], where: Mapping[str, Any], limit: int) -> list[Any]:
    """The keys that `find` would give, without fetching rows for it."""
    return table._found(checked_query(where, None, limit))


def fetched_rows(table: Table[Any, Any]) -> Mapping[Any, Any]:
    return table._own


def rows_in_order(table: Table[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """The keys and rows, uncopied and one at a time."""
    own, shared = table._own, table._shared
    return ((key, own[key] if key in own else shared[key]) for key in table)


def with_rows_converted(table: Table[Any, Any], convert: Callable[[Any], Any]) -> Table[Any, Any]:
    """`table`, or a copy if `convert` replaces any row. Shared rows are converted only once."""
    pages = table._shared
    if not isinstance(pages, Pages):  # a Source's rows are records, which convert their own
        return table
    keys = pages.converted[1] if pages.converted and pages.converted[0] is convert else pages
    shared = ((key, pages[key]) for key in keys if key in pages)
    edits = {key: new for key, row in shared if (new := convert(row)) is not row}
    own = {key: new for key, row in table._own.items() if (new := convert(row)) is not row}
    if not edits:
        pages.converted = convert, ()
    if not (edits or own):
        return table
    twin = table | own
    twin._shared = pages.updated(edits)
    return twin


class _TableShape(Shape):
    kind = "mapping"
    keeps_order = True

    def fork(self, value: Any) -> Any:
        pages = value._shared
        if value._removed:
            pages = pages.updated(dict.fromkeys(value._removed, ABSENT))
        if own := value._own:
            with collector_paused(len(own) > _MANY_ROWS):
                pages = pages.updated({fork_key(key): fork(row) for key, row in own.items()})
        return table_over(pages)

    def parts(self, value: Any) -> Any:
        if not (value._own or value._removed):
            return value._shared
        return dict(rows_in_order(value))

    def part(self, value: Any, key: Any) -> Any:
        if key in value._own:
            return value._own[key]
        return ABSENT if key in value._removed else value._shared.get(key, ABSENT)

    def build(self, like: Any, parts: Any) -> Any:
        return table_over(NO_PAGES.updated(parts))

    def rewritten(self, sealed: Any, edits: dict[Any, Any], moves: Moves = ()) -> Any:
        if not moves:
            return table_over(sealed._shared.updated(edits))
        # Remove rows last, since the moves may use their keys as positions.
        gone = {key: row for key, row in edits.items() if row is ABSENT}
        pages = sealed._shared.updated(edits | dict.fromkeys(gone))
        return table_over(pages.moved(moves).updated(gone))


SHAPES[Table] = _TableShape(Table)
