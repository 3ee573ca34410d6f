"""Writes new JSON data into an old text, keeping all the text that it can."""

import json
import re
from functools import cache
from typing import Any, NamedTuple

from sergent.scene.paths import ABSENT
from sergent_harness.jsonc.document import NEWLINE, Document, Span
from sergent_harness.jsonc.layout import (
    Margins,
    TextLayout,
    ends_line,
    layout_of,
    space_in,
    without_comma,
)


class Part(NamedTuple):
    """A value to write."""

    content: Any = ABSENT
    """A scalar, or a list or dict of Parts. If `ABSENT`, the text of `source`."""
    source: Span | None = None
    """The old value, which gives the layout and comments inside this one."""
    place: Span | None = None
    """The old item or member that this replaces, which gives the comments around it."""


def new_part(data: Any) -> Part:
    if isinstance(data, dict):
        return Part({key: new_part(each) for key, each in data.items()})
    return Part(list(map(new_part, data)) if isinstance(data, list) else data)


def kept_parts(container: Span) -> dict[Any, Part]:
    return {key: Part(ABSENT, span, span) for key, span in container.parts.items()}


def splice(document: Document, root: Part) -> str:
    old = document.root
    new = _Writer(document).value(root, old.indent, None, None)
    return document.text[: old.start] + new + document.text[old.end :]


