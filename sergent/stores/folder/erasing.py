"""Erasing a file from a folder's history."""

import json
from collections.abc import Iterator
from typing import Any

from sergent.authority.history_rewrite import Steps, forget
from sergent.scene.paths import ABSENT, Path
from sergent.scene.steps import Change
from sergent.stores.folder.commit_format import without_files
from sergent.stores.log.erasing import Eraser
from sergent.stores.log.file_versions import Versions, drop_unused_versions, load_commit


def erase_file(eraser: Eraser, path: Path, *, is_found: bool) -> None:
    history = _FileHistory(eraser)
    forgotten = forget(history, path)
    changes = {
        revision: without_files(history.texts[revision], keep={step.path[1] for step in steps})
        for revision, steps in forgotten.steps.items()
    }
    paths = [location.path for location in forgotten.locations]
    eraser.finish(paths, changes, forgotten.touched, is_found=is_found)
    drop_unused_versions(eraser.transaction, eraser.scene)


class _FileHistory:
    """The history for `forget` to search. Each file is a digest of its text, which shows moves."""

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
