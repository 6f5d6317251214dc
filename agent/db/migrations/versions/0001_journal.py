"""Threads, the journal and the ledger."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now, RowKey

revision = "0001"
down_revision = None

LEDGER = """
CREATE VIEW tool_call_ledger AS
SELECT t.thread_id, t.user_id,
       (SELECT min(f.turn) FROM turnkeep_journal f
        WHERE f.call_key = j.call_key AND f.thread = j.thread) AS turn,
       j.call_key, j.call_id, j.tool, j.effect, j.arguments, j.arguments_hash,
       j.status, j.attempts, j.started_at, j.finished_at,
       CASE WHEN j.status = 'done' THEN j.content END AS result,
       CASE WHEN j.status <> 'done' THEN j.content END AS error,
       j.decided_by, j.seq <= t.copied_through AS inherited, j.at AS updated_at, j.thread, j.seq
FROM turnkeep_journal j JOIN turnkeep_threads t ON t.key = j.thread
WHERE j.call_key IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM turnkeep_journal n
    WHERE n.call_key = j.call_key AND n.seq > j.seq AND n.thread = j.thread)
"""


def upgrade() -> None:
    op.create_table(
        "turnkeep_threads",
        sa.Column("key", RowKey, primary_key=True),
        sa.Column("thread_id", sa.Text, nullable=False, unique=True),
        sa.Column("user_id", sa.Text),
        sa.Column("lineage", sa.BigInteger),
        sa.Column("copied_through", sa.Integer, nullable=False, server_default="0"),
        sa.Column("created_at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("lease_renewed_until", sa.Double),
        sqlite_autoincrement=True,
    )
    op.create_index("turnkeep_threads_by_user", "turnkeep_threads", ["user_id", "key"])
    thread = sa.ForeignKey("turnkeep_threads.key", ondelete="CASCADE")
    op.create_table(
        "turnkeep_journal",
        sa.Column("thread", sa.BigInteger, thread, primary_key=True),
        sa.Column("writer", sa.BigInteger, nullable=False),
        sa.Column("at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("base", sa.Integer, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False, server_default=sa.true()),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("lease_seconds", sa.Double),
        sa.Column("run_id", sa.Text),
        sa.Column("message_id", sa.Text),
        sa.Column("revision", sa.Integer),
        sa.Column("content", sa.Text),
        sa.Column("extras", sa.LargeBinary),
        sa.Column("call_key", sa.Text),
        sa.Column("call_id", sa.Text),
        sa.Column("tool", sa.Text),
        sa.Column("effect", sa.Text),
        sa.Column("arguments", sa.Text),
        sa.Column("arguments_hash", sa.Text),
        sa.Column("status", sa.Text),
        sa.Column("attempts", sa.Integer),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("decided_by", sa.Text),
        sa.Column("details", sa.LargeBinary),
    )
    for name, columns, present, unique in [
        ("user_messages", ["thread", "message_id", "revision"], "revision", True),
        ("calls", ["call_key", "seq"], "call_key", False),
        ("runs", ["run_id"], "run_id", False),
    ]:
        where = sa.text(f"{present} IS NOT NULL")
        op.create_index(
            f"turnkeep_journal_{name}",
            "turnkeep_journal",
            columns,
            unique=unique,
            sqlite_where=where,
            postgresql_where=where,
        )
    op.execute(LEDGER)
