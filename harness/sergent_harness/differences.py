"""Finds where two JSON values differ, and describes each difference, for replay and evals."""

import json
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import Any
from unicodedata import normalize

from sergent import ABSENT, Changes
from sergent.scene.changes import changes_by_position, json_spliced_at
from sergent.scene.equality import same
from sergent.scene.paths import Path, describe
from sergent.scene.text.passages import is_spliced
from sergent_harness.text import as_json, clipped
from sergent_observability.redaction import Json

_CONTEXT, _WIDTH = 30, 160

Mismatch = tuple[str, Any, Any]
"""A place, what was wanted there and what was found. Either value may be `ABSENT`."""


def mismatches(wanted: Any, found: Any, path: Path = ()) -> Iterator[Mismatch]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key in wanted | found:
            yield from mismatches(wanted.get(key, ABSENT), found.get(key, ABSENT), (*path, key))
    elif isinstance(wanted, list) and isinstance(found, list):
        for index in range(max(len(wanted), len(found))):
            one, other = (side[index] if index < len(side) else ABSENT for side in (wanted, found))
            yield from mismatches(one, other, (*path, index))
    elif not same(wanted, found):
        yield describe(path) if path else "", wanted, found


def mismatches_in_changes(
    wanted: Sequence[Json],
    changes: Changes,
    narrowed: Callable[[list[Json]], Sequence[Json]] = list,
) -> Iterator[Mismatch]:
    """Compare expected changes with a Run's. `narrowed` first drops what is not compared.

    Release 0.1.0 paired list items by position. Changes that match in that older form match too.
    """
    spliced = [change["path"] for change in wanted if is_spliced(change)]

    def listed(made: Changes) -> Sequence[Json]:
        return narrowed(json_spliced_at(made, spliced))

    found = list(_mismatches_by_path(wanted, listed(changes)))
    if found and any(_mismatches_by_path(wanted, listed(changes_by_position(changes)))):
        yield from found


def _mismatches_by_path(wanted: Sequence[Json], found: Sequence[Json]) -> Iterator[Mismatch]:
    sides = _by_path(wanted), _by_path(found)
    for path in sides[0] | sides[1]:
        one, other = (side.get(path, []) for side in sides)
        if len(one) == len(other) == 1:
            for place, *values in mismatches(one[0], other[0]):
                which, _, inner = place.partition("/")
                where = "/".join(filter(None, [describe(path), inner]))
                yield where + (" (before)" if which == "before" else ""), values[0], values[1]
        elif not same(one, other):
            yield describe(path), _alone(one), _alone(other)


def _by_path(changes: Sequence[Json]) -> dict[Path, list[Json]]:
    grouped: dict[Path, list[Json]] = {}  # in a list, one index may change more than once
    for change in changes:
        sides = {side: value for side, value in change.items() if side != "path"}
        grouped.setdefault(tuple(change["path"]), []).append(sides)
    return grouped


def _alone(changes: list[Json]) -> object:
    return changes[0] if len(changes) == 1 else changes or ABSENT


def contrast(wanted: object, found: object) -> tuple[str, str]:
    """Show both values briefly. Two long texts are shown from where they begin to differ."""
    if isinstance(wanted, str) and isinstance(found, str):
        start = len(commonprefix([wanted, found])) - _CONTEXT  # noqa: RUF071 (these are texts)
        if start > 0 and max(len(wanted), len(found)) > _WIDTH:
            wanted, found = "…" + wanted[start:], "…" + found[start:]
    one, other = _brief(wanted), _brief(found)
    if one != other and normalize("NFC", one) == normalize("NFC", other):  # they look the same
        return _escaped(one), _escaped(other)
    return one, other


def _escaped(text: str) -> str:
    return "".join(char if char.isascii() else json.dumps(char)[1:-1] for char in text)


def _brief(value: object) -> str:
    return "nothing" if value is ABSENT else clipped(as_json(value), _WIDTH)
