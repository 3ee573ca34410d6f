"""The formats of a file of cases. Each holds all that the one before it does.

A file moves on only when a case needs it, so that an earlier release reads it as long as it can.
"""

from typing import Any, NamedTuple

FORMATS = ("sergent.eval_cases.v1", "sergent.eval_cases.v2", "sergent.eval_cases.v3")


class Need(NamedTuple):
    format: str
    """The earliest that holds a case."""
    reason: str = ""

    def is_met_by(self, format_: str) -> bool:
        return FORMATS.index(self.format) <= FORMATS.index(format_)


def need_of(case: dict[str, Any]) -> Need:
    if "withheld" in case or "effects" in case.get("expect", ()):
        return Need(FORMATS[2], '"effects" or "withheld"')
    if "answers" in case or "fetched" in case or isinstance(case.get("replies"), list):
        return Need(FORMATS[1], '"answers", "fetched" or a list of "replies"')
    return Need(FORMATS[0])
