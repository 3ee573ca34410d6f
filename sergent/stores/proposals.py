"""A Scene's proposals as a SQL table."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from sergent.authority.proposal_table import KEPT_SECONDS, ProposalRow, check_room
from sergent.stores.database.database import Database
from sergent.stores.schemas import PROPOSALS, proposals

_COLUMNS = [proposals.c[name] for name in ProposalRow._fields]


class SqlProposals:
    """The `ProposalTable` of a stored Scene. That protocol says what each method does."""

    def __init__(self, database: Database, scene_id: str) -> None:
        self._database, self._scene_id = database, scene_id
        self._ours = proposals.c.scene_id == scene_id

    def add(self, row: ProposalRow) -> ProposalRow:
        def write(connection: sa.Connection) -> ProposalRow:
            now = time.time()
            connection.execute(
                proposals.delete().where(self._ours, proposals.c.ends_at < now - KEPT_SECONDS)
            )
            insert = self._database.insert(proposals).values(scene_id=self._scene_id, **values)
            if not connection.scalar(insert.on_conflict_do_nothing().returning(proposals.c.id)):
                stored = connection.execute(self._select(row.id).with_for_update()).one()
                if not (old := ProposalRow._make(stored).as_of(now)).gives_way_to(row):
                    return old
                connection.execute(proposals.update().where(*self._named(row.id)).values(values))
            others = sa.select(proposals.c.author).where(*self._waits(), proposals.c.id != row.id)
            check_room([*connection.scalars(others)], row.author)
            return row

        values = row._asdict()
        self._database.ensure(PROPOSALS)
        return self._database.write(write, idempotent=True)

    def get(self, id: str) -> ProposalRow | None:
        return next(iter(self._read(self._select(id))), None)

    def without_bodies(self, ids: Collection[str]) -> list[ProposalRow]:
        """These proposals without their Patches, which makes the query cheap enough to poll."""
        columns = [sa.null() if each is proposals.c.body else each for each in _COLUMNS]
        return self._read(sa.select(*columns).where(self._ours, proposals.c.id.in_(ids)))

    def waiting(self, author: str | None) -> list[ProposalRow]:
        query = sa.select(*_COLUMNS).where(*self._waits())
        query = query if author is None else query.where(proposals.c.author == author)
        return self._read(query.order_by(proposals.c.created_at, proposals.c.id))

    def answer(self, id: str, digest: str, revision: int | None, commit: Any = None) -> bool:
        status = "declined" if revision is None else "committed"
        update = (
            proposals.update()
            .where(*self._waits(), proposals.c.id == id, proposals.c.digest == digest)
            .values(status=status, revision=revision, ends_at=time.time(), body=None)
        )

        def write(connection: sa.Connection) -> bool:
            return bool(connection.execute(update).rowcount)

        return write(commit.transaction) if commit else self._database.write(write)

    def _named(self, id: str) -> list[sa.ColumnElement[bool]]:
        return [self._ours, proposals.c.id == id]

    def _select(self, id: str) -> sa.Select[Any]:
        return sa.select(*_COLUMNS).where(*self._named(id))

    def _waits(self) -> list[sa.ColumnElement[bool]]:
        """The conditions that select this Scene's proposals that are unanswered and not expired."""
        in_time = sa.or_(proposals.c.ends_at.is_(None), proposals.c.ends_at > time.time())
        return [self._ours, proposals.c.status == "waiting", in_time]

    def _read(self, query: sa.Select[Any]) -> list[ProposalRow]:
        if not self._database.has(PROPOSALS):
            return []
        rows = self._database.read(lambda connection: connection.execute(query).all())
        return [ProposalRow._make(row).as_of(time.time()) for row in rows]
