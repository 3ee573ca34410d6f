"""Whether a change touches what a partial view leaves out.

A principal who could change a hidden row could also read it, by proposing to make it their own and
looking at the preview.
"""

from collections.abc import Sequence
from typing import Any

from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, child
from sergent.scene.shapes import shape_of
from sergent.scene.steps import DiffStep, Move, Place, base_paths, changes_data


def touches_hidden(whole: Any, seen: Any, steps: Sequence[DiffStep]) -> bool:
    """Tell whether `steps` change a part of `whole` that is not in `seen`, its visible part.

    Adding to a container counts as a change to that container.
    """
    paths = set()
    for step, path in zip(steps, base_paths(whole, steps), strict=True):
        if not isinstance(step, Move | Place):
            paths.add(path[:-1] if step.before is ABSENT else path)
        elif type(step) is Move and changes_data(step._replace(path=path), whole):
            paths.add(path)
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
