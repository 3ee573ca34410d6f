"""The versions of a file of cases. Each can hold all that the one before it can.

A file's version is raised only when a case needs it, so that older releases can read it for as long
as possible.
"""

from typing import Any, NamedTuple

FORMATS = ("sergent.eval_cases.v1", "sergent.eval_cases.v2", "sergent.eval_cases.v3")


class Need(NamedTuple):
    format: str
    """The earliest format that can hold the case."""
    reason: str = ""

    def is_met_by(self, format_: str) -> bool:
        return FORMATS.index(self.format) <= FORMATS.index(format_)


def need_of(case: dict[str, Any]) -> Need:
    if "withheld" in case or "effects" in case.get("expect", ()):
        return Need(FORMATS[2], '"effects" or "withheld"')
    if "answers" in case or "fetched" in case or isinstance(case.get("replies"), list):
        return Need(FORMATS[1], '"answers", "fetched" or a list of "replies"')
    return Need(FORMATS[0])
