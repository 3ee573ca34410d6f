"""From stored JSON data back to a sealed value."""

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import pydantic
from pyrsistent import pdeque, pmap, pset, pvector

from sergent.scene.shapes import fork, shape_of
from sergent.scene.table import Table
from sergent.stores.classes import Classes
from sergent.stores.encoding import FACTORIES
from sergent.stores.leaves import READERS, Misfit
from sergent.stores.records import fields_of, rebuild, takes_extra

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
}
_SETS: dict[str, Callable[[Any], Any]] = {"$set": set, "$frozenset": frozenset, "$PSet": pset}


class Decoder:
    """It takes over the data that it is given, and notes which defaults it had to supply."""

    filled = False
    invented = False
    """Whether one of those defaults might come out otherwise in another process."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return self._parts(data, enumerate(data))
        if type(data) is not dict:
            return data
        tag = next(iter(data), "")
        if tag == "$class":
            return self._instance(data)
        if tag[:1] == "$" and tag[:2] != "$$":
            return self._tagged(tag, data[tag])
        if any(key[:1] == "$" for key in data):
            data = {key.removeprefix("$"): part for key, part in data.items()}
        return self._parts(data, data.items())

    def hashable(self, data: Any) -> Any:
        return self.decode(data)

    def _parts(self, holder: Any, pairs: Any) -> Any:
        try:
            for key, part in pairs:
                if type(part) is dict or type(part) is list:
                    holder[key] = self.decode(part)
        except Misfit as misfit:
            misfit.path = (key, *misfit.path)
            raise
        return holder

    def _tagged(self, tag: str, body: Any) -> Any:
        if read := READERS.get(tag):
            try:
                return read(body)
            except (LookupError, ValueError) as error:  # a time zone that this machine lacks
                raise Misfit(f"this {tag[1:]} cannot be rebuilt here ({error})") from error
        if wrap := _WRAPPERS.get(tag):
            return wrap(self.decode(body))
        if gather := _SETS.get(tag):
            return gather(self.hashable(body))
        if tag == "$dict":
            parts = {self.hashable(key): part for key, part in body}
            return self._parts(parts, parts.items())
        if tag == "$named":
            return Decoder._instance(self, body)
        if tag == "$checked":
            return self._classes.named(body[0])(self.hashable(body[1]))
        if tag == "$defaultdict":
            name, parts = body
            factory = self._classes.named(name[0]) if type(name) is list else FACTORIES.get(name)
            return defaultdict(factory, self.decode(parts))
        raise Misfit(f"this version of Sergent does not know the tag {tag}")

    def _instance(self, data: dict[str, Any]) -> Any:
        cls = self._classes.named(data.pop("$class"))
        if issubclass(cls, enum.Enum):
            return _member(cls, data.get("member"))
        fields = fields_of(cls)
        unset, absent = set(data.pop("$unset", ())), data.pop("$absent", ())
        extra = self.decode(data.pop("$extra")) if "$extra" in data else {}
        parts = self._parts(data, data.items())
        if extra or list(parts) != list(fields):
            parts |= {name: extra.pop(name) for name in fields.keys() & extra.keys()}
            if unknown := [*parts.keys() - fields.keys(), *(() if takes_extra(cls) else extra)]:
                raise Misfit(f"{cls.__name__} has no such field any more", min(unknown))
            for name in fields:
                if name not in parts and name not in absent:
                    self._fill(cls, name, parts)
                    unset.add(name)
            parts = {name: parts[name] for name in fields if name in parts}
        return rebuild(cls, parts, extra, unset)

    def _fill(self, cls: type, name: str, parts: dict[str, Any]) -> None:
        field = fields_of(cls)[name]
        if field.default is not None:
            parts[name] = fork(field.default(fork(parts) if field.computed else parts))
            self.filled = True
            self.invented |= field.varies(parts[name])
        elif not field.optional:
            raise Misfit(f"{cls.__name__} has gained this field, and it has no default", name)


def _member(cls: Any, member: object) -> Any:
    try:
        return cls(member) if type(member) is int else cls[member]
    except (KeyError, ValueError):
        raise Misfit(f"{cls.__name__} has no member {member} any more") from None


class PlainDecoder(Decoder):
    """For upgrade functions: a record or enum member is a dict, with its class's name at `type`.

    What must be hashable, a key or a member of a set, is still built from today's classes.
    """

    def hashable(self, data: Any) -> Any:
        return Decoder(self._classes).decode(data)

    def _instance(self, data: dict[str, Any]) -> Any:
        parts = {name: part for name, part in data.items() if name[:1] != "$"}
        extra = self.decode(data.get("$extra", {}))
        return {type: data["$class"], **self._parts(parts, parts.items()), **extra}
