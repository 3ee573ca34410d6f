"""The Runs of a Scene's web app as a SQL table, so that every process can answer for them.

One process, the *holder*, carries a Run out under a lease, and only it writes the Run's body. Any
other process passes on the user's answers as *orders*, and takes the Run over if the lease ends.
"""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.authority.proposal_table import KEPT_SECONDS
from sergent.stores.proposals import SqlProposals
from sergent.stores.schemas import PROPOSALS, WEB_RUNS, proposals, web_runs

_C = web_runs.c


class RunRow(NamedTuple):
    run_id: str
    owner: str
    session_id: str | None
    started_at: float
    ends_at: float
    """When it settled or, until then, when it will time out."""
    is_settled: bool
    holder: str
    """The process that carries the Run out. Only it may write the body."""
    held_until: float
    """When the holder's lease ends, in seconds since 1970."""
    orders: str
    """What the Run's owner has asked for, oldest first and separated by spaces.

    An order is `approve:DIGEST`, `decline:DIGEST`, `cancel` or `supersede`.
    """
    version: int
    body: str
    """What a client may read of the Run. It is empty if the query had no need of it."""


class SqlWebRuns:
    """One Scene's web Runs, in the same database as its proposals. Any call may block."""

    def __init__(self, proposals_table: SqlProposals) -> None:
        self._database, self._scene_id, self._proposals = (
            proposals_table._database,
            proposals_table._scene_id,
            proposals_table,
        )
        self._ours = _C.scene_id == self._scene_id

    def add(self, row: RunRow) -> bool:
        """Store a new Run. Returns false if another holder has its ID already."""
        insert = self._database.insert(web_runs).values(scene_id=self._scene_id, **row._asdict())

        def write(connection: sa.Connection) -> bool:
            connection.execute(insert.on_conflict_do_nothing())
            held = sa.select(_C.run_id).where(*self._held(row.run_id, row.holder))
            return connection.scalar(held) is not None

        self._database.ensure(WEB_RUNS)
        return self._database.write(write, idempotent=True)

    def get(self, run_id: str, owner: str, known_version: int = -1) -> RunRow | None:
        """The Run, if it is this owner's, without its body if that is at `known_version`."""
        body = sa.case((_C.version == known_version, ""), else_=_C.body)
        return next(iter(self._read(body, _C.run_id == run_id, _C.owner == owner)), None)

    def unsettled(self, owner: str, session_id: str | None) -> list[RunRow]:
        """The owner's unsettled Runs, oldest first, in one session or in any (`None`)."""
        within = sa.true() if session_id is None else _C.session_id == session_id
        return self._read(_C.body, _C.is_settled == sa.false(), _C.owner == owner, within)

    def without_bodies(self, run_ids: Collection[str]) -> list[RunRow]:
        return self._read(sa.literal(""), _C.run_id.in_(run_ids))

    def order(self, run_id: str, word: str) -> None:
        """Add an order for the Run's holder to obey.

        Any order but an approval also declines the Run's proposal at once. Otherwise a reviewer
        could commit it before the holder sees the order. A decline that comes after another answer
        is dropped.
        """
        where = self._ours, _C.run_id == run_id, _C.is_settled == sa.false()
        verb, _, digest = word.partition(":")
        is_no = verb != "approve" and self._database.has(PROPOSALS)

        def write(connection: sa.Connection) -> None:
            orders = connection.scalar(sa.select(_C.orders).where(*where).with_for_update())
            if orders is None or word in orders.split():
                return
            found = connection.execute(self._proposals._select(run_id)).first() if is_no else None
            if found and digest in ("", found.digest):
                is_approved = f"approve:{found.digest}" in orders
                is_first = not is_approved and self._decline(connection, run_id, found.digest)
                if verb == "decline" and not is_first:
                    return
            connection.execute(web_runs.update().where(*where).values(orders=f"{orders} {word}"))

        self._database.write(write, idempotent=True)

    def take_over(self, row: RunRow, holder: str, until: float) -> bool:
        """Take a Run whose lease has ended, and return whether that worked.

        It does not if the old holder has come back, or another process has come first, since `row`
        was read.
        """
        lapsed = (_C.holder == row.holder) & (_C.held_until <= time.time())
        is_free = (lapsed & (_C.version == row.version)) | (_C.holder == holder)
        update = web_runs.update().where(self._ours, _C.run_id == row.run_id, is_free)
        return self._write(update.values(holder=holder, held_until=until))

    def extend_lease(self, run_id: str, holder: str, until: float, commit: Any = None) -> bool:
        """Extend the lease on one Run, and return whether `holder` still has it.

        Given a `PendingCommit`, this runs in that commit's transaction, so nobody can take the Run
        over until the commit has ended.
        """
        update = web_runs.update().where(*self._held(run_id, holder)).values(held_until=until)
        return bool(commit.transaction.execute(update).rowcount) if commit else self._write(update)

    def renew(self, holders: Collection[str], until: float) -> None:
        """Extend the leases on all the unsettled Runs of these holders."""
        where = self._ours, _C.is_settled == sa.false(), _C.holder.in_(holders), _C.held_until > 0
        self._write(web_runs.update().where(*where).values(held_until=until))

    def save(
        self, run_id: str, holder: str, version: int, body: str, *, keep: int | None = None
    ) -> bool:
        """Store a newer body, and return whether `holder` still has the Run.

        With `keep` the Run is marked as settled, and all but the latest `keep` settled Runs are
        deleted.
        """

        def write(connection: sa.Connection) -> bool:
            held, values = self._held(run_id, holder), {"version": version, "body": body}
            values |= {} if keep is None else {"is_settled": True, "ends_at": time.time()}
            update = web_runs.update().where(*held, _C.version < version).values(values)
            if not connection.execute(update).rowcount:
                return connection.scalar(sa.select(_C.run_id).where(*held)) is not None
            if drops_patch:  # `_decline` left the Patch in place until now
                declined = *self._proposals._named(run_id), proposals.c.status == "declined"
                connection.execute(proposals.update().where(*declined).values(body=None))
            if keep is not None:
                self._prune(connection, keep)
            return True

        drops_patch = keep is not None and self._database.has(PROPOSALS)
        return self._database.write(write, idempotent=True)

    def remove(self, run_id: str, holder: str) -> None:
        self._write(web_runs.delete().where(*self._held(run_id, holder)))

    def _decline(self, connection: sa.Connection, run_id: str, digest: str) -> bool:
        """Keep the Patch until the Run settles, since a process that takes over audits it."""
        waits = *self._proposals._waits(), proposals.c.id == run_id, proposals.c.digest == digest
        update = proposals.update().where(*waits).values(status="declined", ends_at=time.time())
        return bool(connection.execute(update).rowcount)

    def _prune(self, connection: sa.Connection, keep: int) -> None:
        settled = self._ours, _C.is_settled == sa.true()
        latest_first = sa.select(_C.ends_at).where(*settled).order_by(_C.ends_at.desc())
        long_ago = time.time() - KEPT_SECONDS
        last_kept = connection.scalar(latest_first.offset(keep - 1).limit(1)) or long_ago
        connection.execute(web_runs.delete().where(*settled, _C.ends_at < max(last_kept, long_ago)))
        abandoned = self._ours, _C.is_settled == sa.false(), _C.ends_at < long_ago
        connection.execute(web_runs.delete().where(*abandoned))

    def _held(self, run_id: str, holder: str) -> list[sa.ColumnElement[bool]]:
        return [self._ours, _C.run_id == run_id, _C.holder == holder]

    def _read(self, body: sa.ColumnElement[str], *where: sa.ColumnElement[bool]) -> list[RunRow]:
        if not self._database.has(WEB_RUNS):
            return []
        columns = [body if name == "body" else _C[name] for name in RunRow._fields]
        query = sa.select(*columns).where(self._ours, *where).order_by(_C.started_at)
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return [RunRow._make(row) for row in rows]

    def _write(self, statement: sa.Update | sa.Delete) -> bool:
        """Run the statement, and return whether it changed a row."""
        return self._database.write(
            lambda connection: bool(connection.execute(statement).rowcount), idempotent=True
        )
