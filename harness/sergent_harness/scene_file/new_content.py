"""Works out what a Scene's file is to hold: its old text, with the Scene's changes applied."""

import contextlib
from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args, get_origin

from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, describe
from sergent.scene.shapes import children, shape_of
from sergent_harness.jsonc.document import Span
from sergent_harness.jsonc.splice import Part, kept_parts, new_part
from sergent_harness.scene_file.errors import Unwritable
from sergent_harness.scene_file.matching import Matching
from sergent_harness.scene_file.places import Places, computed_keys, find
from sergent_harness.scene_file.tree import Node
from sergent_harness.scene_json import computed_json


class _ContainerEntry(NamedTuple):
    key: Any
    part: Part
    home: Span | None
    """The entry's old place in the file, if that was in the same container."""


class ContentBuilder:
    def __init__(self, matching: Matching, places: Places) -> None:
        self._sources, self._taken, self._places = matching.sources, matching.taken, places
        self._untouched = cache(self._is_untouched)

    def part(self, new: Node, like: Span | None = None) -> Part:
        """`like` is a neighbour in the file, whose choice of keys a new row follows."""
        old = self._sources.get(new)
        span = self._places.of(old) if old else None
        if span and self._untouched(new):
            return Part(ABSENT, span)
        if new.kind == "leaf":
            return Part(new.data, span)
        if old and span and isinstance(span.data, dict) and new.kind == "record":
            return Part(self._fields(new, old, span, like), span)
        if old and span and type(span.data) is type(new.data) and new.kind == "record":
            return Part(self._places_of_tuple(new, old, span), span)
        if old and span and type(span.data) is type(new.data):
            entries = self._entries(new, old, span, like)
            if isinstance(new.data, dict):
                return Part({key: part for key, part, _ in entries}, span)
            return Part([part for _, part, _ in entries], span)
        if old:
            self._places.check_rewritable(old)
        return Part(self._new_content(new, like), span)

    def _is_untouched(self, new: Node) -> bool:
        old = self._sources.get(new)
        if not old or old.value_id != new.value_id:
            return False
        return new.kind == "set" or all(
            self._sources.get(part) is old.parts[key] and (not part.parts or self._untouched(part))
            for key, part in new.parts.items()
        )

    def _new_content(self, new: Node, like: Span | None) -> Any:
        if isinstance(new.data, list) or new.kind == "mapping":
            example = like and next(iter(like.parts.values()), None)
            parts = {key: self._item(part, example) for key, part in new.parts.items()}
            return parts if isinstance(new.data, dict) else list(parts.values())
        like = like if like and isinstance(like.data, dict) else None
        content: dict[str, Part] = {}
        for part in new.parts.values():
            counterpart = like and find(like, part.spellings)
            if counterpart or not (like and _is_default(part, new)):
                key = (
                    counterpart.key
                    if counterpart and counterpart.parent is like
                    else _key_for(part)
                )
                content[str(key)] = self.part(part, counterpart)
        return content

    def _item(self, new: Node, like: Span | None) -> Part:
        """Build an item. It keeps the comments around it, unless it was a record's field."""
        part, old = self.part(new, like), self._sources.get(new)
        in_field = old and old.parent and old.parent.kind == "record"
        return part if in_field else part._replace(place=part.source)

    def _fields(self, new: Node, old: Node, span: Span, like: Span | None) -> dict[str, Part]:
        content = kept_parts(span)
        for place, was in self._places.within(old).items():
            if was.key not in new.parts and place.parent is span:
                del content[place.key]
        for key, part in new.parts.items():
            before = old.parts.get(key)
            if before and self._sources.get(part) is before and self._untouched(part):
                continue
            if before and part.kind == "leaf" and part.value_id == before.value_id:
                continue  # in a row that is there twice, only one of the two is matched
            counterpart = like and find(like, part.spellings)
            if home := before and self._places.of(before):
                _put(content, _path(home, span), self.part(part, counterpart or home))
            else:
                spelt = (
                    counterpart.key
                    if counterpart and counterpart.parent is like
                    else _key_for(part)
                )
                content[spelt] = self.part(part, counterpart)
        for key, name in computed_keys(new).items():
            if key in content and key not in new.parts:
                content[key] = _recomputed(content[key], new, old, name)
        return content

    def _places_of_tuple(self, new: Node, old: Node, span: Span) -> list[Part]:
        parts = list(new.parts.values())
        while (
            len(parts) > len(span.parts) and parts[-1].value_id == old.parts[parts[-1].key].value_id
        ):
            parts.pop()
        return [self.part(part)._replace(place=span.parts.get(n)) for n, part in enumerate(parts)]

    def _entries(
        self, new: Node, old: Node, span: Span, like: Span | None
    ) -> list[_ContainerEntry]:
        """Build the entries of a list, a set or a mapping, in the order in which to write them."""
        known = self._places.within(old)
        homes: dict[Span, _ContainerEntry] = {}
        entries: list[_ContainerEntry] = []
        example = next(iter(known), None) or (like and next(iter(like.parts.values()), None))
        for key, node in new.parts.items():
            source, was = self._sources.get(node), old.parts.get(key) if new.is_keyed else None
            unwritten = source and source.parent is old and not self._places.of(source)
            if unwritten and self._untouched(node):
                continue  # a validator added it
            part, spelt = self._item(node, example), was and self._places.of(was)
            if spelt and not part.place and (was is source or was not in self._taken):
                part = part._replace(place=spelt)
            home = part.place if part.place in known and part.place not in homes else None
            entries.append(_ContainerEntry(spelt.key if spelt else key, part, home))
            if home:
                homes[home] = entries[-1]
                example = home if isinstance(home.data, dict | list) else example
        # What the Scene was never given stays, and so does the second mention of a set's member.
        staying, keys = {known[home] for home in homes}, {entry.key for entry in entries}
        in_file = [
            homes.get(place) or _ContainerEntry(key, Part(ABSENT, place, place), place)
            for key, place in span.parts.items()
            if place in homes
            or known.get(place) in staying
            or not (place in known or (new.is_keyed and key in keys))
        ]
        if not new.keeps_order:
            return in_file + sorted((each for each in entries if not each.home), key=_by_text)
        rank = {part: number for number, part in enumerate(old.parts.values())}
        if all(rank[known[first]] < rank[known[second]] for first, second in pairwise(homes)):
            return _merged(in_file, entries, homes)
        return _merged(entries, in_file, homes)


