"""The JSON form of a change to a long text, which leaves out what is far from any change.

Each side is `{"splices": [{"at": offset, "line": number, "text": ...}]}`. A splice takes in some
of what is around it, so that it can be read without the whole text.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sergent.scene.text.ends import Region, coalesced
from sergent.scene.text.splices import Pieces

Json = dict[str, Any]

CONTEXT_LINES = 3
_CONTEXT_CHARS = 300


def splice_sides(old: str, new: str, removed: Pieces, inserted: Pieces) -> Json:
    """The `before` and `after` of a change."""
    regions: list[Region] = []
    for (at, was), (new_at, now) in zip(removed, inserted, strict=True):
        stop, new_stop = at + len(was), new_at + len(now)
        behind, ahead = at - _context_start(old, at), _context_stop(old, stop) - stop
        regions.append(Region(at - behind, stop + ahead, new_at - behind, new_stop + ahead))
    regions = coalesced(regions, lambda last, region: region.start <= last.stop)
    return {
        "before": {"splices": [*_passages(old, [region[:2] for region in regions])]},
        "after": {"splices": [*_passages(new, [region[2:] for region in regions])]},
    }


def is_spliced(change: Mapping[str, Any]) -> bool:
    match change:
        case {"before": {"splices": [*old], **more}, "after": {"splices": [*new], **others}}:
            are_pairs = 0 < len(old) == len(new) and not (more or others)
            return are_pairs and all(map(_is_splice, old + new))
    return False


def _is_splice(splice: object) -> bool:
    match splice:
        case {"at": int(), "line": int(), "text": str(), **more}:
            return more.keys() <= {"cut"}
    return False


def _context_start(text: str, at: int) -> int:
    least = max(at - _CONTEXT_CHARS, 0)
    lines = text[least:at].split("\n")
    is_cut = least > 0 and len(lines) > 1  # a line that does not fit is left out, if it can be
    return at - len("\n".join(lines[is_cut:][-CONTEXT_LINES - 1 :]))


def _context_stop(text: str, at: int) -> int:
    following = text[at : at + _CONTEXT_CHARS]
    *lines, _ = following.split("\n", CONTEXT_LINES + 1)
    ends_text = at + len(following) == len(text) and len(lines) <= CONTEXT_LINES
    return at + (len(following) if ends_text or not lines else len("\n".join(lines)) + 1)


def _passages(text: str, spans: list[tuple[int, int]]) -> Iterator[Json]:
    line, counted = 1, 0
    for start, stop in spans:
        line, counted = line + text.count("\n", counted, start), start
        passage: Json = {"at": start, "line": line, "text": text[start:stop]}
        cuts = start > 0 and text[start - 1] != "\n", stop < len(text) and text[stop - 1] != "\n"
        yield passage | ({"cut": list(cuts)} if any(cuts) else {})
