"""The classes that stored data may name: those the program declares, and never any other."""

import enum
import hashlib
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, RootModel
from pyrsistent import CheckedPMap, CheckedPSet, CheckedPVector, PClass, PRecord
from typing_extensions import is_typeddict

import sergent.stores.fork_safety as fork_safety
from sergent.scene.hints import hints_of
from sergent.scene.records import NamedTuple
from sergent.scene.shapes import ATOMS, shape_of
from sergent.stores.codec.errors import CodecError

CHECKED = (CheckedPMap, CheckedPSet, CheckedPVector)
_ROOTS = (BaseModel, RootModel, PClass, PRecord, *CHECKED)
_REMEDY = "Give it to the store as types=[...]"


def _is_named(cls: type) -> bool:
    """Whether instances are stored with the name of their class."""
    if cls in _ROOTS or cls.__module__ == "enum":
        return False
    shape = shape_of(cls)
    return shape.kind == "record" or issubclass(cls, (enum.Enum, *CHECKED)) or is_named_tuple(cls)


def is_named_tuple(cls: type) -> bool:
    return isinstance(shape_of(cls), NamedTuple)


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


class Classes:
    """The classes that some annotations and a sample value refer to, and their subclasses.

    A class is stored under its bare name, so that it can move between modules. If two classes share
    a name, each is stored under its full name. A text also gives the full name of each class in it,
    in case a second class of that name is added later.
    """

    def __init__(self, annotations: Iterable[Any], sample: object = None) -> None:
        self._seen: dict[int, Any] = {}
        self._found: list[type] = []
        self._outline: set[str] = set()
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self._full_names: dict[str, set[str]] = {}
        for annotation in annotations:
            self._outline.add(repr(annotation))
            self._collect(annotation)
        for cls in _classes_in([sample], {}):
            self._collect(cls)
        self._register(self._found)
        self._declared = dict(self._by_name)
        self._new_lock()
        fork_safety.in_child(self, Classes._new_lock)
        self._register_subclasses()
        outline = re.sub(r" at 0x[0-9a-fA-F]+", "", "\n".join(sorted(self._outline)))
        self.layout = hashlib.sha256(outline.encode(errors="replace")).hexdigest()[:8]
        """A digest of the declared types. Data written under another one is validated on load."""

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    @property
    def names(self) -> dict[type, str]:
        """Each class that has been met, with the name that it is stored under."""
        return self._names.copy()

    def name_of(self, cls: type) -> str:
        """The name that `cls` is stored under. Raises `CodecError` if it cannot be stored."""
        if cls not in self._names:
            self._register_subclasses()
        if cls in self._names:
            return self._names[cls]
        if not _is_named(cls):
            raise CodecError(
                f"the class {full_name(cls)} cannot be stored. Use a model or a dataclass"
            )
        if cls in self._found:
            raise CodecError(
                f"other classes are called {full_name(cls)} too. Give each its own name"
            )
        raise CodecError(f"the store does not know the class {full_name(cls)}. {_REMEDY}")

    def exact_name(self, cls: type) -> str:
        """The full name of `cls`, or its stored name if another class has the same full name.

        That happens when one function defines a class each time it is called.
        """
        name = self.name_of(cls)
        return full_name(cls) if self._by_name[full_name(cls)] is cls else name

    def named(self, name: str, stored_as: str | None = None, *, same_layout: bool = True) -> Any:
        """The class for a stored `name`.

        `stored_as` is the full name that the class had in the program that wrote the text, if the
        text gives it. `same_layout` says that that program declared the same types as this one.
        """
        if (stored_as or name) not in self._by_name:
            self._register_subclasses()
        if name in self._by_name and full_name(self._by_name[name]) == stored_as:
            return self._by_name[name]  # of two with that full name, the one that was meant
        if stored_as in self._by_name:
            return self._by_name[stored_as]
        if same_layout and name in self._declared:  # so the writer declared it too
            return self._declared[name]
        if self.is_ambiguous(name):
            choices = " or a ".join(sorted(self._full_names[name]))
            raise CodecError(
                f"it is a {stored_as or name}, which could now be a {choices}. "
                "Have an upgrade function put the right full name at record[type]"
            )
        if name not in self._by_name:
            raise CodecError(f"it is a {name}, and no such class is declared. {_REMEDY}")
        return self._by_name[name]

    def is_ambiguous(self, name: str) -> bool:
        return len(self._full_names.get(name, ())) > 1

    def _collect(self, annotation: Any) -> None:
        """Note every class that `annotation` refers to, at any depth."""
        if id(annotation) in self._seen:
            return
        self._seen[id(annotation)] = annotation
        for inner in self._inside(annotation):
            self._collect(inner)

    def _inside(self, annotation: Any) -> Iterable[Any]:
        """The annotations directly inside this one. A class that is stored by name is noted too."""
        origin = get_origin(annotation)
        if origin is Literal:
            return map(type, get_args(annotation))
        if origin is not None:
            return origin, *get_args(annotation)
        if isinstance(annotation, list):
            return annotation
        if not isinstance(annotation, type):  # an alias, a NewType or a TypeVar
            names = ("__value__", "__supertype__", "__bound__")
            return [getattr(annotation, name, None) for name in names]
        if is_typeddict(annotation):
            return self._outlined(annotation, hints_of(annotation))
        if not _is_named(annotation):
            return ()
        self._found.append(annotation)
        if issubclass(annotation, enum.Enum):
            return ()
        if issubclass(annotation, CHECKED):
            names = ("_checked_types", "_checked_key_types", "_checked_value_types")
            return [kind for name in names for kind in getattr(annotation, name, ())]
        hints = {name: field.as_declared for name, field in shape_of(annotation).fields.items()}
        generic = getattr(annotation, "__pydantic_generic_metadata__", {})
        return generic.get("origin"), *self._outlined(annotation, hints)

    def _outlined(self, cls: type, hints: dict[str, Any]) -> Iterable[Any]:
        """Add the class's fields to what `layout` is a digest of, and return their annotations."""
        self._outline.add(f"{cls.__name__} {hints!r}")
        return hints.values()

    def _register_subclasses(self) -> None:
        """This runs again when a class is not found, since one may be defined at any time."""
        with self._lock:
            for cls in self._found:  # which grows as it is walked
                for subclass in _subclasses(cls):
                    self._collect(subclass)
            self._register(self._found)

    def _register(self, classes: Iterable[type]) -> None:
        """Name the classes that have no name yet. A name once given never changes."""
        by_bare_name = defaultdict(list)
        for cls in classes:
            if cls not in self._names:
                by_bare_name[cls.__name__].append(cls)
        for bare, group in by_bare_name.items():
            self._full_names[bare] = self._full_names.get(bare, set()).union(map(full_name, group))
            for cls in group:
                name = bare if len(group) == 1 and bare not in self._by_name else full_name(cls)
                self._by_name.setdefault(full_name(cls), cls)
                if self._by_name.setdefault(name, cls) is cls:
                    self._names[cls] = name


def _subclasses(cls: type) -> list[type]:
    """The direct subclasses of `cls`.

    A decorator that adds slots makes a new class. The one that it discards may linger, and is left
    out here.
    """
    found = list[type](type.__subclasses__(cls))
    slotted = {full_name(each) for each in found if "__slots__" in vars(each)}
    return [each for each in found if "__slots__" in vars(each) or full_name(each) not in slotted]


def _classes_in(values: Iterable[Any], found: dict[type, None]) -> dict[type, None]:
    for value in values:
        found[cls := type(value)] = None
        if cls is list:
            _classes_in(value, found)
        elif cls not in ATOMS and (shape := shape_of(cls)).kind != "leaf":
            parts = shape.parts(value)
            if shape.kind != "record":
                _classes_in(parts, found)
            if shape.kind in ("mapping", "record"):
                _classes_in(parts.values(), found)
    return found
