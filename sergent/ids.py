"""IDs: a prefix and 32 hexadecimal digits, random or derived."""

import hashlib
import os
import re

ID_PATTERN = re.compile(r"[a-z][a-z0-9]*_[0-9a-f]{32}")


class UnusedId(str):
    """A Run ID that Sergent has just drawn at random, so no earlier commit needs looking up."""


def random_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"


def derived_id(prefix: str, source: str) -> str:
    """The same ID for the same source, in every process and every release."""
    digest = hashlib.sha256(f"{prefix}:{source}".encode("utf-8", "surrogatepass"))
    return f"{prefix}_{digest.hexdigest()[:32]}"


def run_id_from(key: str) -> str:
    """Make a Run ID from any text, such as an idempotency key.

    A Run ID commits at most once, so a retried request that uses the same key changes nothing
    twice.

    Args:
        key: The text.

    Returns:
        An ID for `run_id=`, which is the same for the same text in every process and release.
    """
    return derived_id("run", key)


def check_id(name: str, given: str) -> str:
    if not (isinstance(given, str) and ID_PATTERN.fullmatch(given)):
        remedy = " sg.run_id_from(text) makes one from any text." if name == "run_id" else ""
        raise ValueError(f"{name} must match {ID_PATTERN.pattern}, and {given!r} does not.{remedy}")
    return given
