"""`Log`: the SQL statements on one Scene's rows.

- Every statement names a `Mark`, and finds nothing unless the stored history contains it. So no
  process builds on a history that a restore has replaced.
- A read of history may also name its epoch. Once that has ended, or the revision has been pruned,
  the read raises `Rewritten` and its caller starts again.

The statements are built once, at import, since building one is most of its cost.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import sqlalchemy as sa

from sergent.errors import HistoryExpired
from sergent.stores.database.errors import damaged
from sergent.stores.database.prepared import PreparedStatement
from sergent.stores.log.schema import commits, pieces, scenes, snapshots

Row = Any
ROW_COST = 400
"""What storing or replaying a commit costs besides its changes, in bytes of snapshot."""

_key, _revision, _stamp = (
    sa.bindparam(name, type_=sa.BigInteger) for name in ("key", "known_revision", "known_stamp")
)


def _has_mark(table: sa.FromClause) -> sa.Exists:
    return sa.exists().where(
        table.c.scene == _key, table.c.revision == _revision, table.c.stamp == _stamp
    )


# Every statement goes through this, so none can meet another Scene or another history of this one.
_ours = (
    (scenes.c.id == _key)
    & (scenes.c.revision >= _revision)
    & ((scenes.c.stamp == _stamp) | _has_mark(commits.alias()) | _has_mark(snapshots.alias()))
)
_our_key = sa.select(scenes.c.id).where(_ours).scalar_subquery()
# Each read of history goes through this, so none mixes rows from before and after an erase.
_epoch = sa.func.coalesce(sa.bindparam("pinned", type_=sa.Integer), scenes.c.epoch)
_as_read = _ours, scenes.c.epoch == _epoch, scenes.c.first_revision <= sa.bindparam("at")
_key_as_read = sa.select(scenes.c.id).where(*_as_read).scalar_subquery()
_snapshots = (snapshots.c.scene == _key_as_read) & (snapshots.c.size > 0)
_between = (commits.c.revision > sa.bindparam("at")) & (
    commits.c.revision <= sa.bindparam("through")
)
_one = sa.literal_column("1", sa.Integer)

_earlier = (
    sa.select(commits.c.revision)
    .where(commits.c.scene == _key, commits.c.run_id == sa.bindparam("run"))
    .scalar_subquery()
)

_SCENE = sa.select(scenes).where(_ours)
_LOCKED_SCENE = _SCENE.with_for_update()
_SHARED_SCENE = _SCENE.with_for_update(read=True, key_share=True)
_FIND = PreparedStatement(sa.select(_earlier).where(_ours))
# Every edit runs `_POSITION` and `_CLAIM`. Each is tried first with a cheaper condition, which
# holds if this process is up to date.
_conditions = (
    (scenes.c.id == _key) & (scenes.c.revision == _revision) & (scenes.c.stamp == _stamp),
    _ours,
)
_POSITION = [
    PreparedStatement(
        sa.select(scenes.c.revision, scenes.c.epoch, scenes.c.first_revision).where(each)
    )
    for each in _conditions
]
_CLAIM = [
    PreparedStatement(
        scenes.update()
        .where(each)
        .values(revision=scenes.c.revision + _one, stamp=sa.bindparam("next", type_=sa.BigInteger))
        .returning(scenes.c.revision - _one, scenes.c.epoch, scenes.c.has_outbox, _earlier)
    )
    for each in _conditions
]
_CHANGES = (
    sa.select(
        commits.c.revision, commits.c.epoch, commits.c.layout, commits.c.stamp, commits.c.changes
    )
    .where(commits.c.scene == _key_as_read, _between)
    .order_by(commits.c.revision)
)
_COMMITS = _CHANGES.add_columns(commits.c.run_id, commits.c.details)
_cost = sa.func.length(commits.c.changes) + sa.literal_column(str(ROW_COST), sa.Integer)
_WEIGHT = PreparedStatement(
    sa.select(sa.func.sum(_cost)).where(commits.c.scene == _our_key, _between)
)
_HEADERS = sa.select(*(column for column in snapshots.c if column.name != "value"))
_SNAPSHOTS = _HEADERS.where(_snapshots, snapshots.c.revision >= sa.bindparam("at")).order_by(
    snapshots.c.revision, snapshots.c.epoch
)
_HEADER = _HEADERS.limit(1)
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
_PIECES = (
    sa.select(pieces.c.text)
    .where(pieces.c.scene == _key_as_read, pieces.c.revision == sa.bindparam("at"))
    .where(pieces.c.token == sa.bindparam("of"))
    .order_by(pieces.c.number)
)
_HAS_COMMIT = sa.select(_has_mark(commits))
_LACKS_ROWS = "The Scene was deleted, or the database lacks rows of its history or holds another"
_ADD_COMMIT = PreparedStatement(commits.insert(), has_rows=False)


class Claim(NamedTuple):
    """The Scene's row as a writer finds it, once it holds the lock."""

    revision: int
    epoch: int
    outbox: bool
    earlier: int | None
    """The revision at which this Run ID has committed already."""


class Mark(NamedTuple):
    """A commit that a process has seen: the `id` of its Scene's row, its revision and its stamp."""

    key: int
    known_revision: int
    known_stamp: int


class Rewritten(Exception):
    """A prune, an erase or a new epoch has come between two reads, so they must start again."""

    def __init__(self, first_revision: int) -> None:
        self.first_revision = first_revision