class _Writer:
    def __init__(self, document: Document) -> None:
        self._text = text = document.text
        self._layout = cache(layout_of)
        newline = NEWLINE.search(text)
        self._newline = newline[0] if newline else "\n"
        root = document.root
        indents = (part.indent.removeprefix(root.indent) for part in root.parts.values())
        self._step = next(filter(None, indents), "" if root.parts else "  ")
        sample = re.search(r'\w"[:,]( ?)\S', document.bare)
        self._space = sample[1] if sample else " "
        self._escapes = text.isascii() and bool(re.search(r"\\u(?!00[0-7])", document.bare))

    def value(self, part: Part, indent: str, like: Span | None, outer: TextLayout | None) -> str:
        """Write a value on a line that starts with `indent`. `like` is a neighbour to imitate."""
        content, source, _ = part
        if source and content is ABSENT:
            return _shifted(self._text[source.start : source.end], source.indent, indent)
        if not isinstance(content, dict | list):
            return json.dumps(content, ensure_ascii=self._escapes)
        source = source if source and type(source.data) is type(content) else None
        like = like if like and like.data and type(like.data) is type(content) else None
        notes = ""  # in a container that was empty
        if source and not source.data:
            notes = self._text[source.start + 1 : source.end - 1]
        tall = NEWLINE.search(notes)
        model = source if source and source.data else None if tall else like
        at = model.indent if model else ""
        if model:
            layout = self._layout(model)
        elif tall or (outer and NEWLINE.search(outer.head)):
            comma = bool(outer and outer.trailing_comma)
            layout = TextLayout(self._newline + self._step, {}, self._newline, comma)
        else:
            layout = TextLayout("", {}, "", False)
        if model is not source:  # a neighbour lends its space, and not its comments
            notes = _shifted(notes, source.indent, at) if source else ""
            head = self._gap([notes.rstrip(), space_in(layout.head)], at + self._step)
            layout = layout._replace(head=head, tail=space_in(layout.tail))
        inside = self._items(content, layout, model is source, like, at)
        return _shifted(f"{{{inside}}}" if isinstance(content, dict) else f"[{inside}]", at, indent)

    def _items(
        self, content: Any, layout: TextLayout, own: bool, like: Span | None, at: str
    ) -> str:
        keyed = isinstance(content, dict)
        parts: dict[Any, Part] = content if keyed else dict(enumerate(content))
        olds = list(layout.margins)
        staying = {part.place for part in parts.values()} if own else set()
        befores, orphans = _befores(layout.margins if own else {}, staying)
        if not parts:
            head = layout.head.rstrip()
            inside = self._gap([head, orphans, without_comma(layout.tail)], at)
            return inside if inside.strip() else ""
        if olds[1:]:
            joints = (space_in(layout.margins[old].before) for old in olds[1:])
            joint = min(joints, key=_line_breaks)
        else:
            joint = space_in(layout.head) if NEWLINE.search(layout.head) else self._space
        # A new item imitates the nearest old one above it, or else the first.
        near = olds[0] if olds else None
        examples = {type(old.data): old for old in reversed(olds) if old.data}
        pieces: list[str] = []
        last = None
        for key, part in parts.items():
            place = part.place
            if place and own and place in layout.margins:
                near = place
                examples |= {type(place.data): place} if place.data else {}
            indent = near.indent if near else at + self._step
            margins = self._margins(place, indent)
            before = befores.pop(place, joint)
            if last is None:
                gap = [layout.head, without_comma(before).lstrip()]
            elif without_comma(before) != before:
                gap = [last.inner + last.trail, before]
            elif NEWLINE.search(before) or ends_line(last.trail):
                gap = [f"{last.inner},{last.trail}", before]
            else:  # after the comma, a comment would seem to be about the next item
                gap = [f"{last.inner}{last.trail},", before]
            counterpart = like.parts.get(key) if like and keyed else None
            example = (
                counterpart
                if counterpart and counterpart.data
                else examples.get(type(part.content))
            )
            pieces += [
                self._gap([*gap, margins.lead], indent),
                self._label(key, place, near) if keyed else "",
                self.value(part, indent, example, layout),
            ]
            last = margins
        comma = "," if layout.trailing_comma else ""
        end = margins.inner + comma + margins.trail
        return "".join(pieces) + self._gap([end, orphans, layout.tail], at)

    def _margins(self, place: Span | None, indent: str) -> Margins:
        if not (place and place.parent):
            return Margins()
        margins, old = self._layout(place.parent).margins[place], place.indent
        return Margins(*(_shifted(each, old, indent) for each in margins))

    def _label(self, key: str, place: Span | None, near: Span | None) -> str:
        if place and place.key == key:
            return self._text[place.first : place.start]
        name = json.dumps(key, ensure_ascii=self._escapes)
        if place and isinstance(place.key, str):
            return name + self._text[place.key_end : place.start]
        colon = self._text[near.key_end : near.start] if near else ""
        return name + (colon if re.fullmatch(" ?: ?", colon) else ":" + self._space)

    def _gap(self, pieces: list[str], indent: str) -> str:
        """Space and comments, with a line break wherever a `//` comment has lost its own."""
        gap = ""
        for piece in filter(None, pieces):
            if ends_line(gap) and not NEWLINE.match(piece.lstrip(" \t")):
                piece = self._newline + indent + piece.lstrip(" \t")
            gap += piece
        return gap + self._newline + indent if ends_line(gap) else gap


def _befores(
    margins: dict[Span, Margins], staying: set[Span | None]
) -> tuple[dict[Span | None, str], str]:
    """The gap above each item but the first, and what is left for the end.

    A comment that is about no one item, such as a heading, outlives the item below it. So does a
    blank line.
    """
    befores: dict[Span | None, str] = {}
    held: list[str] = []
    widest = ""
    for place, (before, *_) in list(margins.items())[1:]:
        held += [before] if "/" in before else []
        widest = max(before, widest, key=_line_breaks)
        if place in staying:
            *earlier, nearest = held or [widest if _line_breaks(widest) > 1 else before]
            befores[place], held, widest = _run_together(earlier) + nearest, [], ""
    return befores, _run_together(held)


def _line_breaks(gap: str) -> int:
    return len(NEWLINE.findall(gap))


def _run_together(gaps: list[str]) -> str:
    return "".join(without_comma(gap).rstrip() for gap in gaps)


def _shifted(text: str, old: str, new: str) -> str:
    """Change the indent of each line but the first from `old` to `new`."""
    return text if old == new else re.sub(rf"(?<=[\r\n]){old}(?![\r\n])", new, text)
