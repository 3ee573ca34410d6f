"""JSON with comments and trailing commas: its data, and where each value is in the text.

Both come from the standard decoder, which is given a copy with those two blanked out.
"""

import json
import re
from bisect import bisect
from functools import cached_property
from typing import Any

from sergent.proposals.strict_json import finite_number, unique_members

COMMENT = r"//[^\r\n]*+|/\*(?s:.*?)\*/"
NEWLINE = re.compile(r"\r\n?|\n")
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_GAP = rf"(?>[ \t\r\n]|{COMMENT})*+"
# The first group is what stays. A comma that follows no value stays, for the decoder to refuse.
_EXTRAS = re.compile(
    rf"((?:{_STRING}|[\[{{]{_GAP}(?=,)[^\"]*|[^\"/,\[{{]++|[\[{{]|,(?!{_GAP}[\]}}]))++)"
    rf"|{COMMENT}|,|(/(?s:.*))"
)
_TOKEN = re.compile(rf"({_STRING})(\s*:)?|[{{}}]|[-+.\w]+")
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_decoder = json.JSONDecoder(
    object_pairs_hook=unique_members, parse_float=finite_number, parse_constant=finite_number
)
_skip = json.JSONDecoder().raw_decode


class Document:
    """A parsed text. `data` is its value, and `bare` its text with the extras blanked out.

    It raises `json.JSONDecodeError`, also for a repeated key or a NaN, which writing would lose.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.bare = _EXTRAS.sub(
            lambda found: found[1] or found[2] or " " * len(found[0]),
            re.sub(r"\A\ufeff", " ", text),
        )
        try:
            self.data = _decoder.decode(self.bare)
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(f"This is not JSON. {error.msg}", text, error.pos) from None
        except ValueError:
            self._raise_with_place()
            raise

    @cached_property
    def root(self) -> "Span":
        start = _after(_SEPARATORS, self.bare, 0)
        return Span(self, self.data, start, start, len(self.bare.rstrip()))

    def indent_at(self, position: int) -> str:
        line = self._lines[bisect(self._lines, position) - 1]
        return self.text[line : _after(_INDENT, self.text, line)]

    @cached_property
    def _lines(self) -> list[int]:
        return [0, *(found.end() for found in NEWLINE.finditer(self.text))]

    def _raise_with_place(self) -> None:
        """Find the repeated key or bad number again, since the decoder's hooks get no position."""
        keys: list[set[str]] = []
        for token in _TOKEN.finditer(self.bare):
            try:
                if token[0] == "{":
                    keys.append(set())
                elif token[0] == "}":
                    keys.pop()
                elif token[2]:
                    if (key := json.loads(token[1])) in keys[-1]:
                        raise ValueError(f"it has the key {key[:80]!r} twice")
                    keys[-1].add(key)
                else:
                    _decoder.decode(token[0])
            except ValueError as error:
                problem = f"This cannot be used: {error}. Correct it"
                raise json.JSONDecodeError(problem, self.text, token.start()) from None


class Span:
    """One value of a document. `first` is where its key starts, if it has one."""

    def __init__(self, document: Document, data: Any, first: int, start: int, end: int) -> None:
        self.document, self.data = document, data
        self.first, self.start, self.end = first, start, end
        self.key_end = first
        self.key: str | int = 0
        self.parent: Span | None = None

    @property
    def indent(self) -> str:
        return self.document.indent_at(self.first)

    @cached_property
    def parts(self) -> "dict[Any, Span]":
        """The items or members, by index or key. They are found on first use, to save scanning."""
        if not isinstance(self.data, dict | list):
            return {}
        bare, end, parts = self.document.bare, self.start + 1, {}
        keyed = isinstance(self.data, dict)
        for key in self.data if keyed else range(len(self.data)):
            first = _after(_SEPARATORS, bare, end)
            key_end = _skip(bare, first)[1] if keyed else first
            start = _after(_SEPARATORS, bare, key_end)
            end = _skip(bare, start)[1]
            part = parts[key] = Span(self.document, self.data[key], first, start, end)
            part.key, part.key_end, part.parent = key, key_end, self
        return parts


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
