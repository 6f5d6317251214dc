"""Profiles, and how far memory has read each thread. Summaries are records of the journal."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
)

from agent.db.schema import metadata
from agent.db.schema.journal import threads
from agent.db.sql import AnyText, Now, RowKey

# Each statement is a row of its own, so that taking one back uncovers the one before it.
facts = Table(
    "turnkeep_facts",
    metadata,
    Column("key", RowKey, primary_key=True),
    Column("user_id", AnyText, nullable=False),
    Column("field", Text, nullable=False),
    # NULL where a correction removed the field.
    Column("value", AnyText),
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE")),
    Column("seq", Integer),
    Column("stated_at", Double, nullable=False, server_default=Now()),
    Column("learned_at", Double, nullable=False, server_default=Now()),
    # Invariant "no fact without a source": it names the user's message, or it is a correction.
    CheckConstraint("(thread IS NULL) = (seq IS NULL)", name="turnkeep_fact_has_source"),
    Index("turnkeep_facts_by_user", "user_id", "field"),
    Index("turnkeep_facts_by_thread", "thread"),
)

bookmarks = Table(
    "turnkeep_bookmarks",
    metadata,
    # Invariant "read once": a bookmark moves in the transaction that stores what was read, and
    # only from where its reader found it.
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE"), primary_key=True),
    # "index" or "profile".
    Column("reader", Text, primary_key=True),
    Column("seq", Integer, nullable=False),
    # Unfit replies of the model, to what follows `seq`.
    Column("failures", Integer, nullable=False),
)
