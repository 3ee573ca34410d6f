"""Building HTML safely: every string is escaped, unless it is a `Markup` such as `tag` makes."""

import re
from html import escape

from sergent_harness.text import visible

_RIGHT_TO_LEFT = re.compile(
    "[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_JSON_STRING = re.compile(r'"([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)("?)')


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`name` may carry classes, as in `div.card`. A child that is `None` or empty is left out."""
    element, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(visible(value))}"' for key, value in attributes.items()
    )
    closing = "" if element in ("meta", "input") else f"</{element}>"
    return Markup(f"<{element}{written}>{concatenated(*children)}{closing}")


def concatenated(*children: object) -> Markup:
    return Markup(
        "".join(
            child if isinstance(child, Markup) else escape(visible(child), quote=False)
            for child in children
            if child is not None
        )
    )


def user_text(name: str, text: str) -> Markup:
    """Make an element for a user's or a model's text, which may read from right to left.

    Each quoted string is isolated too, or two Hebrew values in a line of JSON would change places.
    """
    parts: list[object] = []
    done = 0
    if _RIGHT_TO_LEFT.search(text):
        for string in _JSON_STRING.finditer(text):
            if string[2] and _RIGHT_TO_LEFT.search(string[1]):
                parts += text[done : string.start(1)], tag("bdi", string[1])
                done = string.end(1)
    return tag(name, *parts, text[done:], dir="auto")


def path(keys: list[object]) -> Markup:
    """Keys with slashes between them, in the same order whichever way each key reads."""
    shown = (tag("bdi", key) if _RIGHT_TO_LEFT.search(str(key)) else key for key in keys)
    return tag("code", *[part for key in shown for part in ("/", key)][1:], dir="auto")
