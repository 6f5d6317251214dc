"""The web pages that each thread has read."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    thread = sa.ForeignKey("turnkeep_threads.key", ondelete="CASCADE")
    op.create_table(
        "turnkeep_web_pages",
        sa.Column("thread", sa.BigInteger, thread, primary_key=True),
        sa.Column("page", sa.Text, primary_key=True),
        sa.Column("fetched_at", sa.Double, nullable=False, server_default=Now()),
        sa.Column("cut", sa.Integer, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "turnkeep_web_redirects",
        sa.Column("thread", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("origin", sa.Text, primary_key=True),
        sa.Column("page", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["thread", "page"],
            ["turnkeep_web_pages.thread", "turnkeep_web_pages.page"],
            ondelete="CASCADE",
        ),
    )
    op.create_index("turnkeep_web_redirects_by_page", "turnkeep_web_redirects", ["thread", "page"])
