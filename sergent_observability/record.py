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
    """The closed record of one Run. It is held as text, so no reader can alter it."""

    _text: str

    def to_json(self) -> str:
        """The v1 text: ASCII, compact, keys sorted."""
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """The same record as plain data, a new copy each time."""
        data: dict[str, Any] = json.loads(self._text)
        return data

    def __repr__(self) -> str:
        return f"<RunRecord of {self.to_dict()['run_id']}>"
