"""Grants and the audit trail as SQL tables."""

import json

import sqlalchemy as sa

from sergent.ids import derived_id
from sergent.policy.audit import AuditEntry, auditing
from sergent.policy.grants import Grant, Principal, grant_as_json
from sergent.stores.database.database import Database
from sergent.stores.schemas import POLICY, audit, grants


def _key(*names: str | None) -> str:
    """Hash the names to a fixed length, since a database limits the length of an index's keys."""
    return derived_id("key", json.dumps(names))


class SqlRecords:
    """`PolicyRecords` on one connection. With `locks`, reading a grant also locks its row."""

    schema = POLICY

    def __init__(self, database: Database, connection: sa.Connection, *, locks: bool) -> None:
        self._database = database
        self._connection = connection
        self._locks = locks

    def grant(self, principal: Principal) -> tuple[Grant | None, int]:
        query = sa.select(grants).where(
            grants.c.principal_key == _key(principal.tenant, principal.id)
        )
        if self._locks:
            self._make_row(principal)
            query = query.with_for_update(read=True)
        row = self._connection.execute(query).first()
        if row is None or row.body is None:
            return None, 0
        return Grant(**json.loads(row.body)), row.version

    def replace_grant(
        self, principal: Principal, grant: Grant, version: int, entry: AuditEntry
    ) -> bool:
        replaced = self._connection.execute(
            grants.update()
            .where(grants.c.principal_key == self._make_row(principal))
            .where(grants.c.version == version)
            .values(version=version + 1, body=json.dumps(grant_as_json(grant)))
        ).rowcount
        if replaced:
            with auditing():
                self.append(entry)
        return bool(replaced)

    def append(self, entry: AuditEntry) -> None:
        row = {
            "id": entry.id,
            "tenant_key": _key(entry.tenant),
            "digest": entry.digest,
            "body": entry.model_dump_json(exclude={"position"}),
        }
        insert = self._database.insert(audit).on_conflict_do_nothing(index_elements=["id"])
        self._connection.execute(insert, row)

    def entries_about(self, digest: str) -> list[AuditEntry]:
        return self._entries(None, audit.c.digest == digest)

    def trail(self, tenant: str | None, after: int, limit: int) -> list[AuditEntry]:
        return self._entries(limit, audit.c.tenant_key == _key(tenant), audit.c.position > after)

    def _entries(self, limit: int | None, *conditions: sa.ColumnElement[bool]) -> list[AuditEntry]:
        query = sa.select(audit).where(*conditions).order_by(audit.c.position).limit(limit)
        rows = self._connection.execute(query)
        return [AuditEntry(**json.loads(row.body), position=row.position) for row in rows]

    def _make_row(self, principal: Principal) -> str:
        """Make sure that the principal has a row, and return its key.

        Only a row that exists can be locked, and a first grant may revoke what the default allowed.
        """
        key = _key(principal.tenant, principal.id)
        insert = self._database.insert(grants).on_conflict_do_nothing()
        self._connection.execute(insert, {"principal_key": key, "version": 0})
        return key
