"""The knowledge base's documents. Their chunks are passages of the text index."""

from sqlalchemy import Column, Double, Integer, Table, Text

from agent.db.schema import metadata
from agent.db.sql import AnyText, Now

documents = Table(
    "turnkeep_documents",
    metadata,
    # Invariant "no half document": this row commits with the passages whose source is its id.
    Column("document_id", AnyText, primary_key=True),
    Column("title", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    # Of all that the chunks were made from, so that an unchanged document is skipped.
    Column("digest", Text, nullable=False),
    Column("chunks", Integer, nullable=False),
    Column("added_at", Double, nullable=False, server_default=Now()),
)
