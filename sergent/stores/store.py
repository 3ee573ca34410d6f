"""`SqlStore`: a database that holds Scenes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

import sqlalchemy as sa

from sergent.authority.ledger import Ledger
from sergent.authority.snapshot import Version, check_whole_number
from sergent.errors import Failure
from sergent.scene.validation import SceneType
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import Database
from sergent.stores.log.catalog import delete_scene, scene_named
from sergent.stores.log.chosen_defaults import DEFAULTS
from sergent.stores.log.inspection import scene_rows
from sergent.stores.log.ledger import SqlLedger
from sergent.stores.log.loading import Loader
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.pruning import prune
from sergent.stores.log.schema import SCHEMA
from sergent.stores.log.source_log import ReadOnlyLog, SourceLog
from sergent.stores.proposals import SqlProposals
from sergent.stores.schemas import FOLDERS, POLICY, PROPOSALS, QUEUE, SESSIONS, WEB_RUNS
from sergent.times import check_before


class SqlStore:
    """A SQLite or PostgreSQL database that keeps Scenes, for any number of processes.

    Give it to an authority, whose commits are then written to a log in the database:

        store = SqlStore("sqlite:///app.db")
        board = sg.SharedSceneAuthority(Board(cards={}), name="board-7", store=store)

    A store opens lazily. It connects, and creates its `sergent_*` tables, when it is first used, so
    a database that cannot be reached fails then and not here. Its methods block. It is a context
    manager, which calls `close` at the end of the block.

    Args:
        url: A URL such as `"sqlite:///app.db"` or `"postgresql://user@host/database"`. It may
            instead be your application's SQLAlchemy Engine, which the store borrows and never
            disposes of.
        types: Classes to store that no Scene's type mentions, such as those of effects.
        upgrades: For each Scene type, the functions that convert the data of its older classes,
            oldest first. Only ever append to such a list.
        outbox: Whether each commit queues its effects for a `Dispatcher`.
        timeout: The seconds to wait for a lock, or for a server to come back.
        poll_seconds: How often watchers, dispatchers and workers check the database for changes.

    Attributes:
        outbox: Whether each commit queues its effects for a `Dispatcher`.
        poll_seconds: How often watchers, dispatchers and workers check the database for changes.

    Raises:
        ValueError: The URL names neither a SQLite file nor PostgreSQL, the Engine's driver is not
            supported, or a number of seconds is not above 0 and below a million.
        TypeError: `url` is a Connection or an async Engine, or `types` or `upgrades` has the wrong
            form.
        ImportError: The URL names PostgreSQL, and psycopg is not installed.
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
        """Create or migrate every `sergent_*` table now, and not at its first use.

        Call this under a database role that may create tables, if the application's role may not.
        Call it again after each upgrade of Sergent.

        Raises:
            Failure: The database cannot be reached (`store_unavailable`), the role lacks a
                privilege (`store_denied`), or a newer Sergent wrote the tables (`store_format`).
        """
        for schema in (SCHEMA, DEFAULTS, POLICY, SESSIONS, QUEUE, PROPOSALS, WEB_RUNS, FOLDERS):
            self._database.ensure(schema)

    def scenes(self) -> list[str]:
        """List the Scenes in the database, without creating or migrating any table.

        Returns:
            Their names, sorted. A Source whose history is kept here counts as a Scene.

        Raises:
            Failure: The database cannot be read, for example because it is down
                (`store_unavailable`).
        """
        return list(scene_rows(self._database))

    def prune(self, name: str, *, before: int | datetime) -> int:
        """Delete the older part of a Scene's history.

        Other processes may keep writing meanwhile. The Run ID of a pruned commit is remembered, so
        it still commits only once. If the call is interrupted, call it again to finish.

        Args:
            name: The name of the Scene.
            before: The oldest revision to keep. A datetime, which must have a time zone, stands for
                the revision that the Scene had at that time.

        Returns:
            The oldest revision that can still be read.

        Raises:
            Reject: There is no Scene of this name (`not_found`).
            TypeError: `name` is not a string, or `before` is neither an int nor a datetime.
            ValueError: `before` is negative, or has no time zone.
            Failure: The database cannot be written, for example because it is down
                (`store_unavailable`).
        """
        if isinstance(before, datetime):
            check_before(before)
        else:
            check_whole_number("before=, unless it is a datetime,", before)
        return prune(self._database, scene_named(self._database, name), before)

    def delete(self, name: str) -> None:
        """Delete a Scene with its history, its proposals and its queued effects.

        For a Source, its rows or files stay as they are. An authority that still has the Scene open
        fails afterwards with `store_damaged`.

        Args:
            name: The name of the Scene.

        Raises:
            Reject: There is no Scene of this name (`not_found`).
            TypeError: `name` is not a string.
            Failure: The database cannot be written, for example because it is down
                (`store_unavailable`).
        """
        delete_scene(self._database, scene_named(self._database, name))

    def close(self) -> None:
        """Wait for any snapshot that is being written, and close the idle connections.

        The store stays usable: a later call opens new connections. A borrowed Engine is left open.
        """
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SqlStore {self._database.where}>"

    def _open(self, name: str, initial: Version, scene_type: SceneType) -> Ledger:
        codec = Codec(scene_type.annotation, *self._types, sample=initial.value)
        mapper = SceneMapper(
            self._database, scene_type, codec, self._upgrades.get(scene_type.annotation, ())
        )
        loader = Loader(self._database, mapper, name, initial, self.outbox)
        return SqlLedger(self._database, mapper, loader, self._codec)

    def _proposals(self, scene_id: str) -> SqlProposals:
        return SqlProposals(self._database, scene_id)

    def _scrub(self) -> None:
        try:
            self._database.scrub()
        except Failure as failure:
            raise Failure(
                f"The row is erased, but the files of {self._database.where} may still have its "
                "bytes, since they could not be rewritten. Let long transactions end, check that "
                "the disk has room for a copy of the file, and erase it again.",
                kind=failure.kind,
                metadata=failure.metadata,
            ) from failure

    def _open_log(
        self, name: str, initial: Version, scene_type: type, binding: str, *, reads_only: bool
    ) -> SourceLog:
        codec, log = Codec(scene_type, *self._types), ReadOnlyLog if reads_only else SourceLog
        return log(self._database, name, initial, binding, codec, self._codec, self.outbox)


def codec_of(store: SqlStore) -> Codec:
    """The codec that knows only the store's `types=`, and no Scene's classes."""
    return store._codec


def database_of(store: SqlStore) -> Database:
    """The store's connections, for the packages that keep their own tables in it."""
    return store._database


def add_tables_for_review(store: SqlStore) -> list[str]:
    """Create what a Source's log and its proposals need. Returns the tables that are new."""
    database = store._database

    def names() -> set[str]:
        return {*database.read(lambda connection: sa.inspect(connection).get_table_names())}

    before = names()
    for schema in (SCHEMA, PROPOSALS):
        database.ensure(schema)
    return sorted(name for name in names() - before if name.startswith("sergent_"))


def has_log(store: SqlStore) -> bool:
    """Whether the log's tables exist. This creates none."""
    return store._database.version_of(SCHEMA) is not None


def _are_upgrades(upgrades: object) -> bool:
    return isinstance(upgrades, Mapping) and all(
        isinstance(functions, Sequence) and all(map(callable, functions))
        for functions in upgrades.values()
    )


def check_positive(name: str, number: float) -> float:
    if not (isinstance(number, int | float) and 0 < number < 1e6):
        raise ValueError(f"{name}= is a number above 0 and below a million, not {number!r}.")
    return number
