"""Where a request goes, and with which key."""

import os
from collections.abc import Callable
from urllib.parse import urlsplit

from sergent.models.client import ModelError

ApiKey = str | Callable[[], str]


def from_environment(variable: str) -> str | None:
    return os.environ.get(variable, "").strip() or None


def required(variable: str, what: str) -> str:
    value = from_environment(variable)
    if value is None:
        raise ModelError("missing_credentials", f"{variable} is not set. Set it to {what}.")
    return value


def usable_key(key: ApiKey) -> str:
    """The key as a header can carry it. A key read from a file often ends in a line break."""
    text = ((key() if callable(key) else key) or "").strip("\ufeff \t\r\n")
    if not text:
        raise ModelError("missing_credentials", "The api_key that was given is empty.")
    if not (text.isascii() and text.isprintable()):
        raise ModelError(
            "invalid_credentials",
            "The API key holds a line break or a character that is not ASCII. Copy it again.",
        )
    return text


def checked_url(url: str, source: str) -> str:
    """The message leaves the value out, since a URL may hold a password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.strip().rstrip("/")
    except ValueError:
        pass
    raise ValueError(f"{source} must be an http or https URL, such as http://localhost:8080/v1.")
