"""Gives a new field whose default varies, such as `uuid4`, one value throughout the history.

Old commits lack the field, so decoding them *invents* a new value each time. `DefaultsResolver`
replaces each invented value with one that every read agrees on:

- The records of the latest Scene got their values when it was stored in the new classes.
- Going back from there, a record keeps the value that it had at the later revision.
- A record that had been removed by then has no later value. One is chosen when it is first read,
  and is kept in the table `sergent_defaults`, under a digest of where the record was.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from sergent.authority.snapshot import Version
from sergent.scene.fingerprint import fingerprint
from sergent.scene.paths import ABSENT, Path, child, value_at, with_children
from sergent.scene.shapes import children, shape_of
from sergent.scene.steps import Change, DiffStep, SetEdit
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.decoding import Decoder
from sergent.stores.database.database import Database, Schema
from sergent.stores.schemas import has_table

T = TypeVar("T")

_defaults = sa.Table(
    "sergent_defaults",
    sa.MetaData(),
    sa.Column("origin", sa.Text, primary_key=True),  # identifies the Scene's history
    sa.Column("place", sa.Text, primary_key=True),  # a digest of where the record was
    sa.Column("value", sa.Text, nullable=False),
)
DEFAULTS = Schema("defaults", 1, _defaults.metadata)


def drop_chosen_defaults(transaction: sa.Connection, origin: str) -> None:
    """Delete all of a Scene's chosen values.

    An erase must do so, because it renumbers the steps that identify them, and because a factory
    may have derived a value from the erased row.
    """
    if has_table(transaction, _defaults):
        transaction.execute(_defaults.delete().filter_by(origin=origin))


class ChosenDefaults:
    """The stored values of one Scene's removed records. An instance serves one read of history."""

    def __init__(self, database: Database, codec: Codec, head: Version) -> None:
        self._database = database
        self._codec = codec
        self._origin = head.origin
        self._stored: dict[str, str] | None = None
        self._new: dict[str, str] = {}

    def agreed(self, read: Callable[[], T]) -> T:
        """Call `read`. If it chose new values, store them and call it again with those that won."""
        result = read()
        if not self._new:
            return result
        rows = [
            {"origin": self._origin, "place": p, "value": v} for p, v in sorted(self._new.items())
        ]
        insert = self._database.insert(_defaults).on_conflict_do_nothing()
        self._database.write(lambda connection: connection.execute(insert, rows), idempotent=True)
        self._stored = None  # another process may have chosen first
        return read()

    def value_for(self, place: Path, candidate: object) -> Any:
        """The value that was chosen for `place`, which is `candidate` if there was none yet."""
        if self._stored is None:
            self._database.ensure(DEFAULTS)
            ours = sa.select(_defaults.c.place, _defaults.c.value)
            ours = ours.where(_defaults.c.origin == self._origin)
            self._stored = self._database.read(lambda c: dict(c.execute(ours).all()))
        key = fingerprint(place)
        if key not in self._stored:
            self._stored[key] = self._new[key] = self._codec.dumps(candidate)
        return self._codec.loads(self._stored[key])


