"""The text index, and the knowledge base's documents."""

import sqlalchemy as sa
from alembic import op

from agent.db.sql import Now, RowKey

revision = "0002"
down_revision = "0001"


def _key(name: str, kind: type[sa.Integer] = sa.BigInteger) -> sa.Column[int]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _owner(table: str, **columns: str) -> sa.ForeignKeyConstraint:
    targets = [f"turnkeep_{table}.{target}" for target in columns.values()]
    return sa.ForeignKeyConstraint(list(columns), targets, ondelete="CASCADE")


def _index_where_set(table: str, column: str, columns: list[str]) -> None:
    is_set = sa.text(f"{column} IS NOT NULL")
    op.create_index(
        f"{table}_by_{column}", table, columns, sqlite_where=is_set, postgresql_where=is_set
    )


def upgrade() -> None:
    op.create_table(
        "turnkeep_index_collections",
        _key("key"),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("thread", sa.BigInteger),
        sa.Column("counter", sa.Integer, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        _owner("threads", thread="key"),
    )
    _index_where_set("turnkeep_index_collections", "thread", ["thread"])
    op.create_table(
        "turnkeep_index_passages",
        _key("collection"),
        sa.Column("thread", sa.BigInteger),
        _key("number", sa.Integer),
        sa.Column("seq", sa.Integer),
        sa.Column("start", sa.Integer, nullable=False),
        sa.Column("stop", sa.Integer, nullable=False),
        sa.Column("source", sa.Text),
        sa.Column("heading", sa.Text),
        sa.Column("text", sa.Text),
        sa.CheckConstraint(
            "(text IS NULL) = (seq IS NOT NULL AND thread IS NOT NULL)", name="turnkeep_said_once"
        ),
        _owner("index_collections", collection="key"),
        _owner("threads", thread="key"),
    )
    _index_where_set("turnkeep_index_passages", "thread", ["thread"])
    _index_where_set("turnkeep_index_passages", "source", ["collection", "source"])
    op.create_table(
        "turnkeep_index_segments",
        _key("collection"),
        _key("key"),
        sa.Column("weight", sa.Integer, nullable=False),
        sa.Column("buckets", sa.Integer, nullable=False),
        sa.Column("roster", sa.LargeBinary, nullable=False),
        _owner("index_collections", collection="key"),
    )
    op.create_table(
        "turnkeep_index_blocks",
        _key("collection"),
        _key("segment"),
        _key("bucket", sa.Integer),
        sa.Column("postings", sa.LargeBinary, nullable=False),
        _owner("index_segments", collection="collection", segment="key"),
    )
    op.create_table(
        "turnkeep_index_models",
        sa.Column("key", RowKey, primary_key=True),
        sa.Column("probe", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turnkeep_index_vectors",
        _key("collection"),
        _key("number", sa.Integer),
        sa.Column("model", sa.BigInteger, nullable=False),
        sa.Column("serial", sa.Integer, nullable=False),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        _owner("index_passages", collection="collection", number="number"),
    )
    op.create_index(
        "turnkeep_index_vectors_by_age", "turnkeep_index_vectors", ["collection", "model", "serial"]
    )
    op.create_table(
        "turnkeep_documents",
        sa.Column("document_id", sa.Text, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("chunks", sa.Integer, nullable=False),
        sa.Column("added_at", sa.Double, nullable=False, server_default=Now()),
    )