class Log:
    """One Scene's rows. Each method fails as `store_damaged` if the history lacks `mark`.

    `connected` runs a function on a connection. It is usually `Database.read`, so that no
    connection is held while rows are decoded. Given an `epoch`, the history can be read only while
    that epoch lasts.
    """

    def __init__(
        self,
        connected: Callable[[Callable[[sa.Connection], Any]], Any],
        mark: Mark,
        epoch: int | None = None,
    ) -> None:
        self.connected, self.mark, self.epoch = connected, mark, epoch

    def within(self, transaction: sa.Connection) -> "Log":
        """The same log, with its statements run in an open transaction."""
        return Log(lambda work: work(transaction), self.mark, self.epoch)

    def _all(self, statement: sa.Executable, **values: object) -> Sequence[Row]:
        values |= self.mark._asdict() | {"pinned": self.epoch}
        rows: Sequence[Row] = self.connected(lambda c: c.execute(statement, values).all())
        return rows

    def _first(self, statement: sa.Executable, **values: object) -> Row:
        return next(iter(self._all(statement, **values)), None)

    def _prepared(self, *statements: PreparedStatement, **values: object) -> Row:
        """The row of the first statement that gives one."""
        values["key"], values["known_revision"], values["known_stamp"] = self.mark

        def run(connection: sa.Connection) -> Row:
            for statement in statements:
                if row := statement.run(connection, values):
                    return row
            return None

        return _present(self.connected(run))

    def scene(self, *, lock: bool = False) -> Row:
        return _present(self._first(_LOCKED_SCENE if lock else _SCENE))

    def lock_history(self, revision: int, *, share: bool) -> Row:
        """Make erases and prunes wait for this transaction, and return the Scene's row.

        Raises `Rewritten` if one has outdated `revision` already. With `share`, commits go on
        meanwhile, where the database allows that.
        """
        if share:  # the row is read afterwards, since this may have waited for an erase
            self._all(_SHARED_SCENE)
        self._check(scene := self.scene(lock=not share), revision)
        return scene

    def position(self) -> Row:
        """The Scene's latest revision, its epoch and its oldest revision."""
        return self._prepared(*_POSITION)

    def find(self, run_id: str) -> int | None:
        revision: int | None = self._prepared(_FIND, run=run_id)[0]
        return revision

    def claim(self, run_id: str, stamp: int) -> Claim:
        """Lock the Scene and take its next revision."""
        claim = Claim(*self._prepared(*_CLAIM, run=run_id, next=stamp))
        if claim.earlier is None and claim.revision != self.mark.known_revision:
            # PostgreSQL looked for the Run ID before it waited for the lock, and so missed the
            # commit of whoever held it.
            return claim._replace(earlier=self.find(run_id))
        return claim

    def is_ours(self, claim: Claim, sent: Mark) -> bool:
        """Whether the Run ID's earlier commit is the one whose COMMIT went unanswered.

        Another process may have committed the same Run ID while this one was cut off.
        """
        return claim.earlier == sent.known_revision and bool(
            Log(self.connected, sent)._first(_HAS_COMMIT)[0]
        )

    def add_commit(self, **columns: object) -> None:
        """Insert a commit. Call `claim` first, which checks the mark and takes the lock."""
        columns["scene"] = self.mark.key
        self.connected(lambda connection: _ADD_COMMIT.run(connection, columns))

    def commits(self, after: int, through: int, *, details: bool = False) -> Sequence[Row]:
        if after >= through:
            return ()
        rows = self._all(_COMMITS if details else _CHANGES, at=after, through=through)
        return rows if len(rows) == through - after else self._raise_missing(after)

    def weight(self, after: int, through: int) -> int:
        return int(self._prepared(_WEIGHT, at=after, through=through)[0] or 0)

    def snapshots(self) -> Sequence[Row]:
        """Oldest first, without their values."""
        return self._all(_SNAPSHOTS, at=self.scene().first_revision)

    def snapshot_before(self, revision: int, epoch: int) -> Row:
        """The latest snapshot up to a revision and an epoch, without its value."""
        return self._first(_SNAPSHOT_BEFORE, at=revision, of=epoch) or self._raise_missing(revision)

    def snapshot_after(self, revision: int, upgrades: int) -> Row | None:
        return self._first(_SNAPSHOT_AFTER, at=revision, of=upgrades)

    def value_of(self, snapshot: Row) -> str:
        at = snapshot.revision
        rows = [*self._all(_PIECES, at=at, of=snapshot.pieces)] if snapshot.pieces else []
        text = "".join(row[0] for row in (*rows, *self._all(_VALUE, at=at, of=snapshot.epoch)))
        return text if len(text) == snapshot.size else self._raise_missing(at)

    def _raise_missing(self, revision: int) -> NoReturn:
        """Rows are missing. That is `Rewritten` after an erase or a prune, and otherwise damage."""
        self._check(self.scene(), revision)
        raise damaged(_LACKS_ROWS)

    def _check(self, scene: Row, revision: int) -> None:
        if self.epoch not in (None, scene.epoch) or revision < scene.first_revision:
            raise Rewritten(scene.first_revision)


def expired(revision: int, first: int) -> HistoryExpired:
    return HistoryExpired(
        f"Revision {revision} is older than this Scene's history, which starts at {first}. "
        "Read the Scene again."
    )


def _present(found: Any) -> Any:
    if found is None:
        raise damaged(_LACKS_ROWS)
    return found
