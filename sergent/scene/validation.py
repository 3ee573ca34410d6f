"""Checks a new version against its declared types, looking only at what changed.

Each annotation is compiled once into a `Rule`, which is given a new value and the old one. The old
version was valid, and the diff shares what is unchanged, so a part that `is` its old self is
skipped. Nothing is ever converted.

Containers and records are walked here, and only leaves go to pydantic, which knows neither attrs
nor pyrsistent and would visit every row.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import count, islice, repeat
from typing import Annotated, Any, get_args, get_origin

from typing_extensions import is_typeddict

from sergent.errors import InvalidScene
from sergent.scene import hints
from sergent.scene.as_stored import AsStored
from sergent.scene.equality import same
from sergent.scene.leaf_rules import (
    AnnotatedRule,
    Config,
    Rule,
    is_bare_atom,
    leaf_rule,
    wrong_class,
)
from sergent.scene.paths import ABSENT, describe
from sergent.scene.sealing import seal_scene
from sergent.scene.shapes import ATOMS, children, shape_of
from sergent.scene.source_pages import SourcePages
from sergent.scene.source_scene import pages_in
from sergent.scene.table import Table, source_pages, touched_rows
from sergent.scene.table_fields import table_converter
from sergent.scene.validators import COMPARING, FIELDS_ONLY, Invalid, Unconfirmed, record_validators

_NEIGHBOURS = 8


class SceneType:
    """A Scene's declared type, ready to check versions against."""

    def __init__(self, annotation: Any) -> None:
        if not (callable(annotation) or get_origin(annotation) or hints.is_alias(annotation)):
            raise TypeError(f"A Scene's type is a class, not a {type(annotation).__name__} value.")
        self.annotation = annotation
        self._class = hints.instance_class(annotation)
        self._rule = _rule(annotation, {})
        self._converter = table_converter(annotation)
        self.has_tables = self._converter is not None

    def __str__(self) -> str:
        return getattr(self.annotation, "__name__", str(self.annotation))

    def fits(self, value: object) -> bool:
        """Whether `value` is of the right outermost class."""
        return self._class is None or isinstance(value, self._class)

    def serves_as(self, annotation: Any) -> bool:
        """Whether code written for `annotation` can be given such a Scene."""
        wanted = hints.instance_class(annotation)
        return wanted is None or self._class is None or issubclass(self._class, wanted)

    def with_tables(self, value: Any, *, sealed: bool = True) -> Any:
        """`value`, or a copy in which each dict that is declared a `Table` has become one.

        A record converts its own fields, so this is needed only for other Scenes, such as a
        TypedDict.
        """
        if self._converter is None or (converted := self._converter(value)) is value:
            return value
        return converted if sealed else self._converter(seal_scene(value))

    def accepts(self, value: object) -> bool:
        try:
            self._check_whole(value)
        except Invalid:
            return False
        return True

    def validate(self, after: object, before: object = ABSENT) -> None:
        if after is before:
            return
        try:
            if before is ABSENT:
                self._check_whole(after)
            else:
                self._rule(after, before, None, None)
        except Invalid as invalid:
            message = f"Invalid value at {describe(invalid.path)}: {invalid.problem}"
            raise InvalidScene(message, metadata={"verification_issues": [message]}) from None

    def _check_whole(self, value: object) -> None:
        token = COMPARING.set("nothing")
        try:
            self._rule(value, ABSENT, None, None)
        finally:
            COMPARING.reset(token)


def _rule(annotation: Any, config: Config) -> Rule:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return AnnotatedRule(arguments[0], _rule(arguments[0], config), arguments[1:], config)
    if origin in (typing.Union, types.UnionType):
        return _union(arguments, config)
    if hints.is_wrapper(annotation):
        return _rule(arguments[0], config)
    if isinstance(annotation, typing.NewType):
        return _rule(annotation.__supertype__, config)
    if isinstance(annotation, typing.TypeVar):
        choices = annotation.__constraints__ or (annotation.__bound__ or Any,)
        return _deferred(lambda: _union(choices, config))
    if hints.is_alias(annotation):
        return _deferred(lambda: _rule(hints.alias_value(annotation), config))
    if annotation is typing.Self:
        return lambda value, old, holder, name: _record(type(holder))(value, old, holder, name)
    if annotation in (Any, object) or isinstance(annotation, typing.ForwardRef | str):
        return _any
    if is_typeddict(origin or annotation):
        return _deferred(lambda: _typed_dict(annotation, config))
    cls = hints.class_of(annotation)
    if cls is None or cls is type:
        return leaf_rule(annotation, config)
    if getattr(cls, "_is_protocol", False):
        return _any
    if shape_of(cls).kind == "record":
        return _record(annotation)
    if shape_of(cls).fields:  # a named tuple
        places = [field.annotation for field in shape_of(cls).fields_for(annotation).values()]
        return _deferred(lambda: _items(cls, places, config))
    if issubclass(cls, Mapping):
        key_type, row_type, *_ = *arguments, Any, Any
        return _mapping(cls, key_type, row_type, config)
    if cls is tuple and arguments and arguments[-1] is not ...:
        return _items(cls, list(arguments), config)
    if shape_of(cls).kind != "leaf" or (origin and issubclass(cls, Collection)):
        return _items(cls, (*arguments, Any)[0], config)
    return leaf_rule(annotation, config)


