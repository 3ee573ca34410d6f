"""Reads JSON data as a Scene of its declared type.

pydantic reads all that it can. A value that holds something that pydantic cannot read, or would
read wrongly, is taken apart here, and each part is offered to pydantic in turn.
"""

import contextlib
import json
import types
import typing
from collections import abc, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Any, NamedTuple, get_args, get_origin

import pyrsistent
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.fields import Field
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import shape_of
from sergent_harness.errors import at, first_problem

_PERSISTENT: dict[Any, Callable[[Any], Any]] = {
    pyrsistent.PMap: pyrsistent.pmap,
    pyrsistent.PSet: pyrsistent.pset,
    pyrsistent.PVector: pyrsistent.pvector,
    pyrsistent.PDeque: pyrsistent.pdeque,
}
_MAKERS: dict[Any, Callable[[Any], Any]] = {
    **_PERSISTENT,
    **dict.fromkeys((abc.Mapping, abc.MutableMapping), dict),
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection), list),
    abc.Set: frozenset,
    abc.MutableSet: set,
}


class InvalidData(Exception):
    """The data does not fit the type. The message gives the path and the cause."""


class _Type(NamedTuple):
    """What is worked out once for each annotation."""

    adapter: TypeAdapter[Any] | None
    fields: Mapping[str, Field]
    bounds: dict[str, int]
    foreign: bool
    """Whether the type holds a class that pydantic reads only with the user's own validator."""
    misread: bool
    """Whether the type holds a record that pydantic would read wrongly, with no error."""


def read(annotation: Any, data: Any, path: Path) -> Any:
    known = _type(annotation)
    try:
        if known.adapter and not known.misread:
            try:
                return known.adapter.validate_json(json.dumps(data), by_name=True)
            except ValidationError:
                if not known.foreign:
                    raise
        return _take_apart(annotation, data, path)
    except ValidationError as error:
        raise InvalidData(first_problem(error, path)) from None
    except (
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        pyrsistent.InvariantException,
    ) as error:
        raise InvalidData(at(path, error.args[0] if error.args else error)) from None


def spellings(name: str, field: Field) -> list[Path]:
    """The places that a field is read from, best first."""
    return [*field.read_from, (name,)]


def is_misread(annotation: Any) -> bool:
    return _type(annotation).misread


def _take_apart(annotation: Any, data: Any, path: Path) -> Any:
    cls, arguments = _class_of(annotation), get_args(annotation)
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return _best_fit(arguments, data, path)
    if cls is None:
        return read((*_inner(annotation), Any)[0], data, path)
    if issubclass(cls, pyrsistent.CheckedType):
        return _checked(annotation, data, path)
    if is_typeddict(cls):
        declared = hints.hints_of(annotation)
        members = _expect(dict, data).items()
        return {key: read(declared.get(key, Any), part, (*path, key)) for key, part in members}
    if shape_of(cls).kind == "record" or shape_of(cls).fields:
        return _record(annotation, data, path)
    make, (first, second, *_) = _MAKERS.get(cls, cls), (*arguments, Any, Any)
    if issubclass(cls, Mapping):
        keys = read(dict[first, None], dict.fromkeys(_expect(dict, data)), path)  # type: ignore[valid-type]
        if len(keys) < len(data):
            raise ValueError("two of its keys mean the same. Remove one")
        rows = [read(second, row, (*path, key)) for key, row in data.items()]
        if cls is defaultdict:  # as in pydantic, a missing row is an empty one
            make = partial(defaultdict, _class_of(second))
        return make(dict(zip(keys, rows, strict=True)))
    if _is_numpy(cls) and not issubclass(cls, Collection):
        return cls(read(type(cls().item()), data, path))
    if cls in _MAKERS or issubclass(cls, Collection):
        count = len(_expect(list, data))
        kinds = arguments if cls is tuple and ... not in (arguments or [...]) else [first] * count
        if len(kinds) != count:
            raise ValueError(f"Input should have {len(kinds)} items")
        return make([read(kinds[n], item, (*path, n)) for n, item in enumerate(data)])
    raise TypeError(f"a {cls.__name__} cannot be read from JSON. Give it a pydantic validator")


