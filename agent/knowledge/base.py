"""`Knowledge`: the knowledge base as Python sees it."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import select

from agent import telemetry
from agent.db import Database
from agent.db.schema.knowledge import documents
from agent.errors import ConfigurationError, InvalidInput
from agent.knowledge import sources
from agent.knowledge.importing import DOCUMENTS_PER_COMMIT, Importer, remove_documents
from agent.knowledge.records import COLLECTION, Added, Document, SearchResult, StoredDocument
from agent.knowledge.reranking import Reranker
from agent.knowledge.searching import Searcher
from agent.retrieval import Index
from agent.retrieval.index import check_query
from agent.settings import Settings

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

Progress = Callable[[Added], object]


class Knowledge:
    """Documents to search. Every process on the same database sees the same ones.

    `model` rewrites questions, and reranks unless there is a `reranker`. `embeddings` adds search
    by meaning. With none of them, search is by words alone.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        model: "BaseChatModel | None" = None,
        embeddings: "Embeddings | None" = None,
        reranker: Reranker | None = None,
    ) -> None:
        if not (reranker is None or callable(reranker) or hasattr(reranker, "score")):
            raise ConfigurationError("A reranker has `score(pairs)`, or is f(question, texts).")
        self.settings = settings = settings or Settings()
        self._database = Database(settings)
        # A hung embedding must leave time to search by words.
        wait = min(settings.embedding_query_timeout_seconds, settings.knowledge_timeout_seconds / 2)
        hurried = settings.model_copy(update={"embedding_query_timeout_seconds": wait})
        self._index = Index(self._database, hurried, embeddings)
        self._importer = Importer(self._database, self._index, settings)
        chat = None
        if model is not None:
            from agent.providers import Chat  # slow to import

            chat = Chat(model, settings)
        self._searcher = Searcher(self._database, self._index, settings, chat, reranker)

    async def add(
        self, document_id: str, text: str, *, title: str | None = None, source: str | None = None
    ) -> Added:
        """Store a text, in place of any with this id. Raises `InvalidInput` if it is refused."""
        (added,) = await self.add_many([Document(document_id, text, title, source)])
        if added.status == "failed":
            raise InvalidInput(
                f"The document {added.document_id[:80]!r} is refused. {added.reason}"
            )
        return added

    async def add_many(
        self, new: Iterable[Document], *, progress: Progress | None = None
    ) -> list[Added]:
        """Store texts, many to a commit. One that is refused is `failed`, and the rest go on."""
        return await self._import(sources.from_documents(new, self.settings), progress)

    async def add_files(
        self, *paths: str | os.PathLike[str], progress: Progress | None = None
    ) -> list[Added]:
        """Store files and the files in folders. A file's id is its absolute path."""
        return await self._import(sources.from_paths(paths, self.settings), progress)

    async def _import(
        self, candidates: Iterator[sources.Candidate | Added], progress: Progress | None
    ) -> list[Added]:
        outcomes = []
        async for outcome in self._importer.run(candidates):
            outcomes.append(outcome)
            if progress:
                progress(outcome)
        return outcomes

    async def remove(self, *document_ids: str) -> int:
        """Returns how many of them there were."""
        removed = 0
        for start in range(0, len(document_ids), DOCUMENTS_PER_COMMIT):
            ids = [str(each) for each in document_ids[start : start + DOCUMENTS_PER_COMMIT]]
            removed += await self._database.write(partial(remove_documents, ids=ids), slow=True)
        return removed

    async def documents(
        self, *, limit: int | None = None, after: str | None = None
    ) -> list[StoredDocument]:
        """In order of id. For the next page, pass the last id as `after`."""
        statement = select(*(documents.c[name] for name in StoredDocument._fields))
        if after is not None:
            statement = statement.where(documents.c.document_id > after)
        statement = statement.order_by(documents.c.document_id).limit(limit)
        rows = await self._database.read(lambda c: c.execute(statement).all(), slow=limit is None)
        return [StoredDocument(*row) for row in rows]

    async def search(self, query: str, k: int = 10) -> SearchResult:
        """The best `k` chunks. If nothing at all could be searched, raises `StorageError`."""
        check_query(query, k)
        with telemetry.span("knowledge.search") as fields:
            result = await self._searcher.search(query, k)
            fields.update(hits=len(result.hits), cached=result.cached)
            return result

    async def embed_missing(self) -> tuple[str, ...]:
        """Embed the chunks that `embeddings` has not. Returns why it stopped short, if it did."""
        return await self._index.embed_missing(COLLECTION)

    def tool(self, k: int = 5) -> "BaseTool":
        """`knowledge_search`, a `read` tool that gives the model the best `k` chunks."""
        from agent.knowledge.tool import search_tool  # slow to import

        return search_tool(partial(self.search, k=k))
