"""Erasing a row of a Scene that the log itself keeps: from its commits and from its snapshots."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from sergent.authority.history_rewrite import Forgotten, Steps, forget, prune_first, row_in
from sergent.errors import Failure, Reject
from sergent.scene.paths import ABSENT, Path, child, describe, value_at
from sergent.scene.shapes import children, shape_of
from sergent.scene.table import Table, held_key
from sergent.stores.codec.stand_ins import STAND_INS, record_in
from sergent.stores.log.chosen_defaults import drop_chosen_defaults
from sergent.stores.log.erasing import Eraser, search_text_for
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.schema import scenes
from sergent.stores.log.snapshots import Header, drop_stray_pieces, replace_snapshot
from sergent.stores.log.statements import Log, Row
from sergent.stores.log.stored_scenes import StoredScenes


def erase_row(eraser: Eraser, log: Log, mapper: SceneMapper, scene: Any, path: Path) -> Path:
    """Erase the row at `path`, and return that path in stand-ins.

    This starts a new epoch, so other processes load the Scene afresh.
    """
    erasing = _Erasing(eraser, log, mapper, scene, _as_held(scene, path))
    erasing.erase()
    return erasing.stored_path


class _Erasing:
    """One erase, which also serves `forget` as the history to search.

    It works on stand-ins, so it keeps the fields that older and newer classes have stored.
    """

    def __init__(
        self, eraser: Eraser, log: Log, mapper: SceneMapper, scene: Any, path: Path
    ) -> None:
        self._eraser, self._log, self._mapper = eraser, log, mapper
        self._stored = StoredScenes(log)
        self._path, self._is_there = path, row_in(scene, path) is not ABSENT
        self.stored_path: Path = STAND_INS.loads(mapper.codec.dumps(path))
        # If the row's container has gone, only the commit that removed it can say whether the path
        # is a row at all. No commit may then be skipped by a text search.
        self._may_search = value_at(scene, path[:-1]) is not ABSENT
        self._texts: dict[int, str] = {}

    def erase(self) -> None:
        transaction, scene = self._eraser.transaction, self._eraser.scene
        snapshots = self._log.snapshots()
        forgotten = forget(self, self.stored_path)
        for earlier, later in pairwise(snapshots):
            if earlier.epoch != later.epoch:
                self._check_epoch(earlier, later, forgotten)
        search_texts = [self._search_text(location.path) for location in forgotten.locations]
        is_found = False
        for snapshot in snapshots:
            text = self._log.value_of(snapshot)
            if any(search_text in text for search_text in search_texts):
                value = STAND_INS.loads(text)
                if (kept := forgotten.scene(value, snapshot.revision)) is not value:
                    replace_snapshot(transaction, Header.of(snapshot), STAND_INS.dump_pieces(kept))
                    is_found = True
        if self._is_there and not (is_found or forgotten.touched):
            raise Reject(
                f"{describe(self._path)} is stored under a key that its class no longer makes, so "
                "nothing was erased. Remove the row with an edit, and prune the history."
            )
        drop_stray_pieces(transaction, scene.id, scene.revision)
        changes = {
            revision: STAND_INS.in_place_of(self._texts[revision], steps)
            for revision, steps in forgotten.steps.items()
        }
        paths = [self._path]
        for location in forgotten.locations[1:]:
            with suppress(Failure):  # today's classes have no such key, so no proposal has
                paths.append(self._mapper.codec.loads(STAND_INS.dumps(location.path)))
        self._eraser.finish(paths, changes, forgotten.touched, is_found=is_found)
        drop_chosen_defaults(transaction, scene.origin)
        transaction.execute(scenes.update().filter_by(id=scene.id).values(epoch=scene.epoch + 1))

    def commits_naming(self, path: Path) -> Iterator[tuple[int, Steps]]:
        for revision, changes in self._eraser.commits_with(self._search_text(path)):
            self._texts[revision] = changes
            yield revision, STAND_INS.steps(changes)

    def before(self, revision: int) -> Any:
        if revision <= self._eraser.scene.first_revision:
            return ABSENT
        [commit] = self._log.commits(revision - 1, revision)
        return self._stored.at(revision - 1, commit.epoch)

    def _search_text(self, path: Path) -> str:
        return search_text_for(path[-1]) if self._may_search else ""

    def _check_epoch(self, earlier: Row, first: Row, forgotten: Forgotten) -> None:
        """Refuse the erase if the row cannot be followed across the start of an epoch.

        New classes or an upgrade function may have moved the row, or that function may need it.
        """
        is_upgrade = earlier.upgrades != first.upgrades
        if not (is_upgrade or any(_has_fields(key) for key in self.stored_path)):
            return
        scene = old = self._stored.at(first.revision, first.epoch - 1)
        new, path = self._stored.at(first.revision, first.epoch), self.stored_path
        is_elsewhere = is_upgrade and value_at(old, path) is ABSENT is not value_at(new, path)
        for key in path:
            was, now = children(old).keys(), children(new).keys()
            is_elsewhere |= not (key in was and key in now) and bool(was - now and now - was)
            old, new = child(old, key), child(new, key)
        if is_elsewhere:
            raise prune_first(self._path, "new classes have rearranged the Scene", first.revision)
        if is_upgrade and (kept := forgotten.scene(scene, first.revision)) is not scene:
            codec = self._mapper.codec
            plain = codec.loads(STAND_INS.dumps(kept), codec.decoder(plain=True), earlier.layout)
            try:
                self._mapper.upgraded(plain, earlier.upgrades)
            except Failure:
                raise prune_first(
                    self._path, "an upgrade function needs it", first.revision
                ) from None


def _has_fields(key: object) -> bool:
    """Whether it is a stand-in, or holds one, so that it changes when its class gains a field."""
    return record_in(key) is not None or any(map(_has_fields, children(key).values()))


def _as_held(scene: Any, path: Path) -> Path:
    """`path` with the very keys that the Scene holds.

    A key may equal the Scene's and yet be stored differently, as a `StrEnum` and its value are.
    """
    held = []
    for key in path:
        shape = shape_of(type(scene))
        if type(scene) is Table and child(scene, key) is not ABSENT:
            key = held_key(scene, key)
        elif shape.kind in ("mapping", "record"):
            key = next((each for each in shape.parts(scene) if each == key), key)
        held.append(key)
        scene = child(scene, key)
    return tuple(held)