def _best_fit(members: tuple[Any, ...], data: object, path: Path) -> Any:
    """Read a union. As in pydantic, the member with the most of the data's keys is tried first."""

    def keys_held(member: Any) -> int:
        if _class_of(member) is None:
            return max(map(keys_held, _inner(member)), default=0)
        names = hints.hints_of(member) if is_typeddict(_class_of(member)) else _type(member).fields
        return len(data.keys() & names) if isinstance(data, dict) else 0

    kinds = [(member, _type(member)) for member in members]
    plain = [each for each, it in kinds if it.adapter and not (it.foreign or it.misread)]
    together = typing.Union[*plain] if plain else None
    choices = dict.fromkeys(together if member in plain else member for member in members)
    problems = []
    for choice in sorted(choices, key=lambda each: (each is types.NoneType, -keys_held(each))):
        try:
            return read(choice, data, path)
        except InvalidData as problem:
            problems.append(problem)
    raise problems[0]


def _record(annotation: Any, data: Any, path: Path) -> Any:
    cls, known = get_origin(annotation) or annotation, _type(annotation)
    if known.adapter and getattr(cls, "__pydantic_root_model__", False):
        root = _field(known, "root", data, path)
        return known.adapter.validate_python(root, strict=False)
    if issubclass(cls, tuple) and isinstance(data, list):
        if len(data) > len(known.fields):
            raise ValueError(f"Input should have {len(known.fields)} items")
        data = dict(zip(known.fields, data, strict=False))
    computed = {key for pair in shape_of(cls).computed_fields.items() for key in pair}
    given = {key: part for key, part in _expect(dict, data).items() if key not in computed}
    arguments, later = {}, {}
    # Tags first, so that the wrong member of a union fails before it has read all that it holds.
    for name, field in sorted(known.fields.items(), key=lambda each: not _is_tag(each[1])):
        place, part = _found(data, spellings(name, field))
        inner = _type(field.annotation)
        if part is ABSENT or field.private:
            continue
        if not field.argument:
            later[name] = _field(known, name, part, (*path, *place))
            given.pop(place[0], None)
        elif not known.adapter:
            arguments[field.argument] = _field(known, name, part, (*path, *place))
        elif inner.foreign or inner.misread or (name in known.bounds and issubclass(cls, tuple)):
            given = _with(given, place, _field(known, name, part, (*path, *place)))
    if known.adapter:  # its own validators, aliases and settings have their say
        record = known.adapter.validate_python(given, strict=False, by_name=True)
    else:
        record = cls(**arguments)
    for name, bound in known.bounds.items():
        if name not in later and (part := shape_of(cls).part(record, name)) is not ABSENT:
            later[name] = _bounded(part, bound, (*path, name))
    for name, part in later.items():
        object.__setattr__(record, name, part)
    return record


def _is_tag(field: Field) -> bool:
    return get_origin(field.annotation) is typing.Literal


def _field(record: _Type, name: str, data: Any, path: Path) -> Any:
    return _bounded(read(record.fields[name].annotation, data, path), record.bounds.get(name), path)


def _bounded(value: Any, bound: int | None, path: Path) -> Any:
    if bound is None or not isinstance(value, deque | pyrsistent.PDeque):
        return value
    if len(value) > bound:
        raise InvalidData(at(path, f"It has {len(value)} items, and holds {bound}. Remove some"))
    return (deque if isinstance(value, deque) else pyrsistent.pdeque)(value, bound)


def _checked(cls: Any, data: Any, path: Path) -> Any:
    """Read a pyrsistent class, first reading any record of another library that is inside it."""
    fields = _type(cls).fields
    if not fields:
        return cls.create(data)
    given = {name: part for name, part in _expect(dict, data).items() if name in fields}
    for name, part in given.items():
        choices = [each for each in fields[name].as_declared if isinstance(each, type)]
        records = [each for each in choices if shape_of(each).kind == "record"]
        if records and not any(issubclass(each, pyrsistent.CheckedType) for each in choices):
            with contextlib.suppress(InvalidData):  # the field's factory may know better
                given[name] = _best_fit(tuple(records), part, (*path, name))
    return cls.create(given, ignore_extra=True)


