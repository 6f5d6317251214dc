"""Settings of the text index and of knowledge search."""

from pydantic import BaseModel, Field


class SearchSettings(BaseModel):
    embedding_timeout_seconds: float = Field(
        60, gt=0, description="How long the embedding model may take over 64 passages."
    )
    embedding_query_timeout_seconds: float = Field(
        4,
        gt=0,
        description="How long a search waits for its query's embedding, before it goes on by "
        "words alone and says so.",
    )
    knowledge_timeout_seconds: float = Field(
        15,
        gt=0,
        description="The deadline of a whole knowledge search, rewriting and reranking included.",
    )
    knowledge_rewrites: int = Field(
        2,
        ge=0,
        le=8,
        description="How many other wordings of a question the model writes; 0 turns this off.",
    )
    knowledge_rerank_candidates: int = Field(
        12, ge=0, le=200, description="How many chunks are reranked; 0 turns reranking off."
    )
    knowledge_cache_seconds: float = Field(
        300, ge=0, description="How long a search's result is reused while nothing changes."
    )
    knowledge_chunk_chars: int = Field(
        1000, ge=100, description="The most characters in one chunk of a document."
    )
    knowledge_max_document_bytes: int = Field(
        50_000_000, gt=0, description="A larger file or text is refused."
    )
