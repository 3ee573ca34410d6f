"""Changes as a unified diff, from their JSON form."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sergent.scene.text.aligning import Aligner
from sergent.scene.text.ends import Region
from sergent.scene.text.passages import CONTEXT_LINES, is_spliced
from sergent.scene.text.words import lines_of

Json = Mapping[str, Any]


def unified_diff(changes: Iterable[Json], *, skipped_keys: int = 0) -> str:
    """Each value is named by its path, less the first `skipped_keys`."""
    lines = []
    for change in changes:
        name = "/".join(map(str, change["path"][skipped_keys:])) or "scene"
        for mark, side, folder in (("---", "before", "a"), ("+++", "after", "b")):
            lines.append(f"{mark} {_quoted(f'{folder}/{name}') if side in change else '/dev/null'}")
        lines += hunk_lines(change)
    return "".join(f"{line}\n" for line in lines)


def hunk_lines(change: Json) -> Iterator[str]:
    """The hunks of one change, without line ends. A value that is not a string is shown as JSON."""
    aligner = Aligner()
    if is_spliced(change):
        for old, new in zip(change["before"]["splices"], change["after"]["splices"], strict=True):
            yield from _hunks(aligner, _marked(old), _marked(new), old["line"], new["line"])
        return
    are_texts = all(type(change.get(side, "")) is str for side in ("before", "after"))
    old, new = (
        "" if side not in change else change[side] if are_texts else _indented(change[side])
        for side in ("before", "after")
    )
    yield from _hunks(aligner, old, new, 1, 1)


def _quoted(name: str) -> str:
    """Quote a name as git does, so that it cannot add a line and `patch` can find its end."""
    if not name.isprintable() or '"' in name or "\\" in name:
        data = name.encode(errors="backslashreplace")
        escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), data)
        return f'"{escaped.decode()}"'
    return f"{name}\t" if " " in name else name


def _indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _marked(passage: Json) -> str:
    starts_cut, ends_cut = passage.get("cut", (False, False))
    return f"{'…' if starts_cut else ''}{passage['text']}" + ("…\n" if ends_cut else "")


def _hunks(aligner: Aligner, was: str, now: str, line: int, new_line: int) -> Iterator[str]:
    old, new = lines_of(was), lines_of(now)
    groups: list[list[Region]] = []
    for region in aligner.differences(old, new):
        if not groups or region.start - groups[-1][-1].stop > 2 * CONTEXT_LINES:
            groups.append([])
        groups[-1].append(region)
    for group in groups:
        first, last = group[0], group[-1]
        behind, ahead = min(first.start, CONTEXT_LINES), min(len(old) - last.stop, CONTEXT_LINES)
        old_span = _span(line + first.start - behind, line + last.stop + ahead)
        new_span = _span(new_line + first.new_start - behind, new_line + last.new_stop + ahead)
        yield f"@@ -{old_span} +{new_span} @@"
        done = first.start - behind
        for start, stop, new_start, new_stop in group:
            yield from _signed(" ", old[done:start])
            yield from _signed("-", old[start:stop])
            yield from _signed("+", new[new_start:new_stop])
            done = stop
        yield from _signed(" ", old[done : done + ahead])


def _span(start: int, stop: int) -> str:
    count = stop - start
    return str(start) if count == 1 else f"{start if count else start - 1},{count}"


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