def _deferred(make: Callable[[], Rule]) -> Rule:
    """Build a rule on first use, since its type may refer to itself."""
    made = cache(make)
    return lambda value, old, holder, name: made()(value, old, holder, name)


def _confirm(
    refusal: Unconfirmed, rule: Rule, item: object, collection: Any, holder: object, name: Any
) -> None:
    """Judge a new item again, as if it replaced each of a few items of the committed `collection`.

    The refusal is dropped only if the validator refuses their numbers too, as a parser would.
    """
    shape = shape_of(type(collection))
    if shape.kind in ("leaf", "record") or source_pages(collection) is not None or not collection:
        raise refusal
    parts = shape.parts(collection)
    is_parser, token = False, COMPARING.set("neighbour")
    try:
        for neighbour in islice(parts.values() if shape.kind == "mapping" else parts, _NEIGHBOURS):
            with suppress(Unconfirmed):  # this neighbour has no number in that place
                rule(item, neighbour, holder, name)
                is_parser = True
    finally:
        COMPARING.reset(token)
    if not is_parser:
        raise refusal


def _within(
    key: object, rule: Rule, item: object, old: object, collection: Any, holder: object, name: Any
) -> None:
    try:
        try:
            rule(item, old, holder, name)
        except Unconfirmed as refusal:
            _confirm(refusal, rule, item, collection, holder, name)
    except Invalid as invalid:
        invalid.path = (key, *invalid.path)
        raise


def _changed(value: Any, old: Any) -> Iterable[tuple[Any, Any, Any]]:
    """The key, old value and new value of each part that is new or changed."""
    if type(old) is not type(value):
        old = ABSENT
    if type(old) is Table:
        touched = touched_rows(old, value)
        return [row for row in touched if row[2] is not row[1] and row[2] is not ABSENT]
    if not value:
        return ()
    if old is ABSENT and type(value) is list:
        return zip(count(), repeat(ABSENT), value)
    pairs = children(value) or (value if isinstance(value, Mapping) else dict(enumerate(value)))
    if old is ABSENT:  # all is new, and a list of it would keep the garbage collector busy
        return zip(pairs, repeat(ABSENT), pairs.values())
    held = children(old)
    return [(k, was, part) for k, part in pairs.items() if part is not (was := held.get(k, ABSENT))]


def _changed_items(value: Any, old: Any) -> Iterable[tuple[Any, Any, Any]]:
    """As `_changed`, where all items have one type, so that one that has only moved is skipped."""
    if (
        not value
        or type(old) is not type(value)
        or shape_of(type(old)).kind not in ("sequence", "set")
    ):
        return _changed(value, old)
    had, has = set(map(id, old)), set(map(id, value))
    replaced = (item for item in old if id(item) not in has)
    return [
        (n, next(replaced, ABSENT), item) for n, item in enumerate(value) if id(item) not in had
    ]


def _any(value: Any, old: Any, holder: Any, name: Any) -> None:
    """The rule where no type is declared. A record further down is still held to its own."""
    cls: Any = type(value)
    kind = "leaf" if cls in ATOMS else shape_of(cls).kind
    if kind == "record":
        _fields_of(cls)(value, old)
    elif kind != "leaf":
        for key, was, part in (_changed if kind == "mapping" else _changed_items)(value, old):
            _within(key, _any, part, was, old, holder, name)


def _union(members: tuple[Any, ...], config: Config) -> Rule:
    classes = [hints.instance_class(member) for member in members]
    rules = [_rule(member, config) for member in members]
    expected = " or ".join(getattr(member, "__name__", str(member)) for member in members)

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        if value is None and types.NoneType in members:
            return None
        # Unchanged parts may be skipped only if the old value was validated as this same member.
        likely = [cls is None or isinstance(value, cls) for cls in classes]
        old = old if sum(likely) == 1 else ABSENT
        nearest = None
        for member, is_likely in zip(rules, likely, strict=True):
            try:
                return member(value, old, holder, name)
            except Invalid as invalid:
                nearest = nearest or (invalid if is_likely else None)
        raise nearest or wrong_class(expected, value)

    return rule


