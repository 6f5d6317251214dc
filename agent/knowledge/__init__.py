"""A knowledge base in the agent's database, and the tool that searches it."""

from agent.knowledge.base import Knowledge
from agent.knowledge.records import Added, Document, Hit, SearchResult, StoredDocument
from agent.knowledge.reranking import Reranker

__all__ = ["Added", "Document", "Hit", "Knowledge", "Reranker", "SearchResult", "StoredDocument"]
