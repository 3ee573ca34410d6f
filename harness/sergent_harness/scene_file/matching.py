"""Pairs each value of the new Scene with the value of the old Scene that it continues.

A paired value inherits the old one's comments and undeclared keys, so a wrong pair would move one
row's data to another. The evidence is used in this order:

1. Identity, where an object was kept or copied.
2. For an object that was built anew: its key, its name (an `id` or a text that no row beside it
has), or its whole value.
3. Position. If an undeclared key would depend on such a guess, `Unwritable` is raised instead.

`sources` maps each paired new node to its old one, and `taken` has the paired old nodes. A node is
"free" while it is unpaired.
"""

import enum
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from sergent.scene.paths import Path, describe
from sergent_harness.scene_file.errors import Unwritable
from sergent_harness.scene_file.places import Places
from sergent_harness.scene_file.tree import Node


class Matching:
    def __init__(
        self,
        old: Node,
        new: Node,
        origins: dict[Path, Path],
        places: Places,
        *,
        rehearsed: bool,
    ) -> None:
        """`rehearsed` is false if the new Scene may be a copy, in which every object is new."""
        self.sources: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        self._places = places
        self._rehearsed = rehearsed
        self._distinct = cache(_distinct_fields)
        olds = {node.path: node for node in old.walk() if node.kind != "leaf"}
        for node in new.walk():
            if node.path in origins and (source := olds.get(origins[node.path])):
                self._pair(node, source)
        if new not in self.sources and old not in self.taken:
            self._pair(new, old)
        self._descend(new, self._match_parts)
        for node in self._match_across(old, new):
            self._descend(node, self._match_parts)
        self._check(self._free_rows(old, self.taken), self._free_rows(new, self.sources))
        self._descend(new, self._match_rest)

    def _pair(self, new: Node, old: Node) -> None:
        if _type_of(new) == _type_of(old):
            self.sources[new] = old
            self.taken.add(old)

    def _descend(self, top: Node, match: Callable[[Node, Node], None]) -> None:
        for new in top.walk():
            if new.parts and (old := self.sources.get(new)):
                match(new, old)

    def _free(self, new: Node, old: Node) -> tuple[list[Node], list[Node]]:
        news = [part for part in new.parts.values() if part not in self.sources]
        return news, [part for part in old.parts.values() if part not in self.taken]

    def _in_place(self, new: Node, old: Node) -> Iterator[tuple[Node, Node]]:
        for key, part in new.parts.items():
            if part not in self.sources and (was := old.parts.get(key)) and was not in self.taken:
                yield part, was

    def _match_parts(self, new: Node, old: Node) -> None:
        if new.value_id == old.value_id and new.kind != "set":
            for part, was in self._in_place(new, old):
                self._pair(part, was)
        elif new.is_keyed or (len(new.parts) == len(old.parts) == 1 and not self._rehearsed):
            self._match_keys(new, old)
        else:
            self._match_items(new, old)

    def _match_keys(self, new: Node, old: Node) -> None:
        for part, was in self._in_place(new, old):
            if part.value_id == was.value_id:
                self._pair(part, was)
        named = self._by_name(*self._free(new, old))
        for part, was in self._in_place(new, old):
            if named.get(part, was) is was and self._continues_row(part, was, new):
                self._pair(part, was)

    def _continues_row(self, new: Node, old: Node, holder: Node) -> bool:
        """Whether what is under the same key is the same row, and not another in its place."""
        if not (new.is_keyed and self._rehearsed):
            return True
        if self._id(new) is not None and self._id(old) is not None:
            return not self._differ_in_id(new, old)
        frozen = isinstance(old.value, Hashable)  # then it cannot be edited but by rebuilding
        if frozen and holder.kind == "mapping":
            return True
        is_field = holder.kind == new.kind == "record"
        if is_field and self._texts(new) != self._texts(old):
            return False
        written = (node for node in old.walk() if _is_distinctive(node) and self._places.of(node))
        kept = {(node.key, node.value_id) for node in written if node.data}
        return any((node.key, node.value_id) in kept for node in new.walk())

    def _match_items(self, new: Node, old: Node) -> None:
        news, olds = self._free(new, old)
        self._match_equal(new, old, [each for each in news if each.kind == "leaf"], olds)
        for part, was in self._by_name(*self._free(new, old)).items():
            self._pair(part, was)
        if new.kind == "set" or not self._rehearsed:
            for part, was in _unique_equals(*self._free(new, old)).items():
                self._pair(part, was)
        # Rows with no name may have traded values, so being equal counts only if none has moved.
        news, olds = self._free(new, old)
        here, there = Counter(map(_typed_value_id, news)), Counter(map(_typed_value_id, olds))
        equal = [
            each for each in news if here[_typed_value_id(each)] == there[_typed_value_id(each)]
        ]
        self._match_equal(new, old, equal, olds)
        sources = (self.sources.get(part) for part in new.parts.values())
        order = [was.key for was in sources if was and was.parent is old]
        if any(first > second for first, second in pairwise(order)):
            self.taken -= {self.sources.pop(part) for part in equal}

    def _match_equal(self, new: Node, old: Node, news: list[Node], olds: list[Node]) -> None:
        """In order, but first those that have stayed put, counting from either end."""
        wanted = set(news)
        these, those = list(new.parts.values()), list(old.parts.values())
        for step in (1, -1):
            for part, was in zip(these[::step], those[::step], strict=False):
                if part.value_id != was.value_id and len(these) != len(those):
                    break
                free = part not in self.sources and was not in self.taken
                if free and part.value_id == was.value_id and part in wanted:
                    self._pair(part, was)
        equals: dict[Any, deque[Node]] = defaultdict(deque)
        for was in olds:
            if was not in self.taken:
                equals[_typed_value_id(was)].append(was)
        for part in news:
            if part not in self.sources and (left := equals[_typed_value_id(part)]):
                self._pair(part, left.popleft())

    def _match_across(self, old: Node, new: Node) -> Iterator[Node]:
        """Pair what has moved to another key or container, and yield each such new node."""
        olds = [node for node in old.walk() if node not in self.taken and _can_move(node)]
        news = [node for node in new.walk() if node not in self.sources and _can_move(node)]
        pairs = self._by_name(news, olds) | _unique_equals(news, olds)
        for part in news:
            was, holder = pairs.get(part), part.parent and self.sources.get(part.parent)
            if not was or was in self.taken or part in self.sources:
                continue
            if part.kind == "leaf" and isinstance(part.key, str) != isinstance(was.key, str):
                continue  # an item that equals a member's value is more likely a coincidence
            if holder and holder.is_keyed:  # its key may say that it is another row
                rival = holder.parts.get(part.key)
                doubtful = rival and rival not in self.taken and part.value_id != was.value_id
            else:
                doubtful = holder is was.parent  # the list's own rules have passed it over
            if not doubtful:
                self._pair(part, was)
                yield part

    def _match_rest(self, new: Node, old: Node) -> None:
        """Pair what is left by position, so that it keeps the old layout and comments."""
        if new.is_keyed:
            pairs = list(self._in_place(new, old))
        else:
            self._match_equal(new, old, *self._free(new, old))
            news = _unmatched_by_anchor(new, self.sources.get)
            olds = _unmatched_by_anchor(old, lambda was: was if was in self.taken else None)
            pairs = [
                pair
                for above, run in news.items()
                if new.kind == "sequence"
                for pair in _successors(run, olds.get(above, []))
            ]
        for part, was in pairs:
            if not self._differ_in_id(part, was):
                self._pair(part, was)

    def _fields(self, row: Node) -> dict[Any, Node]:
        """Give the fields of a row whose value no row beside it has."""
        return self._distinct(row.parent).get(row, {}) if row.parent else {}

    def _by_name(self, news: list[Node], olds: list[Node]) -> dict[Node, Node]:
        """Pair rows that share a unique `id` or text, unless other fields contradict that."""
        holders: dict[Any, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, rows in enumerate((news, olds)):
            for row in rows:
                for key, field in self._fields(row).items():
                    holders[_type_of(row), key, field.value_id][side].append(row)
        shared: dict[tuple[Node, Node], list[Any]] = defaultdict(list)
        for (_, key, _), (here, there) in holders.items():
            if len(here) == len(there) == 1:
                shared[here[0], there[0]].append(key)
        rivals = Counter(row for pair in shared for row in pair)
        return {
            new: old
            for (new, old), keys in shared.items()
            if rivals[new] == rivals[old] == 1 and self._is_same_row(new, old, keys)
        }

    def _is_same_row(self, new: Node, old: Node, shared: list[Any]) -> bool:
        own = {key for key, field in self._fields(old).items() if self._places.of(field)}
        kept = self._kept(new, old)
        if "id" in shared and len(own & kept) > 1:  # an `id` alone may have been reused
            return True
        return own <= kept and any(key == "id" or _is_text(old.parts[key]) for key in shared)

    def _kept(self, new: Node, old: Node) -> set[Any]:
        """The fields that the file gives `old`, and that `new` has too."""
        return {
            key
            for key, field in old.parts.items()
            if _is_distinctive(field)
            and self._places.of(field)
            and key in new.parts
            and new.parts[key].value_id == field.value_id
        }

    def _id(self, row: Node) -> int | None:
        found = self._fields(row).get("id")
        return found.value_id if found else None

    def _texts(self, row: Node) -> frozenset[Any] | None:
        """All the text that sets it apart from the rows beside it."""
        fields = self._fields(row).items()
        return frozenset((k, v.value_id) for k, v in fields if k != "id" and _is_text(v)) or None

    def _differ_in_id(self, new: Node, old: Node) -> bool:
        ids = {self._id(new), self._id(old)}
        return len(ids) == 2 and None not in ids

    def _free_rows(self, top: Node, matched: Any) -> dict[Node, bool]:
        """Each unmatched row, and whether a key or an `id` says which one it is."""
        labelled: dict[Node | None, bool] = {}
        for node in top.walk():
            if node not in matched and node.parent and node.kind != "leaf":
                own = node.parent.kind == "mapping" or "id" in self._fields(node)
                labelled[node] = labelled.get(node.parent, False) or own
        return {node: label for node, label in labelled.items() if node and node.is_keyed}

    def _check(self, olds: dict[Node, bool], news: dict[Node, bool]) -> None:
        """Refuse to drop an old row's undeclared keys if an unpaired new row may be that row."""
        kinds: dict[bool, set[Any]] = {True: set(), False: set()}
        values: set[Any] = set()
        replaced: set[Node] = set()
        for row, labelled in news.items():
            holder = row.parent and self.sources.get(row.parent)
            kinds[labelled].update(_kinds(row, holder))
            values.update((key, part.value_id) for key, part in row.parts.items())
            values.update(_near_match_keys(row))
            was = holder.parts.get(row.key) if holder and holder.is_keyed else None
            if was and not self._differ_in_id(row, was):
                replaced.update(was.walk())
        for row, labelled in olds.items():
            own = set(_kinds(row, row.parent))
            names = [
                (k, v.value_id) for k, v in self._fields(row).items() if k == "id" or _is_text(v)
            ]
            shares = not values.isdisjoint([*names, *_near_match_keys(row)])
            alike = own & kinds[False] or (own & kinds[True] and (shares or not labelled))
            converted = not values.isdisjoint(self._texts(row) or ())  # perhaps to another class
            if (alike or converted or row in replaced) and (keys := self._places.undeclared(row)):
                raise Unwritable(
                    f"the row at {describe(row.path)} has keys that its type does not declare "
                    f"({', '.join(keys[:5])}), and a new row may or may not be that one. "
                    "Declare those keys. Or edit a row in place or with model_copy, replace or "
                    "evolve, and add and remove rows in separate Runs."
                )


def _type_of(node: Node) -> Any:
    return type(node.value) if node.kind == "record" else node.kind


def _typed_value_id(node: Node) -> Any:
    return _type_of(node), node.value_id


def _kinds(row: Node, holder: Node | None) -> list[Any]:
    """Give marks of a row's type and container. Rows that share none cannot be the same row."""
    beside = [holder] if holder and holder.kind != "record" else []
    return [(_type_of(row), key) for key in row.parts] + beside


def _near_match_keys(row: Node) -> list[Any]:
    """Give hash keys that two rows share if they differ in at most one of several fields."""
    hashes = {key: hash((key, part.value_id)) for key, part in row.parts.items()}
    distinctive = {key for key, part in row.parts.items() if _is_distinctive(part) and part.data}
    total = sum(hashes.values())
    return [
        (_type_of(row), key, total - own)
        for key, own in hashes.items()
        if len(distinctive) > (key in distinctive)
    ]


def _is_distinctive(node: Node) -> bool:
    return node.kind == "leaf" and node.data not in (None, "") and not isinstance(node.data, bool)


def _is_text(node: Node) -> bool:
    return isinstance(node.data, str) and not isinstance(node.value, enum.Enum)


def _can_move(node: Node) -> bool:
    in_record = node.parent and node.parent.kind == "record"
    return node.is_keyed or (not in_record and (_is_distinctive(node) or bool(node.parts)))


def _distinct_fields(holder: Node) -> dict[Node, dict[Any, Node]]:
    rows = [row for row in holder.parts.values() if row.is_keyed]
    counts = Counter((key, part.value_id) for row in rows for key, part in row.parts.items())
    return {
        row: {
            k: v for k, v in row.parts.items() if counts[k, v.value_id] == 1 and _is_distinctive(v)
        }
        for row in rows
    }


def _unique_equals(news: Iterable[Node], olds: Iterable[Node]) -> dict[Node, Node]:
    """Pairs the values that each side has exactly once."""
    groups: dict[Any, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((news, olds)):
        for node in nodes:
            groups[_typed_value_id(node)][side].append(node)
    return {here[0]: there[0] for here, there in groups.values() if len(here) == len(there) == 1}


def _successors(news: list[Node], olds: list[Node]) -> Iterable[tuple[Node, Node]]:
    """Pair the old and new items of one gap that are likely to be edits of each other."""
    if len(news) == len(olds):
        return zip(news, olds, strict=True)
    alike = {key: was for was in reversed(olds) for key in _near_match_keys(was)}
    pairs = {
        alike[key]: part for part in news[::-1] for key in _near_match_keys(part) if key in alike
    }
    return {part: was for was, part in pairs.items()}.items()


def _unmatched_by_anchor(
    holder: Node, anchor: Callable[[Node], Node | None]
) -> dict[Node | None, list[Node]]:
    """The unmatched items, by the old item that they follow."""
    runs, above = defaultdict(list), None
    for part in holder.parts.values():
        if found := anchor(part):
            above = found
        else:
            runs[above].append(part)
    return runs
