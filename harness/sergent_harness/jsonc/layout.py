"""The space and comments in a JSON array or object, and which item each comment is about."""

import re
from typing import NamedTuple

from sergent_harness.jsonc.document import COMMENT, NEWLINE, Span

_INLINE = rf"(?>[ \t]*(?:{COMMENT}))*+"
# What follows a value on its line. After the comma, a comment is its own only if the line ends.
_AFTER = re.compile(
    rf"(?:(?P<inner>{_INLINE}[ \t]*),|(?=(?P<bare>{_INLINE})))"
    rf"(?P<trail>(?P=bare)|{_INLINE}(?=[ \t]*(?:[\r\n]|[\]}}]))|)"
)
_OPENING = re.compile(rf"{_INLINE}(?=[ \t]*[\r\n])|")
_SCALAR = r'"[^"]*"|-?\d[\d.]*|true|false|null'
_COMMENTED_OUT = re.compile(
    rf'/[/*]\s*(?:"[^"]*"\s*[:,]|[{{\[]|(?:{_SCALAR})[\s,]*(?:$|/[/*]|\*/))'
)
_PIECE = re.compile(rf"({COMMENT})|,|\s+")


class Margins(NamedTuple):
    """The spaces and comments around one item, in the order in which they are written.

    `before` is the gap above it, which stays in place if the item moves. The others move with the
    item: `lead` is its comments above, `inner` is what comes before its comma, and `trail` is the
    rest of its line.
    """

    before: str = ""
    lead: str = ""
    inner: str = ""
    trail: str = ""


class TextLayout(NamedTuple):
    head: str
    margins: dict[Span, Margins]
    tail: str
    trailing_comma: bool


def layout_of(container: Span) -> TextLayout:
    """Lay out a container that has items. A comma that starts a line is in `before` or `tail`."""
    text, comma = container.document.text, False
    margins: dict[Span, Margins] = {}
    opening = _OPENING.match(text, container.start + 1)
    position = opening.end() if opening else container.start + 1
    head = text[container.start + 1 : position]
    for part in container.parts.values():
        before, lead = _split(text[position : part.first])
        if not margins:
            head, before = head + before, ""
        after = _AFTER.match(text, part.end)
        assert after
        margins[part] = Margins(before, lead, after["inner"] or "", after["trail"])
        position, comma = after.end(), after["inner"] is not None
    return TextLayout(head, margins, text[position : container.end - 1], comma)


def _split(gap: str) -> tuple[str, str]:
    """Split a gap into what stays in place, and the comments that belong to the item below.

    A blank line or a comma detaches the comments above it. So does a member that is commented out.
    """
    start = None
    for piece in _PIECE.finditer(gap):
        if piece[1] and _COMMENTED_OUT.match(piece[1]):
            start = None
        elif piece[1]:
            start = piece.start() if start is None else start
        elif piece[0] == "," or len(NEWLINE.findall(piece[0])) > 1:
            start = None
    return (gap, "") if start is None else (gap[:start], gap[start:])


def without_comma(gap: str) -> str:
    return _PIECE.sub(lambda piece: "" if piece[0] == "," else piece[0], gap) if "," in gap else gap


def space_in(gap: str) -> str:
    """A gap without its comments and the lines that they are on."""
    if "/" not in gap:
        return gap
    bare = re.sub(COMMENT, "", gap)
    breaks = list(NEWLINE.finditer(bare))
    last = bare[breaks[-1].start() :] if breaks else bare
    return last + ", " if "," in bare and "," not in last else last


def ends_line(gap: str) -> bool:
    """Whether this gap ends in a `//` comment, which would swallow whatever came next."""
    pieces = list(_PIECE.finditer(gap)) if "//" in gap else []
    return bool(pieces) and pieces[-1][0].startswith("//")