class DefaultsResolver:
    """Replaces the defaults that one decoder has invented with the agreed values."""

    def __init__(self, decoder: Decoder, chosen: ChosenDefaults) -> None:
        self._decoder = decoder
        self._chosen = chosen
        self._matches: dict[str, Any] = {}

    def scene(self, value: Any, later: Any, last: Any) -> Any:
        """Resolve a Scene from before an upgrade function.

        `later` is the next Scene that has been resolved, and `last` is the Scene at the upgrade.
        """
        here, there = (self._by_content(self._filled_records(each)) for each in (value, later))
        self._matches = {
            content: matches[0]
            for content, matches in there.items()
            if len(matches) == len(here[content]) == 1
        }
        return self.value(value, later, ("upgraded",), last)

    def steps(
        self, steps: Sequence[DiffStep], revision: int, after: object, head: object
    ) -> tuple[DiffStep, ...]:
        """Resolve a commit's steps, given the resolved Scene `after` it and the latest Scene."""
        arrived = self._by_content(
            value_at(after, step.path)
            for step in steps
            if type(step) is Change and step.before is ABSENT
        )
        resolved = []
        for number, step in enumerate(steps):
            place, now = (revision, number), value_at(after, step.path)
            if isinstance(step, SetEdit):
                left = self.value(step.before, ABSENT, place)
                step = SetEdit(step.path, left, self.value(step.after, now, place))
            elif type(step) is Change and step.after is ABSENT:
                matches = arrived[self._content(step.before)]  # it may only have moved
                later = matches.pop(0) if matches else ABSENT
                hint = self._restored(step, after, head)
                step = step._replace(before=self.value(step.before, later, place, hint))
            elif isinstance(step, Change):
                step = Change(step.path, self.value(step.before, now, place), now)
            resolved.append(step)
        return tuple(resolved)

    def value(self, value: Any, later: Any, place: Path, hint: Any = ABSENT) -> Any:
        """Resolve one value, at any depth.

        `later` is the same thing at a later revision, or `ABSENT` if it was removed. A default that
        `later` cannot supply is chosen for good under `place`, and is taken from `hint` if that has
        it.
        """
        shape = shape_of(type(value))
        if shape.kind == "leaf":
            return value
        if shape.kind == "set" or (shape.kind == "sequence" and not shape.fields):
            return shape.build(value, self._items(list(value), later, place, hint))
        invented = self._decoder.invented_in(value)
        if later is ABSENT and invented and (self._matches or hint is not ABSENT):
            content = self._content(value)
            later = self._matches.get(content, ABSENT)  # it may have moved to another container
            hint = hint if self._content(hint) == content else ABSENT
        parts = dict(children(value))
        renamed = self._by_content(
            part
            for key, part in children(later).items()
            if shape.kind == "mapping" and key not in parts
        )
        for key, part in parts.items():
            name = list(shape.fields)[key] if shape.kind == "sequence" else key
            given, hinted = child(later, key), child(hint, key)
            if given is ABSENT and renamed and (matches := renamed[self._content(part)]):
                given = matches.pop(0)
            if name not in invented:
                parts[key] = self.value(part, given, (*place, name), hinted)
            elif given is not ABSENT and type(later) is type(value):
                parts[key] = given
            else:
                candidate = part if hinted is ABSENT else hinted
                parts[key] = self._chosen.value_for((*place, name), candidate)
        return with_children(value, parts)

    def _items(self, items: list[Any], later: Any, place: Path, hint: Any) -> list[Any]:
        """Resolve a list or a set. An item is matched by content or, if edited, by index."""
        later_items, contents = _listed(later), list(map(self._content, items))
        indices = defaultdict(list)
        for index, item in enumerate(later_items):
            indices[self._content(item)].append(index)
        found = [indices[each].pop(0) if indices[each] else None for each in contents]
        # In a list that has shrunk, an index may have passed to another item.
        has_indices = shape_of(type(later)).kind == "sequence" and len(later_items) >= len(items)
        unclaimed = set(range(len(later_items) if has_indices else 0)).difference(found)
        hints = self._by_content(_listed(hint) if later is ABSENT else ())
        seen, resolved = Counter[str](), []
        for index, (item, content, match) in enumerate(zip(items, contents, found, strict=True)):
            match = index if match is None and index in unclaimed else match
            seen[content] += 1
            resolved.append(
                self.value(
                    item,
                    ABSENT if match is None else later_items[match],
                    (*place, content, seen[content]),
                    hints[content].pop(0) if hints[content] else ABSENT,
                )
            )
        return resolved

    def _restored(self, removal: DiffStep, after: object, head: object) -> Any:
        """A removed row, if today's Scene has it again under the same key."""
        holder = shape_of(type(value_at(after, removal.path[:-1])))
        today = value_at(head, removal.path) if holder.kind == "mapping" else ABSENT
        return today if self._content(today) == self._content(removal.before) else ABSENT

    def _filled_records(self, value: Any) -> Iterator[Any]:
        if any(type(value) is cls for cls, _ in self._decoder.filled_fields):
            yield value
        for part in _listed(value) or children(value).values():
            yield from self._filled_records(part)

    def _by_content(self, values: Iterable[Any]) -> defaultdict[str, list[Any]]:
        grouped = defaultdict(list)
        for value in values:
            grouped[self._content(value)].append(value)
        return grouped

    def _content(self, value: Any) -> str:
        """A digest of what was stored, without the fields that were added later."""
        kind = shape_of(type(value)).kind
        if kind == "leaf":
            return fingerprint(value)
        if kind == "set":
            return fingerprint(sorted(map(self._content, value)))
        names = list(shape_of(type(value)).fields) if kind == "sequence" else None
        filled = self._decoder.filled_fields
        return fingerprint(
            {
                key: self._content(part)
                for key, part in children(value).items()
                if (type(value), names[key] if names else key) not in filled
            }
        )


def _listed(value: Any) -> list[Any]:
    return list(value) if shape_of(type(value)).kind in ("sequence", "set") else []
