"""Renders the view, which is what a model is shown of a Scene."""

from __future__ import annotations

import dis
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any, TypeVar

from sergent.proposals.context import Context, Inputs
from sergent.proposals.limits import Limits, exceeded
from sergent.scene.json_form import ordered_json_text
from sergent.scene.json_size import is_longer_than
from sergent.scene.shapes import fork

S = TypeVar("S")
View = Callable[[S, Context[Any]], object]

SHOW_LESS = "Show the model less with view="
_READS_LOCALS = frozenset({"locals", "vars", "eval", "exec", "f_locals", "breakpoint", "set_trace"})


class _ViewContext(Context[Any]):
    """It holds the sealed Scene, and forks it only for a view that asks for it."""

    _limits: Limits

    @cached_property
    def _fork(self) -> Any:
        return fork(self._scene)

    @cached_property
    def target(self) -> Any:
        return self._fork if self._inputs.target is None else fork(self._inputs.target)


def render_view(view: View[Any] | None, limits: Limits, base: Any, inputs: Inputs) -> str:
    if view is None:
        return _json_within(limits, base)
    context = _ViewContext(inputs, base, "view")
    context._limits = limits
    # Forking a plain dict copies all of it, which is wasted on a view that shows a fixed text.
    is_unused = type(view) is FunctionType and _ignores_first_argument(view.__code__)
    return view_text(view(None if is_unused else context._fork, context), context)


@lru_cache(maxsize=256)
def _ignores_first_argument(code: CodeType) -> bool:
    """Whether a function never names its first parameter, and never reads its locals wholesale."""
    if code.co_argcount == 0 or not _READS_LOCALS.isdisjoint(code.co_names):
        return False
    name = code.co_varnames[0]
    return name not in code.co_cellvars and not any(
        name == each.argval or (type(each.argval) is tuple and name in each.argval)
        for each in dis.get_instructions(code)
    )


def view_text(shown: object, context: Context[Any]) -> str:
    """The text of what a view function returned. Anything but a string is shown as JSON."""
    if isinstance(shown, str):
        return shown
    return _json_within(context._limits if isinstance(context, _ViewContext) else Limits(), shown)


def _json_within(limits: Limits, shown: object) -> str:
    if is_longer_than(shown, limits.max_prompt_chars):
        raise exceeded(limits, "max_prompt_chars", "The view alone is too long", SHOW_LESS)
    return ordered_json_text(shown)
