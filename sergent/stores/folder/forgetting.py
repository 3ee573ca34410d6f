"""Taking files out of a folder's history: one that is erased, or the versions of pruned commits."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from sergent.authority.forgetting import Steps, forget
from sergent.scene.paths import ABSENT, Path
from sergent.scene.steps import Change
from sergent.stores.database.database import Database
from sergent.stores.folder.logged import load_commit, without_files
from sergent.stores.folder.versions import Versions, keep_versions
from sergent.stores.log.erasing import Eraser
from sergent.stores.log.opening import mark_of
from sergent.stores.log.schema import commits
from sergent.stores.log.statements import Log, Row
from sergent.stores.schemas import FOLDERS, file_versions


def erase_file(eraser: Eraser, path: Path, *, is_found: bool) -> None:
    past = _Past(eraser)
    forgotten = forget(past, path)
    changes = {
        revision: without_files(past.texts[revision], keep={step.path[1] for step in steps})
        for revision, steps in forgotten.steps.items()
    }
    paths = [stay.path for stay in forgotten.stays]
    eraser.finish(paths, changes, forgotten.touched, is_found=is_found)
    _drop_unused_versions(eraser.transaction, eraser.scene)


def prune_versions(database: Database, scene: Row) -> None:
    """After a prune. It does nothing to a Scene that is no folder."""

    def drop(transaction: sa.Connection) -> None:
        Log(database.read, mark_of(scene)).within(transaction).scene(lock=True)
        _drop_unused_versions(transaction, scene)

    has_versions = sa.select(sa.exists().where(file_versions.c.origin == scene.origin))
    if database.has(FOLDERS) and database.read(lambda connection: connection.scalar(has_versions)):
        database.write(drop, idempotent=True)


def _drop_unused_versions(transaction: sa.Connection, scene: Row) -> None:
    """It needs the Scene's lock."""
    used = defaultdict[str, set[int]](set)
    ours = commits.c.scene == scene.id, commits.c.changes != ""
    for text in transaction.scalars(sa.select(commits.c.changes).where(*ours)):
        for path, *sides in load_commit(text)["files"]:
            used[path].update(side[0] for side in sides if side)
    keep_versions(transaction, scene.origin, used)


class _Past:
    """A `forgetting.Past` in which each file is a digest of its text, which shows its moves."""

    def __init__(self, eraser: Eraser) -> None:
        self._eraser = eraser
        self.texts: dict[int, str] = {}

    def commits_naming(self, path: Path) -> Iterator[tuple[int, Steps]]:
        for revision, text in self._eraser.commits_with(json.dumps(path[1])):
            self.texts[revision] = text
            yield revision, tuple(self._change(*file) for file in load_commit(text)["files"])

    def before(self, revision: int) -> Any:
        return ABSENT

    def _change(self, path: str, *sides: Any) -> Change:
        versions = Versions(self._eraser.transaction, self._eraser.scene.origin, path)
        digests = (versions.digest_of(side[0]) if side else ABSENT for side in sides)
        return Change(("files", path), *digests)
