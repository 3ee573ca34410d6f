"""Line-by-line diffs of documents: rows that are multi-line texts, and any long text."""

from collections.abc import Iterator, Sequence

from sergent.scene.paths import Path
from sergent.scene.text.moves import moves
from sergent.scene.text.passages import is_spliced
from sergent.scene.text.unified import Json, hunk_lines
from sergent_observability.text import clipped, visible

_DELETED_LINES, _DELETED_WIDTH = 20, 200


def is_document(change: Json) -> bool:
    if is_spliced(change):  # in a very long line, a change is easier to see word by word
        return not any("cut" in splice for splice in change["before"]["splices"])
    sides = [change[side] for side in ("before", "after") if side in change]
    is_row_of_text = len(change["path"]) <= 2 and all(type(side) is str for side in sides)
    return is_row_of_text and any("\n" in side for side in sides)


def document_lines(change: Json) -> Iterator[str]:
    """Return a document's indented diff lines. Only the start of a deleted document is shown."""
    lines = list(hunk_lines(change))
    if "after" not in change:
        rest = len(lines) - 1 - _DELETED_LINES
        lines = [clipped(line, _DELETED_WIDTH) for line in lines[: _DELETED_LINES + 1]]
        lines += [f"… and {rest:,} more lines"] * (rest > 0)
    return (f"    {visible(line)}" for line in lines)


def with_moves(changes: Sequence[Json]) -> Iterator[Json]:
    """Merge each new document with a similar deleted one into a move, whose old path is `from`."""
    sides: dict[Path, tuple[dict[str, str], dict[str, str]]] = {}
    for change in filter(is_document, changes):
        *holder, name = change["path"] or [None]
        if type(name) is str and not {"before", "after"} <= change.keys():
            created, deleted = sides.setdefault(tuple(holder), ({}, {}))
            (created if "after" in change else deleted)[name] = (
                change.get("after") or change["before"]
            )
    origins = {(*at, new): (*at, old) for at in sides for new, old in moves(*sides[at]).items()}
    left = set(origins.values())
    for change in changes:
        if origin := origins.get(path := tuple(change["path"])):
            yield {**change, "from": origin, "before": sides[origin[:-1]][1][origin[-1]]}
        elif path not in left:
            yield change
