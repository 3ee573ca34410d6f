"""Finds damage in stored Scenes, with none of their classes, while others write.

Each finding comes from one short, consistent read, and data from two reads is never compared. So a
prune or an erase in between raises no false alarm, and never makes the check start again.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from sergent.errors import Reject
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, describe
from sergent.scene.shapes import children, shape_of
from sergent.scene.steps import apply_changes
from sergent.scene.text.splices import spliced
from sergent.stores.codec.errors import KeysNeedClasses, SceneMismatch
from sergent.stores.codec.stand_ins import STAND_INS, TaggedItems, record_in
from sergent.stores.database.database import Database
from sergent.stores.database.errors import StoreDamaged
from sergent.stores.log.details import entry_of
from sergent.stores.log.file_versions import digest
from sergent.stores.log.inspection import Deleted, Inspector, Kind, inspect_scene, scene_rows
from sergent.stores.log.schema import SCHEMA, commits
from sergent.stores.log.statements import Row
from sergent.stores.log.stored_scenes import steps_in
from sergent.stores.schemas import file_versions, has_table

_BATCH = 1000


def faults_in(database: Database, name: str | None = None) -> list[str]:
    """What is wrong with one Scene, or with all, and with a SQLite file. It writes nothing."""
    faults: list[str] = []
    try:
        if database.is_sqlite:
            faults += database.read(_file_faults)
        if database.version_of(SCHEMA) == SCHEMA.version:
            faults += database.read(_missing_tables)
        found = scene_rows(database)
        if name is not None and name not in found:
            raise Reject(f"There is no Scene named {name!r} in {database.where}.", kind="not_found")
        for each in found if name is None else [name]:
            with suppress(Deleted):
                for fault in _scene_faults(database, found[each]):
                    faults.append(f"{each!r}: {fault}.")
    except StoreDamaged as damage:
        faults.append(f"{damage.reason}.")
    return faults


def _file_faults(connection: sa.Connection) -> list[str]:
    lines = connection.exec_driver_sql("PRAGMA integrity_check").scalars()
    return [f"SQLite: {line}" for line in lines if line != "ok"]


def _missing_tables(connection: sa.Connection) -> list[str]:
    tables = SCHEMA.tables.sorted_tables
    return [
        f"The table {each.name} is missing." for each in tables if not has_table(connection, each)
    ]


def _scene_faults(database: Database, scene: Row) -> Iterator[str]:
    inspect = partial(inspect_scene, database, scene)
    yield from inspect(_faults_at_the_ends)
    kind = inspect(Inspector.kind)
    paths: dict[str, str] = {}
    for after in range(scene.first_revision, scene.revision, _BATCH):
        through = min(after + _BATCH, scene.revision)
        expected, rows, versions = inspect(partial(_batch, kind, after, through))
        yield from _gaps(expected, rows)
        for row in rows:
            yield from _commit_faults(kind, row, versions, paths)
    for snapshot in inspect(Inspector.snapshots):
        if segment := inspect(partial(_segment, kind, snapshot)):
            yield from _snapshot_faults(kind, *segment)
    if kind == "folder":
        for file in sorted({file for file, _ in inspect(_versions_kept)}):
            yield from _version_faults(paths.get(file, file), inspect(partial(_versions_of, file)))


def _faults_at_the_ends(inspector: Inspector) -> list[str]:
    """Check that the history starts with a snapshot, and stops at the Scene's revision."""
    scene, snapshots, faults = inspector.scene, inspector.snapshots(), []
    if not snapshots or snapshots[0].revision != scene.first_revision:
        faults.append(f"its history starts at revision {scene.first_revision} with no snapshot")
    if snapshots and snapshots[-1].upgrades != scene.upgrades:
        faults.append("the snapshot from its last upgrade is missing")
    last = sa.select(sa.func.max(commits.c.revision)).filter_by(scene=scene.id)
    reached = max([inspector.connection.scalar(last) or 0, *(each.revision for each in snapshots)])
    if reached > scene.revision:
        faults.append(f"its latest revision is {scene.revision}, but its history reaches {reached}")
    return faults


def _batch(
    kind: Kind, after: int, through: int, inspector: Inspector
) -> tuple[range, Sequence[Row], set[tuple[str, int]]]:
    """The revisions that should be there, the commits that are, and a folder's file versions."""
    after = max(after, inspector.scene.first_revision)
    versions = _versions_kept(inspector) if kind == "folder" else set()
    return range(after + 1, through + 1), inspector.commits(after, through), versions


def _gaps(expected: range, rows: Sequence[Row]) -> Iterator[str]:
    wanted = expected.start
    for revision in (*(row.revision for row in rows), expected.stop):
        if revision == wanted + 1:
            yield f"commit {wanted} is missing"
        elif revision > wanted:
            yield f"commits {wanted} to {revision - 1} are missing"
        wanted = revision + 1


