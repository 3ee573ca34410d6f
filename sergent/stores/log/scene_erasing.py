"""Erasing a row of a Scene that the log itself keeps: from its commits and from its snapshots."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from sergent.authority.forgetting import Steps, forget, row_in
from sergent.errors import Failure, Reject
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import children
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.log.erasing import Eraser, clue_to
from sergent.stores.log.schema import scenes
from sergent.stores.log.snapshots import Header, drop_stray_pieces, replace_snapshot
from sergent.stores.log.statements import Log
from sergent.stores.log.stored import StoredScenes


def erase_row(eraser: Eraser, log: Log, codec: Codec, scene: Any, path: Path) -> Path:
    """It starts a new epoch, so other processes load afresh. Returns the path in stand-ins."""
    erasing = _Erasing(eraser, log, codec, scene, path)
    erasing.erase()
    return erasing.stored_path


class _Erasing:
    """A `forgetting.Past` of stand-ins, which keep what older and newer classes have stored."""

    def __init__(self, eraser: Eraser, log: Log, codec: Codec, scene: Any, path: Path) -> None:
        self._eraser, self._log, self._codec = eraser, log, codec
        self._stored = StoredScenes(log)
        self._path, self._is_there = path, row_in(scene, path) is not ABSENT
        self.stored_path: Path = STAND_INS.loads(codec.dumps(path))
        # Otherwise only the commit that removed its holder can say whether it is a row at all.
        self._may_search = value_at(scene, path[:-1]) is not ABSENT
        self._texts: dict[int, str] = {}

    def erase(self) -> None:
        transaction, scene = self._eraser.transaction, self._eraser.scene
        snapshots = self._log.snapshots()
        for earlier, later in pairwise(snapshots):
            if earlier.upgrades != later.upgrades:
                self._check_upgrade(later.revision, later.epoch)
        forgotten = forget(self, self.stored_path)
        clues = [self._clue(stay.path) for stay in forgotten.stays]
        is_found = self._is_there
        for snapshot in snapshots:
            text = self._log.value_of(snapshot)
            if any(clue in text for clue in clues):
                value = STAND_INS.loads(text)
                if (kept := forgotten.scene(value, snapshot.revision)) is not value:
                    replace_snapshot(transaction, Header.of(snapshot), STAND_INS.dump_pieces(kept))
                    is_found = True
        drop_stray_pieces(transaction, scene.id, scene.revision)
        changes = {
            revision: STAND_INS.in_place_of(self._texts[revision], steps)
            for revision, steps in forgotten.steps.items()
        }
        paths = [self._path]
        for stay in forgotten.stays[1:]:
            with suppress(Failure):  # today's classes have no such key, so no proposal has
                paths.append(self._codec.loads(STAND_INS.dumps(stay.path)))
        self._eraser.finish(paths, changes, forgotten.touched, is_found=is_found)
        transaction.execute(scenes.update().filter_by(id=scene.id).values(epoch=scene.epoch + 1))

    def commits_naming(self, path: Path) -> Iterator[tuple[int, Steps]]:
        for revision, changes in self._eraser.commits_with(self._clue(path)):
            self._texts[revision] = changes
            yield revision, STAND_INS.steps(changes)

    def before(self, revision: int) -> Any:
        if revision <= self._eraser.scene.first_revision:
            return ABSENT
        [commit] = self._log.commits(revision - 1, revision)
        return self._stored.at(revision - 1, commit.epoch)

    def _clue(self, path: Path) -> str:
        return clue_to(path[-1]) if self._may_search else ""

    def _check_upgrade(self, revision: int, epoch: int) -> None:
        """If a function renamed keys or fields on the way to the row, it was elsewhere before."""
        old, new = self._stored.at(revision, epoch - 1), self._stored.at(revision, epoch)
        for key in self.stored_path:
            was, now = children(old).keys(), children(new).keys()
            if not (key in was and key in now) and was - now and now - was:
                raise Reject(
                    f"An upgrade function rearranged the Scene at revision {revision}, so "
                    f"{describe(self._path)} cannot be found before that. Nothing was erased. "
                    f"Call store.prune(name, before={revision}), and erase it then."
                )
            old, new = child(old, key), child(new, key)
