"""Calls the user's own validators on a changed value, only to learn whether they refuse it.

Each is given a fork, and what it returns is discarded, so no validator can change what is
committed. A validator sees only values that are in the Scene, or are proposed for it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

import attrs

from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import children, fork, shape_of

FIELDS_ONLY = ContextVar("fields_only", default=False)
"""Set during a Transaction's calls, to skip the validators that compare fields with each other."""

COMPARING = ContextVar[Literal["committed", "neighbour", "nothing"]]("old", default="committed")
"""What a value is compared with: its committed self, another row, or nothing, in a whole Scene."""

_NUMBERS = (bool, int, float)


class Invalid(Exception):
    """A value that failed validation. Each enclosing rule adds its key to `path` on the way up."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path: Path = ()


class Unconfirmed(Invalid):
    """A new number that a validator of raw input refused, as one that only parses text would.

    It stands, unless the collection that holds it shows the validator to be such a parser.
    """


@attrs.frozen
class _Info:
    """Stands in for pydantic's `ValidationInfo`."""

    _holder: object
    field_name: str | None
    mode = "python"
    context = None

    @property
    def config(self) -> object:
        return getattr(self._holder, "model_config", None)

    @property
    def data(self) -> dict[str, Any]:
        earlier = {}
        for name, part in children(self._holder).items():
            if name == self.field_name:
                break
            earlier[name] = fork(part)
        return earlier


class Validator:
    """One pydantic validator function of any mode."""

    def __init__(self, function: Callable[..., object], mode: str, *, of_fields: bool = False):
        self._function = function
        self._mode = mode
        self._of_fields = of_fields
        self.reads_siblings = _required_arguments(function) > (2 if mode == "wrap" else 1)

    def judge(self, value: object, old: object, holder: object, name: str | None) -> None:
        if self.reads_siblings and FIELDS_ONLY.get():
            return
        error, past_parsing = self._call(value, holder, name)
        if isinstance(error, ValueError | AssertionError):
            refusal = Invalid if past_parsing else self._refusal_of_raw(value, old, holder, name)
            if refusal:
                raise refusal(str(error) or "a validator refused it") from error
        elif error and past_parsing:
            raise error

    def _refusal_of_raw(
        self, value: object, old: object, holder: object, name: str | None
    ) -> type[Invalid] | None:
        """What a refusal means from a validator of raw input, or `None` if it means nothing.

        Such a validator may be a rule, or only a parser, which refuses whatever it has parsed. It
        is a rule if it accepts the committed value. For a new value there is none to ask about.
        """
        is_comparable = type(old) is type(value) or COMPARING.get() != "neighbour"
        if old is not ABSENT and is_comparable:
            return Invalid if self._call(old, holder, name)[0] is None else None
        if self._of_fields or type(value) is str:  # raw input looks the same
            return Invalid
        return Unconfirmed if type(value) in _NUMBERS and COMPARING.get() != "nothing" else None

    def _call(
        self, value: object, holder: object, name: str | None
    ) -> tuple[Exception | None, bool]:
        """What it raised, and whether it was by then looking at a parsed value."""
        past_parsing = self._mode == "after"

        def handler(parsed: object, *_: object) -> object:  # the declared type is checked already
            nonlocal past_parsing
            past_parsing = parsed is subject
            return subject

        subject = _own_copy(value)
        arguments = [dict(children(subject)) if self._of_fields else subject]
        arguments += [handler] * (self._mode == "wrap") + [
            _Info(holder, name)
        ] * self.reads_siblings
        try:
            self._function(*arguments)
        except Exception as error:
            return error, past_parsing
        return None, past_parsing


def _own_copy(value: object) -> object:
    """A fork may share a frozen record, but the record's own validators can still write to it."""
    shape = shape_of(type(value))
    if shape.kind != "record":
        return fork(value)
    return shape.build(value, {name: fork(part) for name, part in shape.parts(value).items()})


def _required_arguments(function: Callable[..., object]) -> int:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-ins have no signature
        return 1
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return 1 + sum(p.default is p.empty for p in positional[1:])


def record_validators(cls: Any) -> list[Callable[[Any, Any], None]]:
    """The validators of a whole record, each called with its new and its old sealed value."""
    judges: list[Callable[[Any, Any], None]] = []
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        for decorator in decorators.model_validators.values():
            mode = decorator.info.mode
            judges.append(_of_record(Validator(decorator.func, mode, of_fields=mode == "before")))
    for name in ("__post_init__", "__attrs_post_init__"):
        if hasattr(cls, name) and _required_arguments(getattr(cls, name)) == 1:
            judges.append(_of_record(Validator(_refusals_only(getattr(cls, name)), "after")))
    if (
        getattr(cls, "__pydantic_post_init__", None)
        and cls.model_post_init.__name__ == "model_post_init"
    ):
        post_init = _refusals_only(lambda model: model.model_post_init(None))
        judges.append(_of_record(Validator(post_init, "after")))
    if attrs.has(cls) and any(field.validator for field in attrs.fields(cls)):
        judges.append(_attrs_validators)
    return judges


def _of_record(validator: Validator) -> Callable[[Any, Any], None]:
    return lambda value, old: validator.judge(value, old, None, None)


def _refusals_only(post_init: Callable[[Any], object]) -> Callable[[Any], None]:
    def call(record: object) -> None:
        try:
            post_init(record)
        except (TypeError, AttributeError):  # it parses its input, and has been given its output
            return

    return call


def _attrs_validators(value: Any, old: object) -> None:
    try:
        record: Any = _own_copy(value)
        attrs.validate(record)
    except (ValueError, TypeError, AssertionError) as error:
        raise Invalid(str(error.args[0]) if error.args else "a validator refused it") from error