def _commit_faults(
    kind: Kind, row: Row, versions: set[tuple[str, int]], paths: dict[str, str]
) -> Iterator[str]:
    """Check that a commit can be read. A folder's paths are added to `paths`, by their digests."""
    try:
        entry_of(STAND_INS, row, ())
        if kind == "scene":
            STAND_INS.steps(row.changes)
        elif kind == "tables":
            if not all("table" in each for each in STAND_INS.loads(row.changes)["rows"]):
                raise ValueError("a row has no table")
        else:
            for path, *sides in json.loads(row.changes)["files"]:
                paths[file := digest(path)] = path
                if any(side and (file, side[0]) not in versions for side in sides):
                    yield f"commit {row.revision} needs a version of {path!r} that is missing"
    except Exception as error:  # damaged text can fail in any way
        if not _needs_classes(error):
            yield f"commit {row.revision} cannot be read ({_cause(error)})"


def _segment(
    kind: Kind, snapshot: Row, inspector: Inspector
) -> tuple[Row, str, Sequence[Row], str | None] | None:
    """A snapshot, its text, the commits up to the next snapshot, and that one's text.

    The last is `None` if those commits need not reproduce it.
    """
    later = inspector.snapshots(snapshot, limit=2)
    if not later or (later[0].revision, later[0].epoch) != (snapshot.revision, snapshot.epoch):
        return None  # it was pruned meanwhile
    start, end = later[0], next(iter(later[1:]), None)
    through = end.revision if end else inspector.scene.revision
    rows = inspector.commits(start.revision, through) if kind == "scene" else ()
    if len(rows) != through - start.revision:
        rows = ()
    # A snapshot that starts an epoch may have new fields, or have been through an upgrade.
    text = inspector.text_of(end) if end and rows and rows[-1].epoch == end.epoch else None
    return start, inspector.text_of(start), rows, text


def _snapshot_faults(
    kind: Kind, start: Row, text: str, rows: Sequence[Row], next_text: str | None
) -> Iterator[str]:
    snapshot = f"the snapshot at revision {start.revision}"
    if len(text) != start.size:
        yield f"{snapshot} is not whole: it has {len(text)} characters, not {start.size}"
        return
    try:
        value = STAND_INS.loads(text) if kind == "scene" else json.loads(text)
    except Exception as error:
        if not _needs_classes(error):
            yield f"{snapshot} cannot be read ({_cause(error)})"
        return
    try:
        steps, expected = steps_in(rows), next_text and STAND_INS.loads(next_text)
    except Exception:  # reported where that commit or snapshot is checked
        return
    try:
        value = apply_changes(value, steps)
    except Exception as error:
        yield f"the commits up to {rows[-1].revision} do not fit {snapshot} ({_cause(error)})"
        return
    if next_text and (path := _difference(value, expected)) is not None:
        yield (
            f"the snapshot at revision {rows[-1].revision} differs at {describe(path)} from what "
            f"the commits make of {snapshot}"
        )


def _difference(one: Any, other: Any) -> Path | None:
    """A path at which they differ. A dict that newer classes have made a Table is the same."""
    kind = shape_of(type(one)).kind
    if kind != shape_of(type(other)).kind or _class_name(one) != _class_name(other):
        return ()
    if kind == "leaf":
        return None if same(one, other) else ()
    if kind == "set" or type(one) is TaggedItems:  # which may stand for a set
        is_same = same(one, other) or sorted(map(repr, one)) == sorted(map(repr, other))
        return None if is_same else ()
    ones, others = children(one), children(other)
    if ones.keys() != others.keys():  # a key such as NaN does not equal its copy
        ones, others = ({repr(k): part for k, part in each.items()} for each in (ones, others))
    for key in {**ones, **others}:
        if (below := _difference(ones.get(key, ABSENT), others.get(key, ABSENT))) is not None:
            return (key, *below)
    return None


def _class_name(value: object) -> str | None:
    """A record's class without its module, which is stored only if two classes share a name."""
    record = record_in(value)
    return record.cls.name.rpartition(".")[2] if record else None


def _versions_kept(inspector: Inspector) -> set[tuple[str, int]]:
    if not has_table(inspector.connection, file_versions):
        return set()
    query = sa.select(*file_versions.c["file", "number"]).filter_by(origin=inspector.scene.origin)
    return {(file, number) for file, number in inspector.connection.execute(query)}


def _versions_of(file: str, inspector: Inspector) -> Sequence[Row]:
    query = sa.select(file_versions).filter_by(origin=inspector.scene.origin, file=file)
    return inspector.connection.execute(query.order_by(file_versions.c.number)).all()


def _version_faults(path: str, versions: Sequence[Row]) -> Iterator[str]:
    """Only the first fault of each chain of splices, since the rest follow from it."""
    text, follows, broken = "", None, None
    for version in versions:
        if version.start == broken:
            continue
        is_whole, is_right = version.start == version.number, False
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            body = json.loads(version.body)
            text = body if is_whole else spliced(text, *body)
            is_linked = is_whole or follows == (version.start, version.number)
            is_right = is_linked and digest(text) == version.digest
        if not is_right:
            broken = version.start
            yield f"version {version.number} of {path!r} does not rebuild to its digest"
        follows = version.start, version.number + 1


def _needs_classes(error: Exception) -> bool:
    """Sound data may have keys that are equal as stand-ins. It cannot be replayed here."""
    return isinstance(error, SceneMismatch) and isinstance(error.reason, KeysNeedClasses)


def _cause(error: Exception) -> str:
    if isinstance(error, SceneMismatch):  # its message gives advice to a program with classes
        return str(error.reason)
    return f"{type(error).__name__}: {error}"
