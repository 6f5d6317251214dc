"""LangGraph's checkpoints. Times are Unix seconds."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    UniqueConstraint,
    text,
)

from agent.db.schema import metadata
from agent.db.schema.journal import threads
from agent.db.sql import AnyText, Now

# The kinds of row in `checkpoints`.
CHECKPOINT, WRITE, VALUE = range(3)
# Sorts as Python does, whatever the database's locale: the greatest id is the latest.
_SortedText = AnyText().with_variant(AnyText(collation="C"), "postgresql")

checkpoint_threads = Table(
    "turnkeep_checkpoint_threads",
    metadata,
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE"), primary_key=True),
    # Random, and the thread's name in Redis: no other thread of any database has it.
    Column("token", BigInteger, nullable=False),
    # Goes up whenever pruning removes values.
    Column("generation", Integer, nullable=False),
    UniqueConstraint("thread", "generation"),
)

# One table for checkpoints, their pending writes and the values that both refer to, so that any
# put is one statement.
checkpoints = Table(
    "turnkeep_checkpoints",
    metadata,
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE"), primary_key=True),
    Column("at", Double, nullable=False, server_default=Now()),
    Column("generation", Integer),
    Column("kind", SmallInteger, primary_key=True, autoincrement=False),
    Column("ns", _SortedText, primary_key=True),
    # The checkpoint's id, or a value's digest.
    Column("id", _SortedText, primary_key=True),
    # Which write this is: its index and its task. Empty in the other kinds.
    Column("slot", _SortedText, primary_key=True),
    Column("run_id", AnyText),
    Column("data", LargeBinary, nullable=False),
    # Invariant "no dangling value": a row that refers to values names the generation in which its
    # writer knew them to be stored. If some have been removed since, the row is refused.
    ForeignKeyConstraint(
        ["thread", "generation"],
        [checkpoint_threads.c.thread, checkpoint_threads.c.generation],
        onupdate="CASCADE",
        ondelete="CASCADE",
    ),
    Index(
        "turnkeep_checkpoints_runs",
        "run_id",
        sqlite_where=text("run_id IS NOT NULL"),
        postgresql_where=text("run_id IS NOT NULL"),
    ),
)
