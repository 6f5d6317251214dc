"""Checkpoints."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now

revision = "0004"
down_revision = "0003"


def _thread() -> tuple[sa.Column[int], sa.ForeignKeyConstraint]:
    # Postgres checks foreign keys in the order they were made. This one must lock first, as an
    # erasure starts at the thread's row, or the two deadlock.
    thread = sa.ForeignKeyConstraint(["thread"], ["turnkeep_threads.key"], ondelete="CASCADE")
    return sa.Column("thread", sa.BigInteger, primary_key=True), thread


def upgrade() -> None:
    op.create_table(
        "turnkeep_checkpoint_threads",
        *_thread(),
        sa.Column("token", sa.BigInteger, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.UniqueConstraint("thread", "generation"),
    )
    sorted_text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "turnkeep_checkpoints",
        *_thread(),
        sa.Column("at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("generation", sa.Integer),
        sa.Column("kind", sa.SmallInteger, primary_key=True, autoincrement=False),
        sa.Column("ns", sorted_text, primary_key=True),
        sa.Column("id", sorted_text, primary_key=True),
        sa.Column("slot", sorted_text, primary_key=True),
        sa.Column("run_id", sa.Text),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["thread", "generation"],
            ["turnkeep_checkpoint_threads.thread", "turnkeep_checkpoint_threads.generation"],
            onupdate="CASCADE",
            ondelete="CASCADE",
        ),
    )
    of_a_run = sa.text("run_id IS NOT NULL")
    op.create_index(
        "turnkeep_checkpoints_runs",
        "turnkeep_checkpoints",
        ["run_id"],
        sqlite_where=of_a_run,
        postgresql_where=of_a_run,
    )
