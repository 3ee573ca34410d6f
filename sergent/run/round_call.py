"""The model call of one round.

The reply is JSON, and its closing message is meant for the person. So as the reply streams, this
finds that message and passes it on, unescaped, as Deltas of kind `"message"`.
"""

from __future__ import annotations

import json
import re

from sergent.lifecycle.model_call import ModelCall
from sergent.models.client import DeltaKind, ModelError

_OPENING = re.compile(r'"next"\s*:\s*"(?:finish|give_up)"\s*,\s*"message"\s*:\s*"')
_LONGEST_OPENING = 200
# The longest start of a JSON string that does not end inside an escape or a surrogate pair.
_WHOLE = re.compile(
    r'(?:[^"\\\x00-\x1f\ud800-\udfff]|\\["\\/bfnrt]'
    r"|\\u(?:[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?![dD][89a-fA-F])[0-9a-fA-F]{4}))*+"
)


class RoundCall(ModelCall):
    _text = ""
    _position: int | None = None
    """How far into `_text` the message has been read, or `None` until it begins."""
    _said = 0
    """How many characters of the message have been passed on."""

    def delta(self, text: str, kind: DeltaKind = "text") -> None:
        super().delta(text, kind)
        if kind == "text" and self._open:
            self._text += text
            if self._position is None:
                self._position = _start_of_message(self._text, len(text))
            if self._position is not None and (whole := _WHOLE.match(self._text, self._position)):
                piece, self._position = json.loads(f'"{whole[0]}"'), whole.end()
                self._said += len(piece)
                self._show(piece, "message", len(self.attempts) + 1)

    def attempt_failed(self, error: ModelError) -> None:
        super().attempt_failed(error)
        self._text, self._position, self._said = "", None, 0

    def say(self, message: str) -> None:
        """Pass on what is left of the message: all of it, if the client did not stream."""
        self._show(message[self._said :], "message", len(self.attempts))


def _start_of_message(text: str, new: int) -> int | None:
    """The offset at which the message begins, if the last `new` characters have reached it."""
    for found in _OPENING.finditer(text, max(len(text) - new - _LONGEST_OPENING, 0)):
        try:
            json.loads(text[: found.end()] + '"}')
        except (ValueError, RecursionError):
            continue  # these fields belong to one of the calls, not to the reply
        return found.end()
    return None
