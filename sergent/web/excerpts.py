"""What a client is sent of a Source in place of the whole Scene. Nothing here fetches a row."""

from collections.abc import Iterable
from typing import Any

from sergent.scene.changes import Changes, JsonPatch, json_patch, steps_of, versions_of
from sergent.scene.json_form import json_form
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import shape_of
from sergent.scene.source_scene import pages_in
from sergent.scene.table import Table


def excerpt(scene: Any, places: Iterable[Path] = ()) -> Any:
    """Return a sealed, in-memory Scene with only the rows at `places`, each a Table and a key."""
    pages = pages_in(scene)
    rows: dict[str, dict[Any, Any]] = {name: {} for name in pages}
    for name, key in places:
        if (row := pages[name].get(key, ABSENT)) is not ABSENT:
            rows[name][key] = row
    tables = {name: shape_of(Table).build(None, own) for name, own in rows.items()}
    return shape_of(type(scene)).rewritten(scene, tables)


def patch_with_rows(changes: Changes) -> JsonPatch:
    """Return the changes as a JSON Patch that first sets each changed row to its old value.

    The client may lack that row, or have a copy that another program has since changed.
    """
    places = dict.fromkeys(step.path[:2] for step in steps_of(changes))
    before, after = versions_of(changes)
    was, now = json_form(excerpt(before, places)), json_form(excerpt(after, places))
    return json_patch(json_form(excerpt(before)), was) + json_patch(was, now)
