"""From stored JSON data back to a sealed value."""

import enum
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sized
from types import MappingProxyType
from typing import Any

import pydantic
from pyrsistent import pdeque, pmap, pset, pvector

from sergent.scene.as_stored import AsStored
from sergent.scene.fields import Field
from sergent.scene.shapes import shape_of
from sergent.scene.table import Table
from sergent.stores.codec.classes import Classes
from sergent.stores.codec.encoding import FACTORIES
from sergent.stores.codec.errors import CodecError
from sergent.stores.codec.scalars import READERS

_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$PVector": pvector,
    "$PMap": pmap,
    "$Table": lambda rows: shape_of(Table).build(None, rows),
    "$OrderedDict": OrderedDict,
    "$Counter": Counter,
    "$mappingproxy": MappingProxyType,
    "$deque": lambda pair: deque(*pair),
    "$PDeque": lambda pair: pdeque(*pair),
    "$Secret": pydantic.Secret,
    "$AsStored": AsStored,
}
_SETS: dict[str, Callable[[Any], Any]] = {"$set": set, "$frozenset": frozenset, "$PSet": pset}
_Plan = tuple[list[str] | None, Callable[..., Any]]
"""The keys that a class's records usually have (`None` for an enum), and what builds one."""


class Decoder:
    """Builds values from parsed JSON, which it changes in place. It notes what it defaults.

    A field that the stored data lacks is *filled* with its default. That default is *invented* if
    it came from a factory that may give another value each time, such as `uuid4`.
    """

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self.filled_fields: set[tuple[type, str]] = set()
        self._inventions: dict[int, tuple[object, list[str]]] = {}
        self._keys: dict[str, Any] = {}
        self._plans: dict[type, _Plan] = {}
        self.begin({})

    @property
    def filled(self) -> bool:
        return bool(self.filled_fields)

    @property
    def invented(self) -> bool:
        return bool(self._inventions)

    def invented_in(self, record: object) -> Collection[str]:
        """The names of the fields of `record` that were given an invented default."""
        return self._inventions.get(id(record), (None, ()))[1]

    def begin(self, full_names: Mapping[str, str], layout: str | None = None) -> None:
        """Start on a text, given the full names of its classes and its writer's layout."""
        self._full_names = full_names
        self._same_layout = layout in (None, self._classes.layout)
        self._named: dict[str, Any] = {}

    def _class(self, name: str) -> Any:
        if name not in self._named:
            full_name = self._full_names.get(name)
            self._named[name] = self._classes.named(name, full_name, same_layout=self._same_layout)
        return self._named[name]

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return self._parts(data, enumerate(data))
        if type(data) is not dict:
            return data
        if "$class" in data:  # a real key of that name has a second `$`
            return self._instance(data)
        tag = next(iter(data), "")
        if tag[:1] == "$" and tag[:2] != "$$":
            return self._tagged(tag, data[tag])
        if "$" in "".join(data):
            data = {key.removeprefix("$"): part for key, part in data.items()}
        return self._parts(data, data.items())

    def hashable(self, data: Any) -> Any:
        """Decode a mapping's key or a set's member.

        The same text always gives an equal key, even if it has an invented default, because later
        commits must find it again.
        """
        if type(data) is not dict or next(iter(data)) in READERS:
            return self.decode(data)
        text, count = json.dumps(data), len(self._inventions)
        if text in self._keys:
            return self._keys[text]
        key = self.decode(data)
        if len(self._inventions) > count:
            self._keys[text] = key
        return key

    def _parts(self, holder: Any, pairs: Any) -> Any:
        try:
            for key, part in pairs:
                if type(part) is dict:
                    holder[key] = self._instance(part) if "$class" in part else self.decode(part)
                elif type(part) is list:
                    for item in part:  # most lists hold only plain values
                        if type(item) is dict or type(item) is list:
                            self._parts(part, enumerate(part))
                            break
        except CodecError as error:
            error.path = (key, *error.path)
            raise
        return holder

    def _tagged(self, tag: str, body: Any) -> Any:
        if read := READERS.get(tag):
            try:
                return read(body)
            except (LookupError, ValueError, ImportError) as error:  # a time zone is missing, say
                raise CodecError(f"this {tag[1:]} cannot be rebuilt here ({error})") from error
        if wrap := _WRAPPERS.get(tag):
            return wrap(self.decode(body))
        if gather := _SETS.get(tag):
            return gather(self._members(body))
        if tag == "$dict":
            parts = {key if type(key) is int else self.hashable(key): part for key, part in body}
            return self._parts(parts, parts.items())
        if tag == "$named":
            return Decoder._instance(self, body)
        if tag == "$checked":
            return self._class(body[0])(self._typed().decode(body[1]))
        if tag == "$defaultdict":
            name, parts = body
            factory = self._class(name[0]) if type(name) is list else FACTORIES.get(name)
            return defaultdict(factory, self.decode(parts))
        raise CodecError(f"this version of Sergent does not know the tag {tag}")

    def _members(self, members: list[Any]) -> list[Any]:
        keys: list[Any] = []
        try:
            for member in members:
                keys.append(self.hashable(member))
        except CodecError as error:
            error.path = (len(keys), *error.path)
            raise
        return keys

    def _typed(self) -> "Decoder":
        """A decoder for the same text that builds today's classes."""
        return self

    def _instance(self, data: dict[str, Any]) -> Any:
        name, unset = data.pop("$class"), data.pop("$unset", ())
        cls = self._named.get(name) or self._class(name)
        names, create = self._plans.get(cls) or self._plan(cls)
        if names is None:
            return self._member(cls, data)
        if [*data] == names:
            return create(self._parts(data, data.items()), {}, unset)
        return self._fitted(cls, data, set(unset))

    def _plan(self, cls: type) -> _Plan:
        shape = shape_of(cls)
        self._plans[cls] = None if issubclass(cls, enum.Enum) else [*shape.fields], shape.create
        return self._plans[cls]

    def _fitted(self, cls: type, data: dict[str, Any], unset: set[str]) -> Any:
        """Build a record whose stored fields, or their order, differ from its class's."""
        shape = shape_of(cls)
        fields, invented, absent = shape.fields, [], data.pop("$absent", ())
        extra = self.decode(data.pop("$extra")) if "$extra" in data else {}
        attributes = self.decode(data.pop("$attributes")) if "$attributes" in data else {}
        parts = self._parts(data, data.items())
        if extra or attributes or list(parts) != list(fields):
            closed = issubclass(cls, pydantic.BaseModel) and not shape.takes_extra
            refused = set(extra) if closed else set()
            extra |= attributes
            parts |= {name: extra.pop(name) for name in fields.keys() & extra.keys()}
            unknown = [name for name in extra if name in refused or not shape.takes_attribute(name)]
            if unknown := [*parts.keys() - fields.keys(), *unknown]:
                raise CodecError(f"{cls.__name__} has no such field any more", min(unknown))
            for name in fields:
                if name not in parts and name not in absent:
                    self._fill(cls, name, parts)
                    if name in parts and may_vary(fields[name], parts[name]):
                        invented.append(name)
                    unset.add(name)
            parts = {name: parts[name] for name in fields if name in parts}
        record = shape.create(parts, extra, unset)
        if invented:
            self._inventions[id(record)] = record, invented
        return record

    def _fill(self, cls: type, name: str, parts: dict[str, Any]) -> None:
        field = shape_of(cls).fields[name]
        if field.has_default:
            parts[name] = field.new_default(parts)
            self.filled_fields.add((cls, name))
        elif not field.optional:
            raise CodecError(f"{cls.__name__} has gained this field, and it has no default", name)

    def _member(self, cls: Any, data: dict[str, Any]) -> Any:
        member = self._typed().decode(data["value"]) if "value" in data else data.get("member")
        try:
            return cls(member) if "value" in data or type(member) is int else cls[member]
        except (KeyError, ValueError):
            raise CodecError(f"{cls.__name__} has no member {member} any more") from None


def may_vary(field: Field, default: object) -> bool:
    """Whether another process might have made another default, as `uuid4` would."""
    return bool(field.factory) and not (isinstance(default, Sized) and len(default) == 0)


class PlainDecoder(Decoder):
    """Decodes for upgrade functions: each record or enum member becomes a dict.

    The dict has the name of its class under the key `type`. A mapping's key or a set's member must
    be hashable, so it is still built from the program's classes.
    """

    def __init__(self, classes: Classes) -> None:
        self._builder = Decoder(classes)
        super().__init__(classes)

    def begin(self, full_names: Mapping[str, str], layout: str | None = None) -> None:
        super().begin(full_names, layout)
        self._builder.begin(full_names, layout)

    def hashable(self, data: Any) -> Any:
        return self._builder.hashable(data)

    def _typed(self) -> Decoder:
        return self._builder

    def _instance(self, data: dict[str, Any]) -> Any:
        name = data["$class"]
        name = self._full_names.get(name, name) if self._classes.is_ambiguous(name) else name
        parts = {key: part for key, part in data.items() if key[:1] != "$"}
        extra = self.decode(data.get("$extra") or data.get("$attributes", {}))
        return {type: name, **self._parts(parts, parts.items()), **extra}
