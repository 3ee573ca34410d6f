"""Texts stored so that what they share is stored once.

Prompts are alike but seldom equal, as the Scene in them changes a little from Run to Run.
Compression alone would not do: it looks back only 32 kB, and the browser would have to unpack
every copy. So a text is cut into pieces, and neighbouring pieces are bundled. A piece or a bundle
is written out the first time, and is just its number after that. `runs.js` numbers them alike.
"""

import re

# Cut where the content says so, and the same pieces come out even when an edit has moved them.
_PIECE = re.compile(
    r"""
    \n
    | .{1,400}? (?: \n | $ | \.[ ] | \u3002     # after a line or a sentence,
                  | [}\]"\d],                   # after a value in JSON,
                  | "auto"> | (?=</(?:pre|code|dd|del|ins)>) )  # or around an element of text
    | .{1,400} [ ,]                             # failing that, after a word
    | .{1,400}
    """,
    re.VERBOSE,
)
_USUAL_BUNDLE = 64

Stored = list[int | list[int | str]]
"""A text's bundles. One that is new is a list of its pieces, and a piece that is new is text."""


class Deduplicator:
    def __init__(self) -> None:
        self._numbers: dict[str | tuple[int, ...], int] = {}

    def store(self, text: str) -> Stored:
        stored: Stored = []
        numbers: list[int] = []
        bundle: list[int | str] = []
        pieces = _PIECE.findall(text)
        for count, piece in enumerate(pieces, 1):
            number, is_new = self._number(piece)
            numbers.append(number)
            bundle.append(piece if is_new else number)
            # The piece decides where a bundle ends, so that an edit spoils only one bundle.
            if number % _USUAL_BUNDLE == 0 or count == len(pieces):
                number, is_new = self._number(tuple(numbers))
                stored.append(bundle if is_new else number)
                numbers, bundle = [], []
        return stored

    def _number(self, part: str | tuple[int, ...]) -> tuple[int, bool]:
        count = len(self._numbers)
        number = self._numbers.setdefault(part, count)
        return number, number == count
