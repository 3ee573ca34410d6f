"""`SqlStore`: a database that holds Scenes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import sqlalchemy as sa

from sergent.authority.ledger import Ledger
from sergent.authority.snapshot import Version
from sergent.scene.validation import SceneType
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import Database
from sergent.stores.log.defaults import DEFAULTS
from sergent.stores.log.form import Form
from sergent.stores.log.head import Loader
from sergent.stores.log.ledger import SqlLedger
from sergent.stores.log.schema import SCHEMA
from sergent.stores.log.source_log import SourceLog
from sergent.stores.schemas import POLICY, QUEUE, SESSIONS


class SqlStore:
    """Keeps Scenes in SQLite or PostgreSQL, for any number of authorities and processes.

    `url` may be the application's own Engine, which is borrowed and never disposed of.
    `types` are classes that no Scene's type mentions, such as those of effects. `upgrades` gives a
    Scene type the functions that convert what its older classes stored, oldest first. With `outbox`
    effects are queued for a `Dispatcher`. `timeout` bounds the wait for a lock, or for a server to
    come back. Nothing is connected to until it is needed.
    """

    def __init__(
        self,
        url: str | sa.URL | sa.Engine,
        *,
        types: Iterable[type] = (),
        upgrades: Mapping[Any, Sequence[Callable[[Any], Any]]] | None = None,
        outbox: bool = False,
        timeout: float = 15,
        poll_seconds: float = 0.1,
    ) -> None:
        self._types = tuple(types) if isinstance(types, Iterable) else (None,)
        if not all(isinstance(cls, type) for cls in self._types):
            raise TypeError(f"types= is a list of classes, such as [SendEmail], not {types!r}.")
        if not (upgrades is None or _are_upgrades(upgrades)):
            raise TypeError("upgrades= maps a Scene type to its functions: {Board: [add_owner]}.")
        self._upgrades = {key: tuple(functions) for key, functions in (upgrades or {}).items()}
        self._codec = Codec(*self._types)  # all that a dispatcher knows, as it opens no Scene
        self.outbox = outbox
        self.poll_seconds = check_positive("poll_seconds", poll_seconds)
        self._database = Database(url, check_positive("timeout", timeout))

    def create_tables(self) -> None:
        """Create or migrate every `sergent_*` table now, for roles that may not at first use."""
        for schema in (SCHEMA, DEFAULTS, POLICY, SESSIONS, QUEUE):
            self._database.ensure(schema)

    def close(self) -> None:
        """Finish any snapshot, and close the idle connections. A later call opens new ones."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SqlStore {self._database.where}>"

    def _open(self, name: str, initial: Version, scene_type: SceneType) -> Ledger:
        codec = Codec(scene_type.annotation, *self._types, sample=initial.value)
        form = Form(
            self._database, scene_type, codec, self._upgrades.get(scene_type.annotation, ())
        )
        loader = Loader(self._database, form, name, initial, self.outbox)
        return SqlLedger(self._database, form, loader, self._codec)

    def _open_log(self, name: str, initial: Version, scene_type: type, binding: str) -> SourceLog:
        codec = Codec(scene_type, *self._types)
        return SourceLog(self._database, name, initial, binding, codec, self._codec, self.outbox)


def database_of(store: SqlStore) -> Database:
    return store._database


def _are_upgrades(upgrades: object) -> bool:
    return isinstance(upgrades, Mapping) and all(
        isinstance(functions, Sequence) and all(map(callable, functions))
        for functions in upgrades.values()
    )


def check_positive(name: str, number: float) -> float:
    if not (isinstance(number, int | float) and 0 < number < 1e6):
        raise ValueError(f"{name}= is a number above 0 and below a million, not {number!r}.")
    return number
