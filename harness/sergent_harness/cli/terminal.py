"""Printing and asking. Values are never read as Rich markup, and their escape codes are defused."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from rich.console import Console
from rich.text import Text

from sergent_harness.text import as_json, visible

if TYPE_CHECKING:
    from sergent import Changes

FAILED, BAD_INPUT = 1, 2
"""Exit codes. With FAILED a Run or a check failed, and with BAD_INPUT an input was unusable."""
DECLINED, CHANGED_MEANWHILE = 3, 4
_LINE_STYLES = {"+": "green", "-": "red", "~": "yellow", "!": "magenta"}
STATUS_COLOURS = {"success": "green", "failure": "red", "cancelled": "yellow", "unfinished": "blue"}


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    """Make untrusted text safe for a table cell or for `say`."""
    return Text(visible(text), style=style)


def say(*parts: str | Text, stderr: bool = False) -> None:
    """Print one line, left for the terminal to wrap."""
    line = Text.assemble(*(part if isinstance(part, Text) else plain(part) for part in parts))
    console(stderr=stderr).print(line, soft_wrap=True)


def section(title: str, *entries: str | Text, stderr: bool = False) -> None:
    """Print a title over entries, if there are any. They are indented, so none can fake a title."""
    if entries:
        say(plain(f"\n{title}", "bold"), stderr=stderr)
    for entry in entries:
        for line in (entry if isinstance(entry, Text) else plain(entry)).split(allow_blank=True):
            say("  ", line, stderr=stderr)


def say_json(value: object) -> None:
    """One line of ASCII JSON."""
    print(json.dumps(value))


def warn(message: object) -> None:
    say(plain("Warning: ", "yellow"), plain(message), stderr=True)


def fail(message: object, code: int = BAD_INPUT) -> NoReturn:
    say(plain("Error: ", "bold red"), plain(message), stderr=True)
    raise typer.Exit(code)


def answer_to(question: str) -> str | None:
    """One line from stdin, in lower case, or `None` at its end."""
    print(visible(question), end=" ", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not (line and sys.stdin.isatty()):  # or the next output would follow on the same line
        print(file=sys.stderr)
    return line.strip().lower() if line else None


def agrees(question: str) -> bool:
    return answer_to(f"{question} [y/N]") in ("y", "yes")


def say_rows(diff: str, indent: str = "  ") -> None:
    """Print a diff from `sergent.review`, in which a line's first character says what it is."""
    lines = [
        plain(indent + each, _LINE_STYLES.get(each.removeprefix("    ")[:1], ""))
        for each in diff.split("\n")
    ]
    say(Text("\n").join(lines) if diff else plain(f"{indent}No changes to show.", "dim"))


def diff(changes: "Changes") -> Text:
    """A coloured diff of a result's, a preview's or a commit's changes."""
    from sergent.scene.changes import brief_json

    return json_diff(brief_json(changes))


def json_diff(changes: Iterable[Mapping[str, Any]]) -> Text:
    from sergent.scene.text.passages import is_spliced
    from sergent.scene.text.unified import hunk_lines

    lines = []
    for change in changes:
        path = "/".join(map(str, change["path"])) or "(the whole Scene)"
        lines.append(Text(visible(path, one_line=True), style="bold"))
        if is_spliced(change):
            lines += [
                plain(f"  {each}", _LINE_STYLES.get(each[0], "")) for each in hunk_lines(change)
            ]
            continue
        for side, sign, colour in (("before", "-", "red"), ("after", "+", "green")):
            if side in change:
                lines.append(plain(f"  {sign} {as_json(change[side])}", colour))
    return Text("\n").join(lines or [Text("No changes.", style="dim")])
