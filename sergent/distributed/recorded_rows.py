"""The rows that a queued Run has fetched from a Source, recorded with each model reply.

A Source cannot be read as it was at a past revision. So after a crash, these rows stand in for the
base that the recorded replies were about.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

from sergent.distributed.messages import Answer, SourceAnswer
from sergent.errors import Failure
from sergent.scene.fetching import Fetched
from sergent.scene.shapes import ABSENT
from sergent.scene.source_scene import fetched_by, recall
from sergent.stores.codec.codec import Codec

Keys = Mapping[str, Mapping[str, int]]
"""What `new_key` has drawn, as a Run's metadata has it."""


class RecordedRows:
    """The recorded rows of one Run. Making it loads those of earlier attempts into `base`."""

    def __init__(self, name: str, base: object, codec: Codec, recorded: Sequence[Answer]) -> None:
        self._scene, self._codec = base, codec
        self._recorded: dict[str, Fetched] = {}
        while (earlier := self._read(name, recorded)) is None:
            name += "'"  # under a new name no recorded reply matches, so the model is asked again
        self.name = name
        """Part of the key of each recorded reply, so that none is used without its rows."""
        self.keys: Keys = earlier[-1]["keys"] if earlier else {}
        self.keys_now: Callable[[], Keys] = lambda: self.keys
        for each in earlier:
            for table, (rows, absent, answers) in each["tables"].items():
                known = self._recorded.setdefault(table, Fetched({}, {}))
                known.rows.update(rows | dict.fromkeys(absent, ABSENT))
                known.answers.update(answers)
        recall(self._scene, self._recorded)

    def dump_new_rows(self) -> str:
        """Return, as text, the keys drawn so far and the rows fetched since the last reply."""
        now, tables = fetched_by(self._scene), {}
        for table, fetched in now.items():
            known = self._recorded.get(table, Fetched({}, {}))
            rows = {_bare(key): row for key, row in fetched.rows.items() if key not in known.rows}
            tables[table] = [
                {key: row for key, row in rows.items() if row is not ABSENT},
                [key for key, row in rows.items() if row is ABSENT],
                {
                    asked: answer
                    for asked, answer in fetched.answers.items()
                    if asked not in known.answers
                },
            ]
        self._recorded = now
        return self._codec.dumps({"tables": tables, "keys": self.keys_now()})

    def _read(self, name: str, recorded: Sequence[Answer]) -> list[Any] | None:
        """Decode the recorded rows, or return `None` if they do not fit the current row classes."""
        ours = (each for each in recorded if isinstance(each, SourceAnswer) and each.base == name)
        try:
            return [self._codec.loads(each.fetched) for each in ours]
        except Failure:
            return None


def _bare(key: Any) -> Any:
    """Return an equal key without enums. An operand's enum may be one that the codec lacks."""
    if isinstance(key, tuple):
        return tuple(map(_bare, key))
    return key.value if isinstance(key, Enum) and key == key.value else key
