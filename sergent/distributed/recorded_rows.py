"""A Source has no past revision to go back to, so each recorded reply holds the rows behind it."""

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
    """For one Run of a queued flow. Making it gives `base` what earlier attempts had fetched."""

    def __init__(self, name: str, base: object, codec: Codec, recorded: Sequence[Answer]) -> None:
        self._scene, self._codec = base, codec
        self._recorded: dict[str, Fetched] = {}
        while (earlier := self._read(name, recorded)) is None:
            name += "'"  # the replies are lost with their rows, and the model is asked again
        self.name = name
        """It is part of each question, so that no reply is used without its rows."""
        self.keys: Keys = earlier[-1]["keys"] if earlier else {}
        self.keys_now: Callable[[], Keys] = lambda: self.keys
        for each in earlier:
            for table, (rows, absent, answers) in each["tables"].items():
                recorded_table = self._recorded.setdefault(table, Fetched({}, {}))
                recorded_table.rows.update(rows | dict.fromkeys(absent, ABSENT))
                recorded_table.answers.update(answers)
        recall(self._scene, self._recorded)

    def dump_new_rows(self) -> str:
        """The keys drawn, and what has been fetched since the last reply."""
        now, tables = fetched_by(self._scene), {}
        for table, fetched in now.items():
            recorded_table = self._recorded.get(table, Fetched({}, {}))
            rows = {
                _bare(key): row
                for key, row in fetched.rows.items()
                if key not in recorded_table.rows
            }
            tables[table] = [
                {key: row for key, row in rows.items() if row is not ABSENT},
                [key for key, row in rows.items() if row is ABSENT],
                {
                    asked: message
                    for asked, message in fetched.answers.items()
                    if asked not in recorded_table.answers
                },
            ]
        self._recorded = now
        return self._codec.dumps({"tables": tables, "keys": self.keys_now()})

    def _read(self, name: str, recorded: Sequence[Answer]) -> list[Any] | None:
        """`None` if a deployment has changed the row classes too much."""
        ours = (each for each in recorded if isinstance(each, SourceAnswer) and each.base == name)
        try:
            return [self._codec.loads(each.fetched) for each in ours]
        except Failure:
            return None


def _bare(key: Any) -> Any:
    """An equal key. One that came from an operand may be of a class that no store knows."""
    if isinstance(key, tuple):
        return tuple(map(_bare, key))
    return key.value if isinstance(key, Enum) and key == key.value else key
