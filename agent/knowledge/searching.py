"""One search under one deadline: rewrite, look up side by side, merge, rerank."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import bindparam, select

from agent import telemetry
from agent.breaker import Breaker, BreakerOpen
from agent.db import Database
from agent.db.schema.knowledge import documents
from agent.errors import StorageError
from agent.knowledge import asking, reranking
from agent.knowledge.cache import ResultCache
from agent.knowledge.records import COLLECTION, Hit, SearchResult
from agent.knowledge.reranking import Reranker
from agent.retrieval import Index
from agent.retrieval.records import searchable
from agent.settings import Settings

if TYPE_CHECKING:
    from agent.providers import Chat

T = TypeVar("T")
# Of the deadline, so that a model that hangs leaves time for what follows.
_REWRITING_SHARE = 0.4
# A rewrite counts for 1: it may have drifted from what was asked.
_QUESTION_WEIGHT = 1.5
_SOURCES = select(documents.c.document_id, documents.c.source).where(
    documents.c.document_id.in_(bindparam("ids"))
)


@dataclass
class _Search:
    question: str
    k: int
    deadline: float
    queries: list[str]
    found: dict[str, list[Hit]] = field(default_factory=dict)
    degraded: list[str] = field(default_factory=list)


class Searcher:
    def __init__(
        self,
        database: Database,
        index: Index,
        settings: Settings,
        chat: "Chat | None",
        reranker: Reranker | None,
    ) -> None:
        self._database = database
        self._index = index
        self._settings = settings
        self._chat = chat
        self._rank: Callable[[str, Sequence[str]], Awaitable[list[int]]] | None = None
        if reranker is not None:
            self._rank = partial(reranking.ranking, reranker)
        elif chat is not None:
            self._rank = partial(asking.ranking, chat)
        self._cache = ResultCache(settings.knowledge_cache_seconds)
        # One for each stage, so that a dead model costs neither the search nor its whole deadline.
        self._breaker = Breaker("knowledge search")
        self._rewriting = Breaker("knowledge rewriting")
        self._reranking = Breaker("knowledge reranking")

    async def search(self, question: str, k: int) -> SearchResult:
        seconds = self._settings.knowledge_timeout_seconds
        search = _Search(question, k, _now() + seconds, [question])
        try:
            with self._breaker.attempt():
                async with asyncio.timeout_at(search.deadline):
                    # Read first, so that a result is never filed under a later version.
                    version = await self._index.version(COLLECTION)
                if version is None:
                    return SearchResult([], queries=(question,))
                if cached := self._cache.get((version, question, k)):
                    return cached
                await self._look_up_all(search)
        except (BreakerOpen, TimeoutError) as error:
            raise StorageError(f"The knowledge base was not searched: {_why(error)}.") from None
        hits = await self._reranked(search, _merged(search.found, question))
        result = SearchResult(hits[:k], tuple(dict.fromkeys(search.degraded)), (*search.queries,))
        self._cache.put((version, question, k), result)
        return result

    async def _look_up_all(self, search: _Search) -> None:
        async with asyncio.TaskGroup() as group:
            lookups = [group.create_task(self._look_up(search, search.question))]
            for query in await self._rewrites(search):
                search.queries.append(query)
                lookups.append(group.create_task(self._look_up(search, query)))
        errors = [lookup.result() for lookup in lookups]
        for number, error in enumerate(errors):
            if error and not search.found:
                raise error
            if error:
                what = f"rewrite {number}" if number else "the question itself"
                _degrade(search, f"the search for {what} failed: {_why(error)}")

    async def _look_up(self, search: _Search, query: str) -> Exception | None:
        """Returns its failure, which must not cancel the others."""
        is_final = self._chat is None and self._rank is None
        depth = max(search.k, 0 if is_final else self._settings.knowledge_rerank_candidates)
        try:
            async with asyncio.timeout_at(search.deadline):
                passages, degraded = await self._index.search(COLLECTION, query, depth)
                ids = {"ids": list({passage.source for passage in passages})}
                rows = await self._database.read(lambda c: c.execute(_SOURCES, ids).all())
        except (StorageError, TimeoutError) as error:
            return error
        sources: dict[str, str] = dict(rows)
        search.degraded += degraded
        search.found[query] = [
            Hit(
                p.source,
                f"{p.source}#{p.start}",
                sources[p.source],
                p.heading or "",
                p.text,
                p.score,
            )
            for p in passages
            if p.source and p.source in sources  # or it has just been removed
        ]
        return None

    async def _rewrites(self, search: _Search) -> list[str]:
        count = self._settings.knowledge_rewrites
        if self._chat is None or not count or not search.question.strip():
            return []
        until = _now() + (search.deadline - _now()) * _REWRITING_SHARE
        ask = partial(asking.rewrites, self._chat, search.question, count)
        try:
            return await _guarded(self._rewriting, until, ask)
        except Exception as error:
            _degrade(search, f"rewriting failed, so only the question was searched: {_why(error)}")
            return []

    async def _reranked(self, search: _Search, hits: list[Hit]) -> list[Hit]:
        count = self._settings.knowledge_rerank_candidates
        texts = [searchable(hit.heading, hit.text) for hit in hits[:count]]
        if self._rank is None or len(texts) < 2:
            return hits
        rank = partial(self._rank, search.question, texts)
        try:
            best = await _guarded(self._reranking, search.deadline, rank)
        except Exception as error:
            _degrade(search, f"reranking failed, so hits are in order of score: {_why(error)}")
            return hits
        return [hits[place] for place in dict.fromkeys([*best, *range(len(hits))])]


async def _guarded(breaker: Breaker, until: float, call: Callable[[], Awaitable[T]]) -> T:
    if _now() >= until:  # an earlier stage took the time, which is no fault of this one
        raise TimeoutError
    with breaker.attempt():
        async with asyncio.timeout_at(until):
            return await call()


def _merged(found: Mapping[str, Sequence[Hit]], question: str) -> list[Hit]:
    """Each chunk once, by the weighted mean of its scores."""
    weights = {query: _QUESTION_WEIGHT if query == question else 1 for query in sorted(found)}
    total = sum(weights.values())
    merged: dict[str, Hit] = {}
    for query, weight in weights.items():
        for hit in found[query]:
            so_far = merged[hit.chunk_id].score if hit.chunk_id in merged else 0
            merged[hit.chunk_id] = hit._replace(score=so_far + hit.score * weight / total)
    return sorted(merged.values(), key=lambda hit: -hit.score)


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, BreakerOpen):
        return "its breaker is open after repeated failures"
    if isinstance(error, asking.UnusableReply | StorageError):
        return str(error)
    return type(error).__name__  # a provider's own words may quote a key


def _degrade(search: _Search, reason: str) -> None:
    search.degraded.append(reason)
    telemetry.emit("knowledge.degraded", logging.WARNING, reason=reason)


def _now() -> float:
    return asyncio.get_running_loop().time()
