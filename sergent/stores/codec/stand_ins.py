"""Reads stored data with none of the user's classes, and writes it back with nothing lost.

Each instance of a user's class is read as a *stand-in*: a generic object that holds the name of the
class and the stored fields. Stand-ins have shapes, so a commit's steps can be applied to them.
Pruning, erasing, checking and exporting use them, and so does a program whose classes lack some
stored fields. `STAND_INS` is the codec that does this.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from sergent.scene.containers import Dict, Items
from sergent.scene.shapes import ATOMS, SHAPES, Moves, Shape
from sergent.scene.steps import DiffStep
from sergent.stores.codec.codec import Codec, keeps_places
from sergent.stores.codec.decoding import Decoder
from sergent.stores.codec.encoding import Encoder, to_text
from sergent.stores.codec.errors import KeysNeedClasses


class ClassName(NamedTuple):
    name: str
    full_name: str | None
    """Its full name, if the text gave one."""


@attrs.define(eq=False)
class Record:
    """The stand-in for a record or an enum member. Like any sealed value, it is never changed."""

    cls: ClassName
    parts: dict[str, Any]
    fields: tuple[str, ...]
    """The names that its class declared. Any other part is an extra field or an attribute."""
    unset: tuple[str, ...] = ()
    others_tag: str = "$attributes"

    def __eq__(self, other: object) -> bool:
        return type(other) is Record and (self.cls.name, self.parts) == (
            other.cls.name,
            other.parts,
        )

    def __hash__(self) -> int:
        return hash(frozenset(pair for pair in self.parts.items() if type(pair[1]) in ATOMS))

    def __repr__(self) -> str:
        return f"{self.cls.name}({self.parts})"


class NamedItems(tuple[Any, ...]):
    """The stand-in for a named tuple. It is a tuple, since steps reach its fields by index."""

    record: Record

    @classmethod
    def of(cls, record: Record) -> NamedItems:
        items = cls(record.parts[name] for name in record.fields)
        items.record = record
        return items


class TaggedDict(dict[Any, Any]):
    """The stand-in for a pyrsistent checked map, or for a `defaultdict` of a user's class."""

    tag: str
    cls: ClassName


class TaggedItems(tuple[Any, ...]):
    """The stand-in for a pyrsistent checked vector or checked set, which are stored alike."""

    tag: str
    cls: ClassName


def record_in(value: object) -> Record | None:
    """The fields of a `Record` or of a `NamedItems`, or `None` for any other value."""
    return value if type(value) is Record else value.record if type(value) is NamedItems else None


def with_record(like: object, record: Record) -> Any:
    """A stand-in of the same kind as `like`, with the fields of `record`."""
    return NamedItems.of(record) if type(like) is NamedItems else record


def _tagged(parts: Any, tag: str, cls: ClassName) -> Any:
    value = TaggedDict(parts) if isinstance(parts, Mapping) else TaggedItems(parts)
    value.tag, value.cls = tag, cls
    return value


class _RecordShape(Shape):
    kind = "record"

    def fork(self, value: Any) -> Any:
        return value

    def parts(self, value: Any) -> Any:
        return value.parts

    def build(self, like: Any, parts: Any) -> Any:
        return Record(like.cls, parts, like.fields, like.unset, like.others_tag)

    def rewritten(self, sealed: Any, edits: dict[Any, Any], moves: Moves = ()) -> Any:
        record = super().rewritten(sealed, edits)
        record.unset = tuple(name for name in record.unset if name not in edits)
        return record


class _NamedShape(Items):
    def build(self, like: Any, parts: Any) -> Any:
        named = like.record.parts | dict(zip(like.record.fields, parts, strict=True))
        return NamedItems.of(attrs.evolve(like.record, parts=named))


class _TaggedDictShape(Dict):
    def build(self, like: Any, parts: Any) -> Any:
        return _tagged(parts, like.tag, like.cls)


class _TaggedItemsShape(Items):
    may_be_set = True

    def build(self, like: Any, parts: Any) -> Any:
        return _tagged(parts, like.tag, like.cls)


SHAPES[Record] = _RecordShape(Record)
SHAPES[NamedItems] = _NamedShape(NamedItems, "sequence", frozen=True)
SHAPES[TaggedDict] = _TaggedDictShape(TaggedDict)
SHAPES[TaggedItems] = _TaggedItemsShape(TaggedItems, "sequence", frozen=True)


class _Decoder(Decoder):
    def _class(self, name: str) -> Any:
        if name not in self._named:
            self._named[name] = ClassName(name, self._full_names.get(name))
        return self._named[name]

    def _instance(self, data: dict[str, Any]) -> Any:
        cls = self._class(data.pop("$class"))
        unset, absent = data.pop("$unset", ()), data.pop("$absent", ())
        tag = "$extra" if "$extra" in data else "$attributes"
        others = self.decode(data.pop(tag)) if tag in data else {}
        parts = {name: self.decode(part) for name, part in data.items()}
        return Record(cls, parts | others, (*parts, *absent), tuple(unset), tag)

    def _tagged(self, tag: str, body: Any) -> Any:
        if tag == "$named":
            return NamedItems.of(self._instance(body))
        if tag == "$checked":
            return _tagged(self.decode(body[1]), tag, self._class(body[0]))
        if tag == "$defaultdict" and type(body[0]) is list:
            return _tagged(self.decode(body[1]), tag, self._class(body[0][0]))
        value = super()._tagged(tag, body)
        if tag in ("$dict", "$set", "$frozenset", "$PSet") and len(value) < len(body):
            raise KeysNeedClasses("it has keys or members that only their own class can tell apart")
        return value


class _Encoder(Encoder):
    def _written(self, cls: ClassName) -> str:
        if cls.full_name:
            self.full_names[cls.name] = cls.full_name
        return cls.name

    def _record(self, record: Any, parts: Mapping[str, Any], depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {"$class": self._written(record.cls)}
        data |= {name: self.encode(parts[name], depth) for name in record.fields if name in parts}
        if len(data) <= len(parts):
            others = {name: part for name, part in parts.items() if name not in record.fields}
            data[record.others_tag] = self.encode(others, depth - 1)
        if absent := [name for name in record.fields if name not in parts]:
            data["$absent"] = absent
        if record.unset:
            data["$unset"] = list(record.unset)
        return data

    def _uncommon(self, value: Any, depth: int) -> Any:
        if type(value) is NamedItems:
            return {"$named": self._record(value.record, value.record.parts, depth)}
        if type(value) not in (TaggedDict, TaggedItems):
            return super()._uncommon(value, depth)
        name = self._written(value.cls)
        plain = self.encode(dict(value) if type(value) is TaggedDict else list(value), depth - 1)
        return {value.tag: [name if value.tag == "$checked" else [name], plain]}


class _StandInCodec(Codec):
    def encoder(self) -> Encoder:
        return _Encoder(self.classes)

    def decoder(self, *, plain: bool = False) -> Decoder:
        return _Decoder(self.classes)

    def steps(self, changes: str) -> tuple[DiffStep, ...]:
        return self.load_changes(changes, self.decoder(), self.classes.layout)

    def in_place_of(self, changes: str, steps: Sequence[DiffStep]) -> str:
        """The text of `steps`, to replace the commit text `changes`.

        If 0.1.0 wrote that commit, the new text is left unwrapped too. See `keeps_places`.
        """
        text = self.dump_changes(steps)
        is_old = keeps_places(text) and not keeps_places(changes)
        return to_text(json.loads(text)["data"]) if is_old else text


STAND_INS = _StandInCodec()
