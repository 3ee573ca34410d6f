"""JSON files that people edit, and replacing a file in one step."""

import contextlib
import json
import os
import stat
import tempfile
from pathlib import Path
from typing import Any

from sergent_harness.errors import InputError
from sergent_harness.jsonc.document import Document
from sergent_harness.records.line_file import sync_folder


class ChangedMeanwhile(Exception):
    """The file no longer holds what was read from it."""


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def parse_document(content: bytes, path: Path | str) -> Document:
    try:
        return Document(content.decode())
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: {error.msg}.") from None
    except UnicodeDecodeError as error:
        *above, line = content[: error.start].decode("utf-8-sig").split("\n")
        raise InputError(
            f"{path} is not UTF-8, at line {len(above) + 1}, column {len(line) + 1}. "
            "Save it in that encoding."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be used: {error}.") from None


def parse_json(content: bytes, path: Path | str) -> Any:
    return parse_document(content, path).data


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def replace_file(path: Path, text: str, *, expected: bytes | None = None) -> None:
    """Replace a file atomically. A new file is private, and an old one keeps its mode.

    If `expected` is given and the file holds anything else, `ChangedMeanwhile` is raised.
    """
    target = path.resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not an ordinary file. Name one.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".sergent-") as scratch:
            temporary = Path(scratch, "new")
            with temporary.open("wb") as file:
                file.write(text.encode(errors="backslashreplace"))  # JSON's escape for a surrogate
                file.flush()
                os.fsync(file.fileno())
            _inherit_permissions(temporary, target)
            if expected is not None and not (target.exists() and target.read_bytes() == expected):
                raise ChangedMeanwhile(path)
            temporary.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written, and is unchanged: {error.strerror}."
        ) from error
    with contextlib.suppress(OSError):  # the file is replaced, and not every system can do this
        sync_folder(target.parent)


def _inherit_permissions(temporary: Path, target: Path) -> None:
    if not target.exists():
        temporary.chmod(0o600)
        return
    old = target.stat()
    with contextlib.suppress(PermissionError, AttributeError):  # not ours to give away, or Windows
        os.chown(temporary, old.st_uid, old.st_gid)
    temporary.chmod(stat.S_IMODE(old.st_mode))
