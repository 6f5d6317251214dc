"""Evaluation runs, their cases and results, and pinned baselines."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now, RowKey

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "turnkeep_eval_runs",
        sa.Column("id", RowKey, primary_key=True),
        sa.Column("case_set", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("setup", sa.Text, nullable=False),
        sa.Column("summary", sa.Text),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("finished_at", sa.Double),
        sa.Column("alive_until", sa.Double, nullable=False),
        sa.Column("holder", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("turnkeep_eval_runs_by_case_set", "turnkeep_eval_runs", ["case_set", "id"])
    run = sa.ForeignKey("turnkeep_eval_runs.id", ondelete="CASCADE")
    op.create_table(
        "turnkeep_eval_cases",
        sa.Column("run", sa.BigInteger, run, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("definition", sa.Text, nullable=False),
        sa.Column("claimed", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_index(
        "turnkeep_eval_cases_by_fingerprint", "turnkeep_eval_cases", ["run", "fingerprint"]
    )
    op.create_table(
        "turnkeep_eval_results",
        sa.Column("run", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("result", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["run", "position"],
            ["turnkeep_eval_cases.run", "turnkeep_eval_cases.position"],
            ondelete="CASCADE",
        ),
    )
    op.create_table(
        "turnkeep_eval_baselines",
        sa.Column("case_set", sa.Text, primary_key=True),
        sa.Column("run", sa.BigInteger, sa.ForeignKey("turnkeep_eval_runs.id"), nullable=False),
    )
