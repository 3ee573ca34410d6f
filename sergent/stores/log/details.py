"""A commit's details as they are stored: who wrote it and when, its Operations and its effects."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from sergent.authority.ledger import Entry
from sergent.proposals.context import Effect
from sergent.scene.steps import DiffStep
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.log.statements import Row


def dump_details(codec: Codec, entry: Entry) -> str:
    details: dict[str, Any] = {
        "writer": entry.writer,
        "kind": entry.kind,
        "at": entry.committed_at.isoformat(),
    }
    if entry.operations:
        details["operations"] = list(entry.operations)
    if entry.effects:
        details["effects"] = {effect.id: effect.data for effect in entry.effects}
    if entry.metadata:
        details["metadata"] = dict(entry.metadata)
    if entry.undoes is not None:
        details["undoes"] = entry.undoes
    if entry.erased:
        details["erased"] = True
    return codec.dumps(details)


def erased_details(text: str) -> str:
    """The details of a commit that touched an erased row, without anything that could quote it."""
    details = STAND_INS.loads(text)
    kept = {name: details[name] for name in ("writer", "kind", "at", "undoes") if name in details}
    return STAND_INS.dumps(kept | {"erased": True})


def committed_at(text: str) -> datetime:
    return datetime.fromisoformat(STAND_INS.loads(text)["at"])


def revision_at(scene: Row, time: datetime, commits: Callable[[int, int], Sequence[Row]]) -> int:
    """The revision that the Scene had at `time`, or its oldest if that was earlier."""

    def time_of(revision: int) -> datetime:
        return committed_at(commits(revision - 1, revision)[0].details)

    oldest: int = scene.first_revision
    return oldest + bisect_left(range(oldest + 1, scene.revision + 1), time, key=time_of)


def entry_of(codec: Codec, row: Row, changes: tuple[DiffStep, ...]) -> Entry:
    # An effect's class may be long gone. That must not cost the Scene its history.
    details = codec.loads_or_plain(row.details)
    return Entry(
        revision=row.revision,
        run_id=row.run_id,
        writer=details["writer"],
        kind=details["kind"],
        committed_at=datetime.fromisoformat(details["at"]),
        changes=changes,
        effects=tuple(Effect(*pair) for pair in details.get("effects", {}).items()),
        operations=details.get("operations", ()),
        metadata=details.get("metadata", {}),
        undoes=details.get("undoes"),
        erased="erased" in details,
    )
