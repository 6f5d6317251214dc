"""Profile facts and memory's bookmarks."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now, RowKey

revision = "0006"
down_revision = "0005"


def _thread() -> sa.ForeignKey:
    return sa.ForeignKey("turnkeep_threads.key", ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "turnkeep_facts",
        sa.Column("key", RowKey, primary_key=True),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("field", sa.Text, nullable=False),
        sa.Column("value", sa.Text),
        sa.Column("thread", sa.BigInteger, _thread()),
        sa.Column("seq", sa.Integer),
        sa.Column("stated_at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("learned_at", sa.Double, nullable=False, server_default=Now()),
        sa.CheckConstraint("(thread IS NULL) = (seq IS NULL)", name="turnkeep_fact_has_source"),
    )
    op.create_index("turnkeep_facts_by_user", "turnkeep_facts", ["user_id", "field"])
    op.create_index("turnkeep_facts_by_thread", "turnkeep_facts", ["thread"])
    op.create_table(
        "turnkeep_bookmarks",
        sa.Column("thread", sa.BigInteger, _thread(), primary_key=True),
        sa.Column("reader", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
    )
