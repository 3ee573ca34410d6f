"""Changes as a person reads them: row by row, and column by column.

Each line starts with `+`, `-` or `~` for a row, `!` for a remark, or spaces for a column. Every
value is quoted on one line, and each line of a document is indented, so no text can pass for a line
of the diff's own. All that is new is shown whole, since a person approves it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sergent.authority.history import Commit, left_out_of
from sergent.review.documents import document_lines, is_document, with_moves
from sergent.review.values import in_brief, quoted, value_changes
from sergent.scene.changes import Changes, brief_json, steps_of, versions_of
from sergent.scene.json_form import json_form, json_path
from sergent.scene.paths import ABSENT, Path, value_at
from sergent.scene.text.unified import Json
from sergent_observability.text import clipped, visible

_MASK = "**********"
"""A secret's JSON form, which is the same before and after a change."""
_LABEL_WIDTH = 30
_PLAIN_NAME = re.compile(r"[\w.,:/@+-]+")


def patch_diff(document: Json) -> str:
    """Return the diff of a Patch, given its text parsed as JSON."""
    rows = {tuple(row["path"]): row["base"] for row in document["rows"]}
    lines = [*_lines(document["preview"]["changes"], rows.get)]
    lines += [f"! effect: {quoted(each['data'])}" for each in document["preview"]["effects"]]
    calls = document.get("calls") or ()
    if refused := sum("error" in each and each["kind"] == "operation" for each in calls):
        attempts = "1 other attempt was" if refused == 1 else f"{refused:,} other attempts were"
        lines.append(f"! {attempts} refused, so check that nothing is missing.")
    return "\n".join(lines)


def changes_diff(changes: Changes, *, undone: bool = False) -> str:
    """Return the diff of a commit's or a Step's changes or, if `undone`, of taking them back."""
    listed, scene = brief_json(changes), versions_of(changes)[undone]
    if undone:
        other = {"before": "after", "after": "before"}
        listed = [{other.get(side, side): part for side, part in each.items()} for each in listed]
    paths = {tuple(json_path(step.path[:2])): step.path[:2] for step in steps_of(changes)}

    def row_at(path: Path) -> Any:
        row = value_at(scene, paths[path]) if path in paths else ABSENT
        return None if row is ABSENT else json_form(row)

    return "\n".join(_lines(listed, row_at))


def commit_diff(commit: Commit) -> str:
    """Return the diff of a commit, with a remark on any part that the Scene's classes omit."""
    lines, (rows, values) = [changes_diff(commit.changes)], left_out_of(commit)
    if rows:
        lines.append(f"! Rows of other tables that it changed too: {rows:,}")
    if values:
        lines.append(f"! Values that it set in columns now gone or hidden: {values:,}")
    return "\n".join(filter(None, lines))


def commit_heading(commit: Commit) -> str:
    """Return one line that says when a commit was made, by whom, and what for."""
    parts = [f"Revision {commit.revision}", f"{commit.committed_at:%Y-%m-%d %H:%M:%S} UTC"]
    parts += [f"undoes revision {commit.undoes}"] * (commit.undoes is not None)
    parts += ["erases a row" if commit.writer == "erase" else "partly erased"] * commit.erased
    for key, lead in (("principal", "by"), ("approved_by", "approved by"), ("request", "for")):
        if isinstance(text := commit.metadata.get(key), str):
            parts.append(f"{lead} {in_brief(text)}")
    return ", ".join(parts)


def _lines(changes: Sequence[Json], row_at: Callable[[Path], Any]) -> Iterator[str]:
    """Yield a diff's lines. `row_at` gives a row as it was, for a label that identifies it."""
    last, alike = None, []
    for change in with_moves(changes):
        path = tuple(change["path"])
        was, now = change.get("before", ABSENT), change.get("after", ABSENT)
        if len(path) == 2 and {type(was), type(now)} == {dict, type(ABSENT)}:
            yield from _whole_row(path, was, now)
            last = None
            continue
        if "from" in change:
            yield f"~ {_name(change['from'], ' ')}, moved to {_name(path[-1:], '')}"
            yield from document_lines(change)
            last = None
            continue
        if type(was) is type(now) and was == now and _MASK not in str(was):
            alike.append(_name(path, "/"))  # a key that has moved, or text that is now bytes
            continue
        if is_document(change):
            label = _label(row_at(path[:2])) if len(path) > 2 else ""
            sign = "+" if was is ABSENT else "-" if now is ABSENT else "~"
            yield f"{sign} {_name(path, ' ')}{label}"
            yield from document_lines(change)
            last = None
            continue
        row = path[:2] if len(path) > 2 else path[:-1]
        if row != last:
            yield f"~ {_name(row, ' ')}{_label(row_at(row)) if len(row) == 2 else ''}"
            last = row
        for each in value_changes(was, now):
            yield f"    {_name(path[len(row) :], '/')}: {each}"
    if alike:
        yield f"! These look the same, but change their type or their order: {', '.join(alike)}"


def _whole_row(path: Path, was: Any, now: Any) -> Iterator[str]:
    is_new = was is ABSENT
    yield f"{'+' if is_new else '-'} {_name(path, ' ')}"
    for column, value in (now if is_new else was).items():
        if value is not None:
            shown = quoted(value) if is_new else in_brief(value)
            yield f"    {_name((column,), '')}: {shown}"


def _name(path: Path, separator: str) -> str:
    parts = (str(part) if _PLAIN_NAME.fullmatch(str(part)) else quoted(part) for part in path)
    return separator.join(parts) or "(the Scene)"


def _label(row: Any) -> str:
    """Return a row's first two texts, which help a person to recognise it."""
    values = row.values() if isinstance(row, dict) else ()
    texts = [value for value in values if isinstance(value, str) and value][:2]
    label = ", ".join(clipped(text, _LABEL_WIDTH) for text in texts)
    return label and f" ({visible(label, one_line=True)})"
