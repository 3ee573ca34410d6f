"""The tables of the layers that are built on a store. They are here for `create_tables`."""

import sqlalchemy as sa

from sergent.stores.database.database import Schema

_policy = sa.MetaData()
grants = sa.Table(
    "sergent_grants",
    _policy,
    sa.Column("principal_key", sa.Text, primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text),
)
audit = sa.Table(
    "sergent_audit",
    _policy,
    sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("tenant_key", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, index=True),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("sergent_audit_by_tenant", "tenant_key", "position"),
)
POLICY = Schema("policy", 1, _policy)

sessions = sa.Table(
    "sergent_sessions",
    sa.MetaData(),
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)
SESSIONS = Schema("sessions", 1, sessions.metadata)

queued_runs = sa.Table(
    "sergent_queued_runs",
    sa.MetaData(),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("progress", sa.Text),
    sa.Column("cancel", sa.Boolean, nullable=False, default=False),
)
QUEUE = Schema("queue", 1, queued_runs.metadata)
