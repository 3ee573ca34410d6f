"""A Scene that lives in a JSON file, which is written back with only the changes made to it."""

import json
import re
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from sergent.ids import random_id
from sergent.scene.diff import same, seal, settle
from sergent.scene.json_form import json_form, json_text
from sergent.scene.paths import describe
from sergent_harness.errors import InputError
from sergent_harness.files import parse_json, read_bytes, replace_file
from sergent_harness.scene_json import scene_from_json, scene_to_json

# A float would round the file's numbers, so they pass through as marked strings.
_NUMBER = random_id("number")


class SceneFile:
    def __init__(self, path: Path, scene_type: Any) -> None:
        self._path, self._scene_type = path, scene_type
        self._content = read_bytes(path)
        self._data = parse_json(self._content, path)
        self.scene = scene_from_json(scene_type, self._data, path)

    def save(self, scene: object) -> bool:
        """Whether there was anything to write. Raises `ChangedMeanwhile`."""
        written = json.loads(self._content, parse_float=lambda digits: _NUMBER + digits)
        carried = _carry(written, scene_to_json(self.scene), scene_to_json(scene))
        text = re.sub(f'"{_NUMBER}(.*?)"', r"\1", self._in_same_layout(carried))
        data = json.loads(text)
        self._check_reads_back(scene, data)
        if same(self._data, data):
            return False
        replace_file(self._path, text, expected=self._content)
        return True

    def _check_reads_back(self, scene: object, data: object) -> None:
        source = f"{self._path} is unchanged, because what would be written"
        read = scene_from_json(self._scene_type, data, source)
        for path, wanted, found in settle(seal(scene), read)[1]:
            private = any(isinstance(key, str) and key.startswith("_") for key in path)
            masked = hasattr(wanted, "get_secret_value")
            if not private and (masked or json_form(wanted) != json_form(found)):
                raise InputError(
                    f"{source} would not read back the same at {describe(path)}. "
                    "Give that field a JSON form that keeps its value."
                )

    def _in_same_layout(self, data: object) -> str:
        old = self._content.decode()
        indent = re.search(r"\n([ \t]+)\S", old)
        text = json.dumps(data, ensure_ascii=False, indent=indent[1] if indent else None) + "\n"
        return text.replace("\n", "\r\n") if "\r\n" in old else text


def _carry(written: Any, before: Any, after: Any) -> Any:
    """`written` with the difference between `before` and `after`.

    So keys that the Scene's type ignores stay in the file, and defaults stay out of it.
    """
    if same(before, after):
        return written
    if all(isinstance(each, dict) for each in (written, before, after)):
        kept = {key: part for key, part in written.items() if key in after or key not in before}
        for key, part in after.items():
            if key not in before:
                kept[key] = part
            elif not same(before[key], part):
                kept[key] = _carry(written.get(key), before[key], part)
        return kept
    if all(isinstance(each, list) for each in (written, before, after)):
        return _carry_items(written, before, after)
    return after


def _carry_items(written: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    # Plain values hide no keys, and may be a set's, which come in another order than the file's.
    if len(written) != len(before) or not any(isinstance(item, dict | list) for item in written):
        return after
    old, new = list(map(json_text, before)), list(map(json_text, after))
    moved = dict(zip(old, written, strict=True))
    items = [moved.get(text, item) for text, item in zip(new, after, strict=True)]
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag in ("equal", "replace") and end - start == new_end - new_start:
            for was, now in zip(range(start, end), range(new_start, new_end), strict=True):
                if tag == "equal" or new[now] not in moved:
                    items[now] = _carry(written[was], before[was], after[now])
    return items