def _recomputed(written: Part, new: Node, old: Node, name: str) -> Part:
    """Update a computed field. It is the user's code, and may raise on either record."""
    try:
        data = computed_json(new.value, name)
    except Exception as error:
        raise Unwritable(
            f"the computed field at {describe((*new.path, name))} raised {error!r}. "
            "Have it return a value for this Scene, or remove it from the file."
        ) from error
    with contextlib.suppress(Exception):
        if same(data, computed_json(old.value, name)):
            return written
    return written._replace(content=new_part(data).content)


def _merged(
    order: list[_ContainerEntry], others: list[_ContainerEntry], both: dict[Span, _ContainerEntry]
) -> list[_ContainerEntry]:
    """Add to `order` the entries that only `others` has, each before its successor in `others`."""
    ahead: dict[Span | None, list[_ContainerEntry]] = defaultdict(list)
    waiting: list[_ContainerEntry] = []
    for entry in others:
        if entry.home in both:
            ahead[entry.home], waiting = waiting, []
        else:
            waiting.append(entry)
    return [each for entry in order for each in (*ahead[entry.home], entry)] + waiting


def _by_text(entry: _ContainerEntry) -> tuple[Any, ...]:
    """A sort key for unordered entries that does not depend on the hash seed."""
    content = entry.part.content
    label = entry.key if isinstance(entry.key, str) else content
    return (0, label) if isinstance(label, int | float) else (1, str(label))


def _is_default(part: Node, record: Node) -> bool:
    field = shape_of(type(record.value)).fields.get(part.path[-1])
    if field and get_origin(field.annotation) is Literal and len(get_args(field.annotation)) == 1:
        return False  # a tag, without which the row may be read as another class
    if field and field.factory:  # most of what one makes, such as a time, differs at each call
        return not part.data and same(field.new_default(dict(children(record.value))), part.value)
    return bool(field and field.has_default and same(field.default, part.value))


def _key_for(field: Node) -> str:
    return next(str(path[0]) for path in field.spellings if len(path) == 1)


def _path(place: Span, top: Span) -> Path:
    return () if place is top or not place.parent else (*_path(place.parent, top), place.key)


def _put(content: Any, path: Path, part: Part) -> None:
    """Put `part` at `path`, which has several keys if the field's validation alias is a path."""
    held = content[path[0]]
    if path[1:]:
        inner = held.content
        if inner is ABSENT:
            inner = kept_parts(held.source)
            inner = inner if isinstance(held.source.data, dict) else list(inner.values())
        _put(inner, path[1:], part)
        part = Part(inner, held.source)
    content[path[0]] = part._replace(place=held.place)
