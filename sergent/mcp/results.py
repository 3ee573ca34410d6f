"""The results of tool calls, as the client's model reads them."""

import json
from collections.abc import Sequence
from typing import Any

import mcp.types as types

from sergent.authority.history import Commit
from sergent.review.diff import commit_diff, commit_heading

MAX_CHARS = 20_000
_COMMIT_CHARS = 2000


def message_result(text: str, **fields: Any) -> types.CallToolResult:
    """Return a result. Some clients show only its structured part, so that repeats the text."""
    structured = fields | {"message": text} if fields else None
    return types.CallToolResult(content=[_text(text)], structured_content=structured)


def data_result(**fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(json.dumps(fields))], structured_content=fields)


def error_result(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(text)], is_error=True)


def committed(revision: int) -> types.CallToolResult:
    return message_result(
        f"Committed as revision {revision}.", status="committed", revision=revision
    )


def waiting(id: str) -> types.CallToolResult:
    return message_result(
        f"Nothing has changed yet. The person could not be asked here, so it waits for their "
        f"approval as the proposal {id}. Tell them to run `sergent review`, with the --database, "
        "--folder or module that this server was started with. Do not make it again: "
        "preview, given that ID, tells what became of it.",
        status="waiting",
        proposal=id,
    )


def shortened(diff: str, most: int = MAX_CHARS) -> str:
    if len(diff) <= most:
        return diff
    return f"{diff[:most]}…\n(There is more: {len(diff.splitlines()):,} lines in all.)"


def history(commits: Sequence[Commit], first_revision: int) -> str:
    """Describe commits, newest first. It may block, since a diff may be read from the store."""
    entries, room, oldest = [], MAX_CHARS, 0
    for commit in reversed(commits):
        if room < _COMMIT_CHARS:
            break
        diff = shortened(commit_diff(commit), _COMMIT_CHARS)
        entries.append(f"{commit_heading(commit)}\n{diff}")
        room, oldest = room - len(entries[-1]), commit.revision
    if oldest > first_revision + 1:
        entries.append(f"There are earlier commits. To see them, give before={oldest}.")
    return "\n\n".join(entries) or "There are no commits."


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text.encode(errors="backslashreplace").decode())
