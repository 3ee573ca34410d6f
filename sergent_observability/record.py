"""The Run Record, `sergent.run_record.v1`, and the forms of the values in it."""

import json
from datetime import UTC, datetime
from typing import Any

import attrs

SCHEMA_VERSION = "sergent.run_record.v1"

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def timestamp(moment: datetime) -> str:
    """UTC with six fractional digits, as every time in a record is written."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


@attrs.frozen(repr=False)
class RunRecord:
    """The record of one finished Run: its steps, model calls and outcome. It is immutable."""

    _text: str

    def to_json(self) -> str:
        """Get the record as JSON, in the format `sergent.run_record.v1`.

        Returns:
            Compact ASCII text, with its keys sorted.
        """
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """Get the record as plain data.

        Returns:
            A new copy each time, which you may change.
        """
        data: dict[str, Any] = json.loads(self._text)
        return data

    def __repr__(self) -> str:
        return f"<RunRecord of {self.to_dict()['run_id']}>"
