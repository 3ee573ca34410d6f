"""Text from users and models, made fit to show."""

import re

# Controls start escape codes, the direction marks reorder a line, and surrogates cannot be encoded.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def visible(text: object, *, one_line: bool = False) -> str:
    """The text with each control character spelt out, as in `\\x1b`."""
    shown = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return shown.replace("\n", "\\n").replace("\t", "\\t") if one_line else shown


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
