"""The text of a SKILL.md: YAML between two lines of `---`, and then the body."""

import re
import unicodedata
from typing import Any

from sergent.errors import Reject

_OPENING = re.compile(r"\s*---[^\S\n]*$", re.MULTILINE)
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_LONGEST_NAME = 64
_WORD_AFTER_HASH = re.compile(r"[ \t]+(#[^\s#]+)")


def split(text: str) -> tuple[str, str]:
    """The front matter and the body.

    The first is padded, so that its line numbers are the file's.
    """
    opening = _OPENING.match(text)
    if not opening:
        raise Reject(
            "It has no front matter. Begin it with four lines: `---`, `name: ...`, "
            "`description: ...` and `---`."
        )
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise Reject("Its front matter never ends. Put a line of `---` before the body.")
    front = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    return front, re.sub(r"\A\s*\n", "", text[closing.end() :]).rstrip()


def name_and_description(front: str) -> tuple[str, str]:
    front = front.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    pairs = _pairs(front)
    name = unicodedata.normalize("NFKC", _words(_scalar(pairs, "name")))
    if len(name) > _LONGEST_NAME or name != name.lower() or not _NAME.fullmatch(name):
        raise Reject(
            f"The name {name!r} is not valid. Use up to {_LONGEST_NAME} lower-case letters and "
            "digits, with single hyphens between them, as in `release-notes`."
        )
    description = _scalar(pairs, "description")
    end = description.end_mark
    if not description.style and (lost := _WORD_AFTER_HASH.match(front, end.index)):
        raise Reject(
            f"On line {end.line + 1}, YAML would drop the description from {lost[1]!r} on. "
            "Put the description in quotes or, if that is a comment, a space after the #."
        )
    return name, _words(description)


def _pairs(front: str) -> list[tuple[Any, Any]]:
    """The entries as YAML nodes. Nodes keep `1.10` and `no` as written, and construct no object."""
    import yaml

    try:
        root = yaml.compose(front, Loader=yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        line = front.count("\n", 0, error.position) + 1
        raise Reject(
            f"Line {line} has the character {front[error.position]!r}, which YAML forbids. "
            "Remove it."
        ) from None
    except yaml.MarkedYAMLError as error:
        # An open quote is noticed far below its line, and a mapping begins far above its fault.
        in_token = isinstance(error, yaml.scanner.ScannerError)
        mark = (in_token and error.context_mark) or error.problem_mark
        place = f" at line {mark.line + 1}" if mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Reject(
            f"Its front matter is not valid YAML{place}: {cause}. Write each entry as "
            "`key: value`, indent with spaces, and put a value in quotes if it has a colon or "
            "begins with punctuation."
        ) from None
    if root and not isinstance(root, yaml.MappingNode):
        raise Reject("Its front matter has no keys. Write each entry as `key: value`.")
    return root.value if root else []


def _scalar(pairs: list[tuple[Any, Any]], key: str) -> Any:
    nodes = [value for each, value in pairs if each.value == key]
    if len(nodes) > 1:
        raise Reject(f"Its front matter has `{key}:` more than once. Keep one.")
    if nodes and not isinstance(nodes[0].value, str):
        raise Reject(f"YAML reads its {key} as a list or a mapping. Put the text in quotes.")
    if not nodes or nodes[0].tag.endswith(":null") or not nodes[0].value.strip():
        raise Reject(f"Its front matter has no {key}. Add the line `{key}: ...`.")
    return nodes[0]


def _words(scalar: Any) -> str:
    # PyYAML leaves an escaped surrogate pair, as JSON writes an emoji, in two halves.
    text: str = scalar.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return " ".join(text.split())
