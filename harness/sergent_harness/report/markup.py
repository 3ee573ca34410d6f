"""HTML in which every string is text. Only `tag` makes markup."""

from html import escape

from sergent_harness.text import visible


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`name` may carry classes, as in `div.card`. A child that is `None` or empty is left out."""
    element, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    written = "".join(
        f' {key.replace("_", "-")}="{escape(visible(value))}"' for key, value in attributes.items()
    )
    inside = "".join(
        child if isinstance(child, Markup) else escape(visible(child))
        for child in children
        if child is not None
    )
    closing = "" if element in ("meta", "input") else f"</{element}>"
    return Markup(f"<{element}{written}>{inside}{closing}")