def _found(data: Any, places: list[Path]) -> tuple[Path, Any]:
    for place in places:
        with contextlib.suppress(LookupError, TypeError):
            part = data
            for key in place:
                part = part[key]
            return place, part
    return (), ABSENT


def _with(data: Any, place: Path, part: object) -> Any:
    if not place:
        return part
    data = data.copy()
    data[place[0]] = _with(data[place[0]], place[1:], part)
    return data


def _expect(kind: type, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"Input should be {'an object' if kind is dict else 'an array'}")
    return data


def _type(annotation: Any) -> _Type:
    try:
        hash(annotation)
    except TypeError:  # such as `Annotated` with a dict
        return _describe.__wrapped__(annotation, "")
    return _describe(annotation, repr(annotation))


@cache
def _describe(annotation: Any, order: str) -> _Type:
    """`order` keeps `A | B` apart from `B | A`, which is equal to it."""
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        adapter = None
    reached = [annotation]
    for each in reached:
        reached += [inner for inner in _inner(each) if inner not in reached]
    fields = _fields(annotation)
    foreign, misread = any(map(_is_foreign, reached)), any(map(_needs_care, reached))
    return _Type(adapter, fields, _bounds(fields), foreign, misread)


def _class_of(annotation: Any) -> Any:
    cls = get_origin(annotation) or annotation
    if getattr(cls, "__module__", None) == "pyrsistent.typing":
        return getattr(pyrsistent, cls.__name__)
    if hints.is_alias(annotation) or hints.class_of(annotation) is None:
        return None
    return cls


def _fields(annotation: Any) -> Mapping[str, Field]:
    cls = _class_of(annotation)
    return shape_of(cls).fields_for(annotation) if cls else {}


def _inner(annotation: Any) -> Iterable[Any]:
    """The types that this one stands for, or is made of."""
    if hints.is_alias(annotation):
        return [hints.alias_value(annotation)]
    if hints.is_wrapper(annotation):
        return get_args(annotation)[:1]
    if isinstance(annotation, typing.NewType):
        return [annotation.__supertype__]
    if isinstance(annotation, typing.TypeVar):
        return [typing.Union[*annotation.__constraints__ or [annotation.__bound__ or Any]]]
    if is_typeddict(_class_of(annotation)):
        return hints.hints_of(annotation).values()
    if fields := _fields(annotation):
        return [field.annotation for field in fields.values() if not field.private]
    return () if get_origin(annotation) is typing.Literal else get_args(annotation)


def _is_numpy(cls: type) -> bool:
    return cls.__module__ == "numpy"


def _is_foreign(annotation: Any) -> bool:
    cls = _class_of(annotation)
    if cls is None or hasattr(cls, "__pydantic_serializer__"):
        return False
    is_record = shape_of(cls).kind == "record" and not is_dataclass(cls)
    return is_record or _is_numpy(cls) or any(base in _PERSISTENT for base in cls.__mro__)


def _needs_care(annotation: Any) -> bool:
    cls, fields = _class_of(annotation), _fields(annotation)
    if not fields or _is_foreign(annotation):
        return False
    config = hints.config_of(cls)
    takes_computed = shape_of(cls).computed_fields and config.get("extra") in ("allow", "forbid")
    set_later = any(not (field.argument or field.private) for field in fields.values())
    # pydantic does not put in the arguments of a dataclass's base, such as `Box[Point]`.
    generic_base = any(is_dataclass(get_origin(b)) for b in getattr(cls, "__orig_bases__", ()))
    return bool(takes_computed or set_later or _bounds(fields) or generic_base)


def _bounds(fields: Mapping[str, Field]) -> dict[str, int]:
    """JSON has no place for a deque's bound, so it is taken from the field's default."""
    bounds = {}
    for name, field in fields.items():
        if field.has_default and _may_be_deque(field.annotation):
            with contextlib.suppress(LookupError, AttributeError):  # it needs the other fields
                if (bound := field.new_default({}).maxlen) is not None:
                    bounds[name] = bound
    return bounds


def _may_be_deque(annotation: Any) -> bool:
    cls = _class_of(annotation)
    return cls in (deque, pyrsistent.PDeque) if cls else any(map(_may_be_deque, _inner(annotation)))
