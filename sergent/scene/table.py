"""`Table`: a dict for large collections, whose fork costs only the rows that are touched."""

from __future__ import annotations

import reprlib
from collections.abc import (
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args

from pydantic_core import core_schema

from sergent.scene.pages import NO_PAGES, Pages, Touched
from sergent.scene.shapes import ABSENT, SHAPES, Shape, fork

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler

K = TypeVar("K")
V = TypeVar("V")


class Table(MutableMapping[K, V]):
    """Use `Table[K, V]` in a Scene in place of a large `dict[K, V]`.

    It keeps insertion order, and validates, serializes and compares as that dict would.
    """

    # `_shared` holds sealed rows, which never leave without being copied into `_own`.
    # `_removed` are shared keys deleted since, and `_added` the keys that follow the shared ones.
    __slots__ = ("_added", "_only", "_own", "_removed", "_shared")

    def __init__(self, rows: Mapping[K, V] | Iterable[tuple[K, V]] = (), /) -> None:
        self._shared = NO_PAGES
        self._own: dict[K, V] = dict(rows)
        self._added: dict[K, None] = dict.fromkeys(self._own)
        self._removed: dict[K, None] = {}
        self._only: Collection[K] | None = None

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
        size = len(self)
        for key in self._shared:
            if key not in self._removed:
                yield key
                if len(self) != size:
                    raise RuntimeError("Table changed size during iteration")
        yield from self._added

    def __reversed__(self) -> Iterator[K]:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(self._shared) - len(self._removed) + len(self._added)

    def __eq__(self, other: object) -> bool:
        # A foreign row's __eq__ is given copies, like any other code of the user's.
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
        return f"Table({self._as_dict()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._as_dict(),)

    def __deepcopy__(self, memo: object) -> Table[K, V]:
        return fork(self)

    def copy(self) -> Table[K, V]:
        """A shallow copy, except that a row not yet fetched is copied for each Table."""
        twin = table_over(self._shared)
        twin._own, twin._added = self._own.copy(), self._added.copy()
        twin._removed = self._removed.copy()
        return twin

    __copy__ = copy

    def keys(self) -> KeysView[K]:
        return _Keys(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def items(self) -> ItemsView[K, V]:
        return _Items(self)

    def clear(self) -> None:
        self._shared, self._own, self._added, self._removed = NO_PAGES, {}, {}, {}

    def popitem(self) -> tuple[K, V]:
        for key in reversed(self._added or self):
            return key, self.pop(key)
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


class _Reversible:
    """A dict's views can be reversed, and those of `collections.abc` cannot."""

    def __reversed__(self: Any) -> Any:
        return reversed([*self])


class _Keys(_Reversible, KeysView[K]): ...


class _Values(_Reversible, ValuesView[V]): ...


class _Items(_Reversible, ItemsView[K, V]): ...


def _unwrap(value: object) -> object:
    return dict(value) if isinstance(value, Table) else value


def dumped_rows(table: object) -> object:
    """The dict that a Table serializes as."""
    return table._as_dict(table._only) if isinstance(table, Table) else table


def rows_on_show(table: Table[Any, Any]) -> object:
    """Something to look a dumped row up in, which costs no more than the dump did."""
    return table if table._only is None else table._as_dict(table._only)


def dump_only(table: Table[Any, Any], keys: Iterable[Any]) -> None:
    """Have a private fork serialize just these rows, so that a JSON diff costs O(change)."""
    table._only = [key for key in keys if key in table]


def table_over(pages: Pages) -> Table[Any, Any]:
    table: Table[Any, Any] = object.__new__(Table)
    table._shared = pages
    table._own, table._added, table._removed, table._only = {}, {}, {}, None
    return table


def touched_rows(before: Table[Any, Any], after: Table[Any, Any]) -> Iterable[Touched]:
    """The rows, uncopied, in which `after` may differ from sealed `before`; new keys in order."""
    old, own = before._shared, after._own
    touched = after._shared.touched_since(old)
    if not (own or after._removed):
        return touched
    if touched or after._removed:
        rows = {key: now for key, _, now in touched} | dict.fromkeys(after._removed, ABSENT)
        own = {key: row for key, row in rows.items() if key not in after._added} | own
    return [(key, old.get(key, ABSENT), now) for key, now in own.items()]


class _TableShape(Shape):
    kind = "mapping"

    def fork(self, value: Any) -> Any:
        pages = value._shared
        if value._removed:
            pages = pages.updated(dict.fromkeys(value._removed, ABSENT))
        if value._own:
            pages = pages.updated({key: fork(row) for key, row in value._own.items()})
        return table_over(pages)

    def parts(self, value: Any) -> Any:
        if not (value._own or value._removed):
            return value._shared
        return {key: value._own[key] if key in value._own else value._shared[key] for key in value}

    def build(self, like: Any, parts: Any) -> Any:
        return table_over(NO_PAGES.updated(parts))

    def rewritten(self, sealed: Any, edits: dict[Any, Any]) -> Any:
        return table_over(sealed._shared.updated(edits))


SHAPES[Table] = _TableShape()
