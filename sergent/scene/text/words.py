"""The lines and the words of a text."""

from __future__ import annotations

import re
from functools import cache

# Scripts that put no space between words, less their digits: Thai, Lao, Tibetan, Burmese, Khmer,
# kana and Han.
_UNSPACED = (
    "\u0e01-\u0e4f\u0e80-\u0ecf\u0f00-\u0f1f\u0f34-\u0fff\u1000-\u103f\u104a-\u108f\u1780-\u17df"
    "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff61-\uff9f\U00020000-\U0003ffff"
)
_PUNCTUATION = r"!-/:-@\[-^`{-~" "\u200b\u2010-\u2027\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"
_HAN_DIGITS = "\u3007零一二两兩三四五六七八九十百千万萬亿億"


@cache
def _word() -> re.Pattern[str]:
    # `\w` would leave out accents and vowel signs.
    letters = rf"(?:[^\s{_PUNCTUATION}{_UNSPACED}]+|[{_HAN_DIGITS}]+)++"
    joiner = r"['\u2019.@-]|(?<=\d)[,:/\uff0c\uff0e](?=\d)"
    return re.compile(rf"{letters}(?:(?:{joiner}){letters})*|(?s:.)")


def words_of(text: str) -> list[str]:
    """Each word, such as `don't` or `1,024.5`, and each other character by itself."""
    return _word().findall(text)


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `splitlines`, it ends a line only at a line feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
