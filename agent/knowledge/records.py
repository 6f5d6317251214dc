"""What goes into the knowledge base and what comes out."""

from typing import Literal, NamedTuple

from agent.retrieval import Collection

COLLECTION = Collection("knowledge")


class Document(NamedTuple):
    document_id: str
    text: str
    title: str | None = None
    """By default, the text's opening Markdown heading."""
    source: str | None = None
    """What hits cite, such as a URL. By default, the id."""


class StoredDocument(NamedTuple):
    document_id: str
    title: str
    source: str
    chunks: int
    added_at: float


class Added(NamedTuple):
    document_id: str
    status: Literal["added", "replaced", "unchanged", "skipped", "failed"]
    chunks: int = 0
    reason: str | None = None
    """Why it was skipped or failed, or why it was stored without embeddings."""


class Hit(NamedTuple):
    document_id: str
    chunk_id: str
    source: str
    heading: str
    """The document's title, then the headings above the chunk."""
    text: str
    score: float
    """The index's, from 0 to 1 within one search. Reranking changes the order, not this."""


class SearchResult(NamedTuple):
    hits: list[Hit]
    degraded: tuple[str, ...] = ()
    """What went wrong on the way. Empty when nothing did."""
    queries: tuple[str, ...] = ()
    """The question, then its rewrites."""
    cached: bool = False
