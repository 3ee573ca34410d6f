"""A document in a diff: a row that is one text of many lines, or any long text, line by line."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sergent.scene.text.passages import is_spliced
from sergent.scene.text.unified import hunk_lines
from sergent_observability.text import clipped, visible

Json = Mapping[str, Any]
Path = tuple[Any, ...]

_DELETED_LINES, _DELETED_WIDTH = 20, 200


def is_document(change: Json) -> bool:
    if is_spliced(change):  # in a very long line, a change is easier to see word by word
        return not any("cut" in splice for splice in change["before"]["splices"])
    sides = [change[side] for side in ("before", "after") if side in change]
    is_row_of_text = len(change["path"]) <= 2 and all(type(side) is str for side in sides)
    return is_row_of_text and any("\n" in side for side in sides)


def document_lines(change: Json) -> Iterator[str]:
    """Of a deleted one, only the start."""
    lines = list(hunk_lines(change))
    if "after" not in change:
        rest = len(lines) - 1 - _DELETED_LINES
        lines = [clipped(line, _DELETED_WIDTH) for line in lines[: _DELETED_LINES + 1]]
        lines += [f"… and {rest:,} more lines"] * (rest > 0)
    return (f"    {visible(line)}" for line in lines)


def moves_among(changes: Sequence[Json]) -> dict[Path, Path]:
    """For each new document that equals one that is deleted beside it, that one's path."""
    deleted: dict[tuple[Path, str], list[Path]] = {}
    documents = [(tuple(each["path"]), each) for each in changes if is_document(each)]
    for path, change in documents:
        if "after" not in change and type(path[-1]) is str:
            deleted.setdefault((path[:-1], change["before"]), []).append(path)
    return {
        path: twins.pop(0)
        for path, change in documents
        if "before" not in change and (twins := deleted.get((path[:-1], change["after"])))
    }
