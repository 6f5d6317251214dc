"""The text index: collections of passages, their packed postings, and their embeddings."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    Table,
)

from agent.db.schema import metadata
from agent.db.schema.journal import threads
from agent.db.sql import AnyText, RowKey, sparse_index

collections = Table(
    "turnkeep_index_collections",
    metadata,
    # Invariant "one writer a collection": every change first updates this row, which locks it.
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("name", AnyText, nullable=False, unique=True),
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE")),
    # Numbers passages and vectors, in the order of their commits.
    Column("counter", Integer, nullable=False),
    # Random, and new with each change.
    Column("version", BigInteger, nullable=False),
    sparse_index("turnkeep_index_collections_by_thread", "thread", where="thread IS NOT NULL"),
)


def _collection() -> Column[int]:
    owner = ForeignKey(collections.c.key, ondelete="CASCADE")
    return Column("collection", BigInteger, owner, primary_key=True)


passages = Table(
    "turnkeep_index_passages",
    metadata,
    _collection(),
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE")),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("seq", Integer),
    Column("start", Integer, nullable=False),
    Column("stop", Integer, nullable=False),
    Column("source", AnyText),
    Column("heading", AnyText),
    Column("text", AnyText),
    # Invariant "said once": a passage holds its text, or points at the journal row that does.
    CheckConstraint(
        "(text IS NULL) = (seq IS NOT NULL AND thread IS NOT NULL)", name="turnkeep_said_once"
    ),
    sparse_index("turnkeep_index_passages_by_thread", "thread", where="thread IS NOT NULL"),
    sparse_index(
        "turnkeep_index_passages_by_source", "collection", "source", where="source IS NOT NULL"
    ),
)

# The inverted index of some passages; agent/retrieval/postings.py has the formats.
segments = Table(
    "turnkeep_index_segments",
    metadata,
    _collection(),
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("weight", Integer, nullable=False),
    Column("buckets", Integer, nullable=False),
    Column("roster", LargeBinary, nullable=False),
)

blocks = Table(
    "turnkeep_index_blocks",
    metadata,
    Column("collection", BigInteger, primary_key=True, autoincrement=False),
    Column("segment", BigInteger, primary_key=True, autoincrement=False),
    Column("bucket", Integer, primary_key=True, autoincrement=False),
    Column("postings", LargeBinary, nullable=False),
    ForeignKeyConstraint(
        ["collection", "segment"], [segments.c.collection, segments.c.key], ondelete="CASCADE"
    ),
)

# An embedding model, known by what it makes of one fixed sentence.
models = Table(
    "turnkeep_index_models",
    metadata,
    Column("key", RowKey, primary_key=True),
    Column("probe", LargeBinary, nullable=False),
)

vectors = Table(
    "turnkeep_index_vectors",
    metadata,
    Column("collection", BigInteger, primary_key=True, autoincrement=False),
    Column("number", Integer, primary_key=True, autoincrement=False),
    # Invariant "like with like": a vector is compared only with those of its own model.
    Column("model", BigInteger, nullable=False),
    Column("serial", Integer, nullable=False),
    Column("vector", LargeBinary, nullable=False),
    ForeignKeyConstraint(
        ["collection", "number"], [passages.c.collection, passages.c.number], ondelete="CASCADE"
    ),
    Index("turnkeep_index_vectors_by_age", "collection", "model", "serial"),
)
