"""Stored data as plain JSON data for people and other programs. It needs no classes."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from sergent.scene.json_form import json_form, json_key, json_text
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Change, DiffStep, Move, Place, Splice, apply_changes
from sergent.stores.codec.stand_ins import STAND_INS, Record, record_in
from sergent.stores.database.database import Database
from sergent.stores.database.errors import damaged
from sergent.stores.log.details import entry_of
from sergent.stores.log.inspection import Inspector, inspect_scene
from sergent.stores.log.statements import Row, expired
from sergent.stores.log.stored_scenes import steps_in

_MASK = "**********"
_MOST_BITS = 2000
"""A larger integer is exported as hex text, since Python may refuse to write its digits."""


def plain_scene(database: Database, scene: Row, revision: int | None = None) -> Any:
    """The Scene at a revision, by default the latest, with the fields that it was stored with."""

    def fetch(inspector: Inspector) -> tuple[str, Sequence[Row]]:
        at = inspector.scene.revision if revision is None else revision
        if at < inspector.scene.first_revision:
            raise expired(at, inspector.scene.first_revision)
        earlier = [each for each in inspector.snapshots() if each.revision <= at]
        if not earlier or len(text := inspector.text_of(earlier[-1])) != earlier[-1].size:
            raise damaged("The history lacks a snapshot")
        return text, inspector.all_commits(earlier[-1].revision, at)

    text, commits = inspect_scene(database, scene, fetch)
    return plain(apply_changes(STAND_INS.loads(text), steps_in(commits)))


def plain_commit(commit: Row, steps: Iterable[DiffStep]) -> dict[str, Any]:
    entry = entry_of(STAND_INS, commit, ())
    return {
        "revision": entry.revision,
        "run_id": entry.run_id,
        "committed_at": entry.committed_at.isoformat(),
        "writer": entry.writer,
        "undoes": entry.undoes,
        "erased": entry.erased,
        "metadata": plain(entry.metadata),
        "operations": plain(entry.operations),
        "effects": [{"id": effect.id, "data": plain(effect.data)} for effect in entry.effects],
        "changes": [_plain_step(step) for step in steps if type(step) is not Place],
    }


def _plain_step(step: DiffStep) -> dict[str, Any]:
    path, before, after = step
    sides: dict[str, Any]
    if type(step) is Change:
        sides = {"before": before, "after": after}
    elif type(step) is Move:
        sides = {"moved_before": None if after is ABSENT else after}
    elif type(step) is Splice:
        pairs = zip(before, after, strict=True)
        sides = {"splices": [{"at": at, "old": old, "new": new} for (at, old), (_, new) in pairs]}
    else:
        sides = {"removed": before, "added": after}
    return {"path": plain(path)} | {n: plain(v) for n, v in sides.items() if v is not ABSENT}


def plain(value: Any) -> Any:
    """As `json_form`, for a value with stand-ins."""
    if record := record_in(value):
        return _plain_record(record)
    if hasattr(value, "get_secret_value"):
        return _MASK
    if type(value) is int and value.bit_length() > _MOST_BITS:
        return hex(value)
    kind = shape_of(type(value)).kind
    if kind == "sequence":
        return [plain(item) for item in value]
    if kind == "set":
        return sorted(map(plain, value), key=lambda v: (v if type(v) is int else 0, json_text(v)))
    if kind == "mapping":
        pairs = shape_of(type(value)).parts(value).items()
        named = {_plain_key(key): plain(part) for key, part in pairs}
        # Keys such as 1 and "1" would be one member of an object.
        return named if len(named) == len(value) else [[plain(k), plain(v)] for k, v in pairs]
    return json_form(value)


def _plain_record(record: Record) -> Any:
    """Only its class knows an enum member's value, so it goes by its name."""
    if list(record.parts) == ["member"] and type(record.parts["member"]) in (str, int):
        return record.parts["member"]
    return {name: plain(part) for name, part in record.parts.items()}


def _plain_key(key: Any) -> str:
    if type(key) is tuple:
        return ",".join(map(_plain_key, key))
    mapper = json_key(key) if type(key) is bytes else plain(key)
    return mapper if type(mapper) is str else json.dumps(mapper, ensure_ascii=False)
