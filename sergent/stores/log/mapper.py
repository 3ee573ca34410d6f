"""`SceneMapper`: turns one Scene's stored rows into values of the program's classes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sergent.authority.snapshot import Version
from sergent.errors import Failure, InvalidScene
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent.scene.steps import DiffStep, apply_changes
from sergent.scene.validation import SceneType
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.decoding import Decoder, PlainDecoder
from sergent.stores.codec.errors import mismatch
from sergent.stores.database.database import Database
from sergent.stores.log.chosen_defaults import ChosenDefaults
from sergent.stores.log.statements import Row

Upgrade = Callable[[Any], Any]


class SceneMapper:
    """A Scene's type, its codec and its upgrade functions.

    A *plain* Scene is what an upgrade function takes and gives, in which each record is a dict.
    """

    def __init__(
        self, database: Database, scene_type: SceneType, codec: Codec, upgrades: Sequence[Upgrade]
    ) -> None:
        self.codec = codec
        self.upgrades = len(upgrades)
        self._database = database
        self._scene_type = scene_type
        self._functions = upgrades

    @property
    def layout(self) -> str:
        return self.codec.classes.layout

    def chosen_defaults(self, head: Version) -> ChosenDefaults:
        return ChosenDefaults(self._database, self.codec, head)

    def load(self, snapshot: Row, text: str, decoder: Decoder) -> Any:
        return self._for(decoder, self.codec.loads(text, decoder, snapshot.layout))

    def steps(self, commit: Row, decoder: Decoder) -> tuple[DiffStep, ...]:
        return self.codec.load_changes(commit.changes, decoder, commit.layout)

    def replay(self, value: Any, rows: Iterable[Row], decoder: Decoder) -> Any:
        steps = [step for row in rows for step in self.steps(row, decoder)]
        return self._for(decoder, apply_changes(value, steps))

    def applied(self, value: Any, steps: Sequence[DiffStep]) -> Any:
        return self._scene_type.with_tables(apply_changes(value, steps))

    def _for(self, decoder: Decoder, value: Any) -> Any:
        """Turn the declared mappings into Tables, unless the decoder makes a plain Scene."""
        return value if isinstance(decoder, PlainDecoder) else self._scene_type.with_tables(value)

    def check(self, value: object, before: object = ABSENT) -> None:
        """Validate data that other classes wrote. Only what differs from `before` is looked at."""
        try:
            self._scene_type.validate(value, before)
        except InvalidScene as invalid:
            raise mismatch(invalid.message) from None

    def from_plain(self, plain: Any, decoder: Decoder) -> Any:
        return self._scene_type.with_tables(self.codec.from_plain(plain, decoder))

    def upgraded(self, plain: Any, done: int) -> Any:
        """Apply the upgrade functions after the first `done` to a plain Scene."""
        plain = fork(plain)
        for function in self._functions[done:]:
            name = getattr(function, "__name__", repr(function))
            try:
                returned = function(plain)
            except Exception as error:
                raise Failure(
                    f"The upgrade function {name} raised {error!r}. Nothing stored was changed.",
                    kind="scene_mismatch",
                ) from error
            plain = plain if returned is None else returned
        return plain
