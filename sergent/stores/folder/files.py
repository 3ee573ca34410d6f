"""One file: its text as a Scene has it, and all else that a change to that text must keep."""

import errno
import os
import re
import stat
from typing import NamedTuple

from sergent.scene.text.aligning import Aligner
from sergent.scene.text.words import lines_of
from sergent.stores.folder.scene import placeholder

MAX_BYTES = 16 << 20
_BOM = "\ufeff"
_BARE_LINE_FEED = re.compile(r"(?<!\r)\n")
# In case a link or a pipe takes the file's place between a look at it and its opening.
_NO_LINK_OR_PIPE = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class File(NamedTuple):
    saved: str
    """The text as it is on the disk, with any BOM and carriage returns, or else a `placeholder`."""
    mode: int | None = None
    """The permission bits. With `None`, a new file gets the default ones."""
    owner: tuple[int, int] | None = None

    @property
    def text(self) -> str:
        """The text as the Scene has it: without a BOM, and with CRLF turned into LF."""
        return self.saved.removeprefix(_BOM).replace("\r\n", "\n")

    def with_text(self, text: str) -> "File":
        """This file with a new text.

        Untouched lines keep their ends, and new ones get the commonest.
        """
        saved = self.saved.removeprefix(_BOM)
        crlf, ends = saved.count("\r\n"), saved.count("\n")
        if 0 < crlf < ends or "\r\r\n" in saved:
            text = _with_mixed_ends(text, saved, "\r\n" if 2 * crlf > ends else "\n")
        elif crlf:
            text = _BARE_LINE_FEED.sub("\r\n", text)
        return self._replace(saved=_BOM + text if self.saved.startswith(_BOM) else text)


def _with_mixed_ends(text: str, saved: str, usual: str) -> str:
    kept, old, new = lines_of(saved), lines_of(saved.replace("\r\n", "\n")), lines_of(text)
    lines, done = [], 0
    for start, stop, new_start, new_stop in Aligner().differences(old, new):
        lines += kept[done:start]
        # The diff may have given up, so lines that it takes for changed are looked up too.
        as_saved = dict(zip(old[start:stop], kept[start:stop], strict=True))
        for at, line in enumerate(new[new_start:new_stop], start):
            is_edited = at < stop and kept[at].endswith("\n")
            end = ("\n" if kept[at] == old[at] else "\r\n") if is_edited else usual
            has_stray_return = is_edited and old[at].endswith("\r\n")
            ended = line.replace("\n", end) if has_stray_return else _BARE_LINE_FEED.sub(end, line)
            lines.append(as_saved.get(line, ended))
        done = stop
    return "".join(lines + kept[done:])


def read_file(place: str) -> File | None:
    """The file at `place`, or `None` unless a regular file is there."""
    try:
        if not stat.S_ISREG(os.lstat(place).st_mode):
            return None
        with open(
            place, "rb", opener=lambda path, flags: os.open(path, flags | _NO_LINK_OR_PIPE)
        ) as file:
            found = os.fstat(file.fileno())
            data = file.read() if found.st_size <= MAX_BYTES else None
    except PermissionError:
        return File(placeholder("this user may not read it"))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP):
            return None
        raise
    return File(
        _decoded(data, found.st_size), stat.S_IMODE(found.st_mode), (found.st_uid, found.st_gid)
    )


def _decoded(data: bytes | None, size: int) -> str:
    if data is None:
        return placeholder(f"its {size:,} bytes are past the limit of {MAX_BYTES:,}")
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return placeholder(f"its {size:,} bytes are not UTF-8 text")
    return (
        placeholder(f"its {size:,} bytes hold a NUL, which no text has") if "\0" in text else text
    )
