"""The statements on one Scene's rows. They are built once: that is most of what one costs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.errors import Failure
from sergent.stores.prepared import Prepared
from sergent.stores.tables import commits, scenes, snapshots

Row = Any
ROW_COST = 400
"""What storing or replaying a commit costs besides its changes, in bytes of snapshot."""

_key = sa.bindparam("key", type_=sa.BigInteger)
_commits = commits.c.scene == _key
_snapshots = snapshots.c.scene == _key
_between = (
    _commits
    & (commits.c.revision > sa.bindparam("after"))
    & (commits.c.revision <= sa.bindparam("through"))
)
_one = sa.literal_column("1", sa.Integer)

_POSITION = Prepared(sa.select(scenes.c.revision, scenes.c.epoch).where(scenes.c.id == _key))
_FIND = sa.select(commits.c.revision).where(_commits & (commits.c.run_id == sa.bindparam("run")))
_CLAIM = Prepared(
    scenes.update()
    .where(scenes.c.id == _key)
    .values(revision=scenes.c.revision + _one)
    .returning(scenes.c.revision - _one, scenes.c.epoch, scenes.c.outbox, _FIND.scalar_subquery())
)
_CHANGES = (
    sa.select(commits.c.revision, commits.c.epoch, commits.c.layout, commits.c.changes)
    .where(_between)
    .order_by(commits.c.revision)
)
_COMMITS = _CHANGES.add_columns(commits.c.run_id, commits.c.details)
_WEIGHT = sa.select(sa.func.sum(sa.func.length(commits.c.changes) + ROW_COST)).where(_between)
_HEADER = sa.select(*(column for column in snapshots.c if column.name != "value")).limit(1)
_SNAPSHOT_BEFORE = _HEADER.where(
    _snapshots
    & (snapshots.c.revision <= sa.bindparam("at"))
    & (snapshots.c.epoch <= sa.bindparam("of"))
).order_by(snapshots.c.revision.desc(), snapshots.c.epoch.desc())
_SNAPSHOT_AFTER = _HEADER.where(
    _snapshots
    & (snapshots.c.revision >= sa.bindparam("at"))
    & (snapshots.c.upgrades == sa.bindparam("of"))
).order_by(snapshots.c.revision, snapshots.c.epoch.desc())
_VALUE = sa.select(snapshots.c.value).where(
    _snapshots
    & (snapshots.c.revision == sa.bindparam("at"))
    & (snapshots.c.epoch == sa.bindparam("of"))
)
_ADD_COMMIT = Prepared(commits.insert())


class Claim(NamedTuple):
    """The Scene's row as a writer finds it, once it holds the lock."""

    revision: int
    epoch: int
    outbox: bool
    earlier: int | None
    """The revision at which this Run ID has committed already."""


class Log(NamedTuple):
    connection: sa.Connection
    key: int

    def _run(self, statement: sa.Executable, **values: object) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, {"key": self.key, **values})

    def position(self) -> Row:
        return _present(_POSITION.run(self.connection, {"key": self.key}))

    def find(self, run_id: str) -> int | None:
        return self._run(_FIND, run=run_id).scalar()

    def claim(self, run_id: str, known_revision: int) -> Claim:
        """Lock the Scene and take its next revision, in one round trip."""
        claim = Claim(*_present(_CLAIM.run(self.connection, {"key": self.key, "run": run_id})))
        if claim.earlier is None and claim.revision != known_revision:
            # PostgreSQL looked before it waited for the lock, and so missed its holder's commit.
            return claim._replace(earlier=self.find(run_id))
        return claim

    def add_commit(self, **columns: object) -> None:
        _ADD_COMMIT.run(self.connection, {"scene": self.key, **columns})

    def commits(self, after: int, through: int, *, details: bool = False) -> Sequence[Row]:
        if after >= through:
            return ()
        rows = self._run(_COMMITS if details else _CHANGES, after=after, through=through).all()
        _present(rows if len(rows) == through - after else None)
        return rows

    def weight(self, after: int, through: int) -> int:
        return int(self._run(_WEIGHT, after=after, through=through).scalar() or 0)

    def snapshot_before(self, revision: int, epoch: int) -> Row:
        """The latest snapshot up to a revision and an epoch, without its value."""
        return _present(self._run(_SNAPSHOT_BEFORE, at=revision, of=epoch).first())

    def snapshot_after(self, revision: int, upgrades: int) -> Row | None:
        return self._run(_SNAPSHOT_AFTER, at=revision, of=upgrades).first()

    def value_of(self, snapshot: Row) -> str:
        return str(self._run(_VALUE, at=snapshot.revision, of=snapshot.epoch).scalar_one())


def _present(found: Any) -> Any:
    if found is None:
        raise Failure(
            "Rows of this Scene are missing from the database. If it was restored from a backup, "
            "restart this process. Otherwise restore it: only Sergent may change its tables.",
            kind="store_damaged",
        )
    return found
