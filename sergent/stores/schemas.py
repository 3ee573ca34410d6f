"""The SQL tables of policies, sessions, the queue, proposals, web Runs and file versions.

Most are used by packages above this one. They are defined here so that `SqlStore.create_tables` can
create them all.
"""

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

proposals = sa.Table(
    "sergent_proposals",
    sa.MetaData(),
    sa.Column("scene_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),  # seconds since 1970
    sa.Column("ends_at", sa.Double),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger),
    sa.Column("body", sa.Text),
    sa.Index("sergent_proposals_by_status", "scene_id", "status"),
    sa.Index("sergent_proposals_by_end", "scene_id", "ends_at"),
)
PROPOSALS = Schema("proposals", 1, proposals.metadata)

web_runs = sa.Table(
    "sergent_web_runs",
    sa.MetaData(),
    sa.Column("scene_id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("session_id", sa.Text),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("ends_at", sa.Double, nullable=False),
    sa.Column("is_settled", sa.Boolean, nullable=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("held_until", sa.Double, nullable=False),
    sa.Column("orders", sa.Text, nullable=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Index("sergent_web_runs_by_end", "scene_id", "is_settled", "ends_at"),
)
WEB_RUNS = Schema("web_runs", 1, web_runs.metadata)

file_versions = sa.Table(
    "sergent_file_versions",
    sa.MetaData(),
    sa.Column("origin", sa.Text, primary_key=True),  # identifies the folder's history
    sa.Column("file", sa.Text, primary_key=True),  # a digest of its path
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("start", sa.BigInteger, nullable=False),  # the last version that is stored whole
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),  # as JSON: the text, or splices to the last version
)
FOLDERS = Schema("folders", 1, file_versions.metadata)


def has_table(connection: sa.Connection, table: sa.Table) -> bool:
    """Whether the table exists. Each of these is created only when it is first needed."""
    return sa.inspect(connection).has_table(table.name)
