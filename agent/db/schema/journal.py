"""Threads, their journal, and the ledger's view of it. Times are Unix seconds."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    true,
)

from agent.db.schema import metadata
from agent.db.sql import AnyText, Now, RowKey, sparse_index

threads = Table(
    "turnkeep_threads",
    metadata,
    # Invariant "erasure fences": a key is never reused, and all that a thread holds refers to it
    # with ON DELETE CASCADE. So one DELETE erases a thread, and its running turn can add nothing.
    Column("key", RowKey, primary_key=True),
    Column("thread_id", AnyText, nullable=False, unique=True),
    Column("user_id", AnyText),
    # Shared by a thread and its copies: positions in the journal mean the same in all of them.
    Column("lineage", BigInteger),
    Column("copied_through", Integer, nullable=False, server_default="0"),
    Column("created_at", Double, nullable=False, server_default=Now()),
    Column("lease_renewed_until", Double),
    Index("turnkeep_threads_by_user", "user_id", "key"),
    sqlite_autoincrement=True,
)


journal = Table(
    "turnkeep_journal",
    metadata,
    # Invariant "one history": a writer appends at the position after the last that it has seen.
    # One that has missed anything, such as its own replacement, collides with this key.
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE"), primary_key=True),
    Column("writer", BigInteger, nullable=False),
    Column("at", Double, nullable=False, server_default=Now()),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    # The thread after this record, so that its last record says how it stands and where to load.
    Column("turn", Integer, nullable=False),
    Column("base", Integer, nullable=False),
    Column("phase", Text, nullable=False),
    # False off the live branch. The only column that is ever updated.
    Column("live", Boolean, nullable=False, server_default=true()),
    Column("kind", Text, nullable=False),
    Column("lease_seconds", Double),
    Column("run_id", AnyText),
    Column("message_id", AnyText),
    Column("revision", Integer),
    Column("content", AnyText),
    Column("extras", LargeBinary),
    # A record of a call holds its whole ledger entry; the latest one stands.
    Column("call_key", Text),
    Column("call_id", AnyText),
    Column("tool", AnyText),
    Column("effect", Text),
    Column("arguments", AnyText),
    Column("arguments_hash", Text),
    Column("status", Text),
    Column("attempts", Integer),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("decided_by", AnyText),
    Column("details", LargeBinary),
    # Invariant "a resend is never a new turn": an id comes back only as a deliberate revision.
    sparse_index(
        "turnkeep_journal_user_messages",
        *("thread", "message_id", "revision"),
        where="revision IS NOT NULL",
        unique=True,
    ),
    sparse_index("turnkeep_journal_calls", "call_key", "seq", where="call_key IS NOT NULL"),
    sparse_index("turnkeep_journal_runs", "run_id", where="run_id IS NOT NULL"),
)

# A view, so it stays out of `metadata`.
tool_call_ledger = Table(
    "tool_call_ledger",
    MetaData(),
    Column("thread_id", AnyText),
    Column("user_id", AnyText),
    Column("turn", Integer),
    Column("call_key", Text),
    Column("call_id", AnyText),
    Column("tool", AnyText),
    Column("effect", Text),
    Column("arguments", AnyText),
    Column("arguments_hash", Text),
    Column("status", Text),
    Column("attempts", Integer),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("result", AnyText),
    Column("error", AnyText),
    Column("decided_by", AnyText),
    Column("inherited", Boolean),
    Column("updated_at", Double),
    Column("thread", BigInteger),
    Column("seq", Integer),
)
