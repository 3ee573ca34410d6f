"""Text from users and models, made fit to show."""

import json
import re

from sergent_observability.text import clipped, visible

__all__ = ["as_json", "clipped", "visible", "without_passwords"]

_PASSWORD = re.compile(r"(://[^:/@\s]*:).*(?=@)|(password=)\S+", re.IGNORECASE)


def without_passwords(text: object) -> str:
    """For a message that may quote a database's URL."""
    return _PASSWORD.sub(r"\1\2***", str(text))


def as_json(value: object, indent: int | None = None) -> str:
    """JSON for people to read."""
    return json.dumps(value, ensure_ascii=False, indent=indent)
