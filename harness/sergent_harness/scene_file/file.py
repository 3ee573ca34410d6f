"""`SceneFile`: reading the file, and writing a changed Scene back into it."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sergent.authority.rehearsal import ON_REHEARSAL
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, describe, value_at
from sergent.scene.paths import Path as ScenePath
from sergent.scene.sealing import seal
from sergent_harness.errors import InputError
from sergent_harness.files import parse_document, parse_json, read_bytes, replace_file
from sergent_harness.jsonc.splice import splice
from sergent_harness.scene_file.errors import Unwritable
from sergent_harness.scene_file.identity import IdentityTracker
from sergent_harness.scene_file.matching import Matching
from sergent_harness.scene_file.new_content import ContentBuilder
from sergent_harness.scene_file.places import Places
from sergent_harness.scene_file.read_back import losses
from sergent_harness.scene_file.tree import ValueIds, tree_of
from sergent_harness.scene_json import scene_from_json


class SceneFile:
    def __init__(self, path: Path, scene_type: Any) -> None:
        self._path, self._scene_type = path, scene_type
        self._content = read_bytes(path)
        self._document = parse_document(self._content, path)
        self.scene = scene_from_json(scene_type, self._document.data, path)
        self._base, self._tracker = seal(self.scene), IdentityTracker(self.scene)
        self._rehearsals: list[tuple[IdentityTracker, object]] = []
        self.left_out: list[ScenePath] = []
        """The changed private attributes, which no file holds, as of the last `text_for`."""

    @contextlib.contextmanager
    def tracking_identity(self) -> Iterator[None]:
        """Use this around a Run on `scene`, to learn from its dry run which row became which."""

        def on_start(fork: object) -> Callable[[object], None]:
            tracker = IdentityTracker(fork)
            stop_watching = tracker.watch_copies()
            cleanup.callback(stop_watching)  # for when an Operation raises

            def on_end(after: object) -> None:
                stop_watching()
                self._rehearsals.append((tracker, after))

            return on_end

        with contextlib.ExitStack() as cleanup:
            cleanup.callback(ON_REHEARSAL.reset, ON_REHEARSAL.set(on_start))
            yield

    def save(self, scene: object) -> bool:
        return self.write(self.text_for(scene))

    def write(self, text: str) -> bool:
        """Write the text, and return false if it is unchanged. Raises `ChangedMeanwhile`."""
        if text == self._document.text:
            return False
        replace_file(self._path, text, expected=self._content)
        return True

    def text_for(self, scene: object) -> str:
        """Give the file's new text. Raises `InputError` if that would lose anything."""
        try:
            return self._spliced(scene)
        except RecursionError:
            problem = "it is nested too deeply. Flatten it, with IDs for links."
        except Unwritable as error:
            problem = str(error)
        raise InputError(f"{self._path} is unchanged, because {problem}")

    def _spliced(self, scene: object) -> str:
        sealed = seal(scene)
        # A hook may have started Runs of its own, on other Scenes.
        ours = [each for each in self._rehearsals if not any(losses(sealed, each[1]))]
        tracker, objects = ours[-1] if ours else (self._tracker, scene)
        value_ids: ValueIds = {}
        old, new = tree_of(self._base, value_ids), tree_of(sealed, value_ids)
        places = Places(self._document.root)
        origins = tracker.origins(objects)
        matching = Matching(old, new, origins, places, rehearsed=bool(ours))
        text = splice(self._document, ContentBuilder(matching, places).part(new))
        origins = {node.path: source.path for node, source in matching.sources.items()}
        self._check_reads_back(sealed, text, origins)
        return text

    def _check_reads_back(self, scene: Any, text: str, origins: dict[ScenePath, ScenePath]) -> None:
        source = f"{self._path} is unchanged, because what would be written"
        data = parse_json(text.encode(errors="backslashreplace"), source)
        read = scene_from_json(self._scene_type, data, source)

        def was_changed(field: ScenePath) -> bool:
            row = origins.get(field[:-1])
            before = ABSENT if row is None else value_at(self._base, (*row, *field[-1:]))
            return not same(before, value_at(scene, field))

        @cache
        def unrepeatable() -> set[ScenePath]:
            """Find the defaults that differ at each reading, such as the current time."""
            again = scene_from_json(self._scene_type, data, source)
            return {loss.path for loss in losses(read, again)}

        self.left_out = []
        for path, remedy, derived in losses(scene, read):
            if derived and not was_changed(derived):
                continue
            if derived and derived[-1].startswith("_"):
                self.left_out.append(derived)
            elif path not in unrepeatable() or (path[:-1] in origins and was_changed(path)):
                raise InputError(
                    f"{source} would not read back the same at {describe(path)}. {remedy}"
                )
