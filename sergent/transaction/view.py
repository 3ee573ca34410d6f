"""Renders the view, which is what a model is shown of a Scene."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from sergent.proposals.context import Context, Inputs
from sergent.proposals.limits import Limits, exceeded
from sergent.scene.json_form import ordered_json_text
from sergent.scene.json_size import is_longer_than
from sergent.scene.shapes import fork

S = TypeVar("S")
View = Callable[[S, Context[Any]], object]

SHOW_LESS = "Show the model less with view="


class _ViewContext(Context[Any]):
    _limits: Limits


def render_view(view: View[Any] | None, limits: Limits, base: Any, inputs: Inputs) -> str:
    if view is None:
        return _json_within(limits, base)
    scene = fork(base)
    context = _ViewContext(inputs, scene, "view")
    context._limits = limits
    return view_text(view(scene, context), context)


def view_text(shown: object, context: Context[Any]) -> str:
    """The text of what a view function returned. Anything but a string is shown as JSON."""
    if isinstance(shown, str):
        return shown
    return _json_within(context._limits if isinstance(context, _ViewContext) else Limits(), shown)


def _json_within(limits: Limits, shown: object) -> str:
    if is_longer_than(shown, limits.max_prompt_chars):
        raise exceeded(limits, "max_prompt_chars", "The view alone is too long", SHOW_LESS)
    return ordered_json_text(shown)
