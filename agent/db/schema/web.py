"""The web pages that each thread has read. Their chunks are passages of the text index."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
)

from agent.db.schema import metadata
from agent.db.schema.journal import threads
from agent.db.sql import AnyText, Now

pages = Table(
    "turnkeep_web_pages",
    metadata,
    # Invariant "indexed once": this row commits with the passages whose source is its `page`,
    # which is the normal form of its URL.
    Column("thread", BigInteger, ForeignKey(threads.c.key, ondelete="CASCADE"), primary_key=True),
    Column("page", Text, primary_key=True),
    Column("fetched_at", Double, nullable=False, server_default=Now()),
    # Characters at the end of the page that were not kept.
    Column("cut", Integer, nullable=False),
    Column("url", Text, nullable=False),
    Column("title", AnyText, nullable=False),
    Column("text", AnyText, nullable=False),
)

redirects = Table(
    "turnkeep_web_redirects",
    metadata,
    Column("thread", BigInteger, primary_key=True, autoincrement=False),
    Column("origin", Text, primary_key=True),
    Column("page", Text, nullable=False),
    # Invariant "seen means kept": a URL counts as seen only while the page it led to is there.
    ForeignKeyConstraint(["thread", "page"], [pages.c.thread, pages.c.page], ondelete="CASCADE"),
    Index("turnkeep_web_redirects_by_page", "thread", "page"),
)
