"""An AG-UI client posts back the whole Scene as `state`, which the server never reads.

It is dropped as it arrives, so a large Scene takes no memory here and none of `max_body_bytes`.
"""

import re

# Each skips to the next byte that matters where it is used.
_IN_STRING = re.compile(rb'[^"]*+(")')
_AT_TOP = re.compile(rb'[^":,\[\]{}]*+(.)')
_NESTED = re.compile(rb'(?:[^"\[\]{}]++|"[^"]*+")*+(.)')
_STATE_KEY = re.compile(rb'"state"\s*:\Z')


class StateDropper:
    """Takes a JSON object in pieces, and gives it back with `null` as its `state`."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = self._in_state = False
        self._backslash = b""
        """A backslash that ended the last piece, and so escapes the start of the next."""

    def copy(self, piece: bytes, kept: bytearray) -> None:
        """Add to `kept` what `piece` has outside the state."""
        piece = self._backslash + piece
        unescaped = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._backslash = b"\\" if unescaped.endswith(b"\\") else b""
        start, at, end = 0, 0, len(piece) - len(self._backslash)
        while found := self._pattern().match(unescaped, at):
            mark, at = found[1], found.end()
            if mark == b'"':
                self._in_string = not self._in_string
            elif mark in b"[{":
                self._depth += 1
            elif self._depth != 1:
                self._depth -= mark in b"]}"
            elif self._in_state:
                self._in_state, start = False, at - 1
            elif mark == b":":
                kept += piece[start:at]
                start, self._in_state = at, bool(_STATE_KEY.search(kept[-32:]))
                kept += b"null" if self._in_state else b""
        if not self._in_state:
            kept += piece[start:end]

    def _pattern(self) -> re.Pattern[bytes]:
        return _IN_STRING if self._in_string else _AT_TOP if self._depth == 1 else _NESTED
