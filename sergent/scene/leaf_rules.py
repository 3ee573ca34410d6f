"""The part of validation that pydantic does: a leaf's type, and any value's constraints."""

from __future__ import annotations

import enum
import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import pydantic
from typing_extensions import is_typeddict

from sergent.scene.hints import VALIDATOR_MODES, class_of, is_alias
from sergent.scene.markers import Index, Merges, is_generated
from sergent.scene.shapes import fork, is_numpy_scalar, shape_of
from sergent.scene.validators import Invalid, Validator

Rule = Callable[[Any, Any, Any, Any], None]
"""Validates one value, or raises `Invalid`.

It is given the new value, the old one or `ABSENT`, and the nearest enclosing record and field name.
"""
Config = Mapping[str, Any]

_LEAF_CONFIG = ("str_min_length", "str_max_length", "allow_inf_nan", "regex_engine")
# These say how to parse input, and nothing of the value that results.
_PARSING = {"Json", "EncodedBytes", "EncodedStr", "Discriminator", "Tag", "Strict", "FailFast"}


def wrong_class(expected: str, value: object) -> Invalid:
    got = f"{type(value).__name__} {reprlib.repr(fork(value))}"
    return Invalid(f"expected {expected}, got {got}{_remedy(value)}")


def _remedy(value: object) -> str:
    return ". Convert it with .item()" if is_numpy_scalar(value) else ""


def is_bare_atom(annotation: Any, config: Config) -> bool:
    """Whether being of exactly this class is all that is asked of a value."""
    return annotation in (str, int, float, bool) and not any(key in config for key in _LEAF_CONFIG)


def leaf_rule(annotation: Any, config: Config) -> Rule:
    options: Any = {key: config[key] for key in _LEAF_CONFIG if key in config}
    settings: Any = {"arbitrary_types_allowed": True, **options}
    adapter = cache(lambda: pydantic.TypeAdapter(annotation, config=settings))
    exact = None if options else annotation
    bare = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    # With use_enum_values a field holds the member's value, which only lax mode takes.
    strict = not (config.get("use_enum_values") and isinstance(bare, enum.EnumType))

    def rule(value: Any, old: Any, holder: Any, name: Any) -> None:
        if type(value) is exact:
            return
        subject = fork(value)
        try:
            parsed = adapter().validate_python(subject, strict=strict)
        except pydantic.ValidationError as error:
            problem = f"{error.errors()[0]['msg']}, got {reprlib.repr(subject)}"
            raise Invalid(problem + _remedy(value)) from None
        # Even strict mode turns text into a secret or a URL, and takes True for Literal[1].
        if get_origin(bare) is Literal:
            if type(value) is not type(parsed) and not config.get("use_enum_values"):
                raise wrong_class(type(parsed).__name__, value)
        elif strict and isinstance(value, str | bytes) and not isinstance(parsed, str | bytes):
            raise wrong_class(type(parsed).__name__, value)

    return rule


class AnnotatedRule:
    """A type's own rule, then its constraints, then its validators."""

    def __init__(self, base: Any, base_rule: Rule, metadata: Iterable[Any], config: Config) -> None:
        validators, constraints, skipped = [], [], False
        for item in _expanded(metadata):
            kind = getattr(item, "__name__", type(item).__name__)
            if kind in VALIDATOR_MODES:
                validators.append(Validator(item.func, VALIDATOR_MODES[kind]))
            elif isinstance(item, Index) or is_generated(item) or item is Merges:
                continue
            elif kind not in _PARSING and not kind.endswith("Serializer"):
                skipped |= kind == "SkipValidation"
                if kind != "InstanceOf" and not hasattr(item, "union_mode"):
                    constraints.append(item)
        if not constraints:
            steps = [base_rule]
        elif _holds_parts(base):  # given the type too, pydantic would visit every part
            constrained = leaf_rule(Annotated[Any, *constraints], config)
            steps = [
                base_rule,
                lambda value, *at: None if value is None else constrained(value, *at),
            ]
        else:
            steps = [leaf_rule(Annotated[base, *constraints], config)]
        self._steps = [] if skipped else steps + [validator.judge for validator in validators]
        self.reads_siblings = any(validator.reads_siblings for validator in validators)

    def __call__(self, value: Any, old: Any, holder: Any, name: Any) -> None:
        for step in self._steps:
            step(value, old, holder, name)


def _holds_parts(annotation: Any) -> bool:
    """Whether a value of this type may be a container or a record."""
    if is_alias(annotation):
        return True
    cls = class_of(annotation)
    if cls is None:
        return any(map(_holds_parts, get_args(annotation)))
    return bool(get_origin(annotation)) or is_typeddict(cls) or shape_of(cls).kind != "leaf"


def _expanded(metadata: Iterable[Any]) -> list[Any]:
    field = pydantic.fields.FieldInfo
    return [
        item for each in metadata for item in (each.metadata if isinstance(each, field) else [each])
    ]
