"""Whether a change touches what a partial view leaves out.

A principal who could change a hidden row could also read it, by proposing to make it their own and
looking at the preview.
"""

from collections.abc import Iterable
from typing import Any

from sergent.scene.diff import Change, same
from sergent.scene.paths import ABSENT, Path, child
from sergent.scene.shapes import shape_of


def touches_hidden(whole: Any, seen: Any, changes: Iterable[Change]) -> bool:
    """`seen` is the visible part of `whole`. To add to something, it is enough to see that."""
    paths = {path[:-1] if before is ABSENT else path for path, before, _ in changes}
    return any(_is_hidden(whole, seen, path) for path in paths)


def _is_hidden(whole: Any, seen: Any, path: Path) -> bool:
    for key in path:
        part = child(whole, key)
        if part is ABSENT:
            return False
        if shape_of(type(whole)).kind == "sequence" and len(seen or ()) != len(whole):
            # Its indices have shifted, so an item is known only by its value.
            return not any(same(part, item) for item in seen or ())
        whole, seen = part, child(seen, key)
        if seen is ABSENT:
            return True
    return False
