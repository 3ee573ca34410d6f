"""The answers of the lookups. Each is bounded, and says how to get the rest."""

import re
from collections.abc import Iterator
from itertools import islice

from sergent.errors import Reject
from sergent.scene.query import Contains
from sergent.scene.table import found_keys
from sergent.toolkits.folder.paths import LAST, Files, is_directory, not_found, text_at, within

MAX_PATHS, MAX_MATCHES, PAGE_CHARS = 200, 50, 40_000
_MATCH_WIDTH = 200
_CUT = re.compile(r"\[This is a part of the file, which has [\d,]+ lines\.")


def listing(files: Files, directory: str, after: str) -> str:
    """The answer of `list_files`: every file below, if they are few, and else one level only."""
    paths = [] if after else found_keys(files, within(directory), MAX_PATHS + 1)
    if after or len(paths) > MAX_PATHS:
        paths = list(islice(_entries(files, directory, after), MAX_PATHS + 1))
    elif directory and not paths:
        if directory in files:
            return directory
        raise not_found(files, directory)
    if len(paths) > MAX_PATHS:
        paths[-1] = f"[There are more. Call list_files again with after={paths[-2]!r}.]"
    return "\n".join(paths) or "There are no files."


def _entries(files: Files, directory: str, after: str) -> Iterator[str]:
    """The files and subdirectories directly in `directory`, from after the path `after`."""
    depth = len(directory) + bool(directory)

    def beyond(entry: str) -> str:
        return entry + (LAST if entry.endswith("/") else "\x01")

    while batch := found_keys(files, within(directory, after and beyond(after)), MAX_PATHS):
        for path in batch:
            entry = path[: path.find("/", depth) + 1] or path
            if entry != after:
                yield (after := entry)


def page(files: Files, path: str, line: int, column: int) -> str:
    """The answer of `read_file`: the text from this line and column, up to `PAGE_CHARS`."""
    text = text_at(files, path)
    lines = text.count("\n") + (not text.endswith("\n"))
    if line > lines:
        raise Reject(f"{path!r} has only {lines:,} lines.")
    start = len(text) - len(text.split("\n", line - 1)[-1]) + column - 1
    note = f"This is a part of the file, which has {lines:,} lines."
    if len(text) - start <= PAGE_CHARS:
        return f"{text[start:]}\n[{note} It ends here.]" if start else text
    stop = text.rfind("\n", start, start + PAGE_CHARS) + 1 or start + PAGE_CHARS
    line, column = text.count("\n", 0, stop) + 1, stop - text.rfind("\n", 0, stop)
    place = f"line={line}" + (f", column={column}" if column > 1 else "")
    return f"{text[start:stop]}\n[{note} For more, call read_file with {place}.]"


def holds_a_cut(text: str) -> bool:
    """Whether `text` has the note that `page` adds, and so was copied from a partial read."""
    return bool(_CUT.search(text))


def matches(files: Files, wanted: str, path: str) -> str:
    """The answer of `search`: each matching line, with its path and number."""
    if path in files:
        paths = [path]
    elif path and not is_directory(files, path):
        raise not_found(files, path)
    else:
        paths = found_keys(files, within(path) | {"text": Contains(wanted)}, MAX_MATCHES + 1)
    lines = (line for each in paths for line in _matching_lines(each, text_at(files, each), wanted))
    found = list(islice(lines, MAX_MATCHES + 1))
    if len(found) > MAX_MATCHES:
        found[-1] = "[There are more. Search for something longer, or give a path.]"
    return "\n".join(found) or "No line has that text."


def _matching_lines(path: str, text: str, wanted: str) -> Iterator[str]:
    folded = wanted.casefold()
    for number, line in enumerate(text.split("\n"), 1):
        if (at := line.casefold().find(folded)) >= 0:
            start = max(at - _MATCH_WIDTH // 2, 0) if len(line) > _MATCH_WIDTH else 0
            stop = start + _MATCH_WIDTH
            shown = "…" * (start > 0) + line[start:stop] + "…" * (stop < len(line))
            yield f"{path}:{number}: {shown}"