def _mapping(cls: type, key_type: Any, row_type: Any, config: Config) -> Rule:
    key_rule, row_rule = _rule(key_type, config), _rule(row_type, config)

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        if type(value) is not cls and not isinstance(value, cls):
            raise wrong_class(cls.__name__, value)
        try:
            for key, was, row in _changed(value, old):
                if was is ABSENT:
                    key_rule(key, ABSENT, holder, name)
                try:
                    row_rule(row, was, holder, name)
                except Unconfirmed as refusal:
                    _confirm(refusal, row_rule, row, old, holder, name)
        except Invalid as invalid:
            invalid.path = (key, *invalid.path)
            raise
        if (pages := source_pages(old)) is not None:
            _ask_source(pages, old, value, None if FIELDS_ONLY.get() else holder)

    return rule


def _ask_source(pages: SourcePages, old: Any, table: Any, scene: Any) -> None:
    """Have the Source check the changed rows against its own limits, such as a column's length."""
    rows = [row for row in touched_rows(old, table) if row[1] is not row[2]]
    pages.cache.check(rows, scene, lambda: {n: p.written for n, p in pages_in(scene).items()})


def _items(cls: type, item_type: Any, config: Config) -> Rule:
    """The rule for a collection of `item_type`. For a fixed tuple, that is a list of types."""
    places = [_rule(each, config) for each in item_type] if isinstance(item_type, list) else None
    every = _any if places is not None else _rule(item_type, config)

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        if isinstance(value, str | bytes) or not issubclass(type(value), cls):
            raise wrong_class(cls.__name__, value)
        if places and len(places) != len(value):
            raise wrong_class(f"{len(places)} items", value)
        for index, was, item in (_changed if places else _changed_items)(value, old):
            if places:
                _within(index, places[index], item, was, ABSENT, holder, name)
            else:
                _within(index, every, item, was, old, holder, name)

    return rule


def _typed_dict(annotation: Any, config: Config) -> Rule:
    declared = hints.hints_of(annotation)
    rules = {key: _rule(hint, config) for key, hint in declared.items()}
    required = hints.required_keys(annotation, declared)

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        if not isinstance(value, dict):
            raise wrong_class("dict", value)
        if missing := required - value.keys():
            raise Invalid(f"the key {min(missing)!r} is required")
        for key, was, part in _changed(value, old):
            _within(key, rules.get(key, _any), part, was, ABSENT, holder, name)

    return rule


def _record(annotation: Any) -> Rule:
    cls: Any = hints.class_of(annotation)

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        actual: Any = type(value)
        # `Box(...)` may stand where `Box[int]` is declared, and is then held to `int`.
        if actual is cls:
            _fields_of(annotation)(value, old)
        elif isinstance(value, cls):
            conforms = not isinstance(annotation, type) or isinstance(value, annotation)
            _fields_of(actual if conforms else annotation)(value, old)
        else:
            raise wrong_class(cls.__name__, value)

    return rule


def _is_default(part: Any, default: Any) -> bool:
    """Whether `part` is its field's default, which pydantic does not validate either.

    A frozen record, such as a sentinel, may be a copy of it.
    """
    return part is default or (
        type(part).__hash__ is not None
        and shape_of(type(part)).kind == "record"
        and same(default, part)
    )


@cache
def _fields_of(annotation: Any) -> Callable[[Any, Any], None]:
    """The function that validates a record's changed fields, and then runs its own validators."""
    cls = get_origin(annotation) or annotation
    config = hints.config_of(cls)
    shape = shape_of(cls)
    declared = {n: field for n, field in shape.fields_for(annotation).items() if not field.private}
    hinted = {
        name: Annotated[field.annotation, *field.validators]
        if field.validators
        else field.annotation
        for name, field in declared.items()
    }
    bare = {name: hint for name, hint in hinted.items() if is_bare_atom(hint, config)}
    fields = {name: (_rule(hint, config), declared[name].default) for name, hint in hinted.items()}
    always = [name for name, (rule, _) in fields.items() if getattr(rule, "reads_siblings", False)]
    required = {name for name, field in declared.items() if field.argument and not field.optional}
    validators, undeclared = record_validators(cls), (_any, ABSENT)
    parts_of = shape.parts

    def check(value: Any, old: Any) -> None:
        if type(old) is not type(value):
            old = ABSENT
        parts, held = parts_of(value), {} if old is ABSENT else parts_of(old)
        if not parts.keys() >= required:
            raise Invalid(f"the field {min(required - parts.keys())!r} is required")
        try:
            for name, part in parts.items():
                if type(part) is bare.get(name):
                    continue
                if part is not (was := held.get(name, ABSENT)) or name in always:
                    rule, default = fields.get(name, undeclared)
                    is_default = type(part) is type(default) and _is_default(part, default)
                    if COMPARING.get() == "neighbour" and same(default, was):
                        was = ABSENT  # pydantic never validated a default, so it shows nothing
                    if name in always or not (is_default or type(part) is AsStored):
                        rule(part, was, value, name)
        except Invalid as invalid:
            invalid.path = (name, *invalid.path)
            raise
        if validators and not FIELDS_ONLY.get():
            for validator in validators:
                validator(value, old)

    return check
