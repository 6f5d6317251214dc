"""The index's async side: preparing passages, searching, and making up for missing embeddings."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sqlalchemy import Connection, bindparam, exists, select

from agent.background import in_thread
from agent.db import Database
from agent.db.schema.retrieval import collections, passages, vectors
from agent.db.transaction import transaction
from agent.errors import InvalidInput
from agent.retrieval import postings, reading, scoring, segments
from agent.retrieval.embedder import Embedder, EmbeddingFailed, QueryVector
from agent.retrieval.records import Batch, Collection, Embedded, Found, Hit, Passage, searchable
from agent.retrieval.terms import query_terms
from agent.retrieval.vectors import VectorCache, model_keys
from agent.retrieval.writing import replace_vectors
from agent.settings import Settings

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

WithText = Callable[[Connection, list[Hit]], list[Hit]]

MAX_QUERY_CHARS = 2000
_EMBEDDED_PER_COMMIT = 252
_NAMED = collections.c.name == bindparam("name")
_KEY = select(collections.c.key).where(_NAMED)
_VERSION = select(collections.c.version).where(_NAMED)


def check_query(query: str, k: int) -> None:
    if len(query) > MAX_QUERY_CHARS:
        raise InvalidInput(
            f"The query has {len(query)} characters; the limit is {MAX_QUERY_CHARS}."
        )
    if k < 1:
        raise InvalidInput(f"A search needs k of at least 1, not {k}.")


class Index:
    def __init__(
        self,
        database: Database,
        settings: Settings,
        embeddings: "Embeddings | None" = None,
        *,
        meaning_weight: float = scoring.MEANING_WEIGHT,
    ) -> None:
        self._database = database
        self._embedder = None if embeddings is None else Embedder(embeddings, settings)
        self._meaning_weight = meaning_weight
        self._vectors = VectorCache()

    async def prepare(self, new: Sequence[Passage]) -> Batch:
        """Do the slow part of adding. A failed embedding is in `degraded`, and is not raised."""
        texts = [searchable(passage.heading, passage.text) for passage in new]
        packing = in_thread(lambda: [postings.pack(each) for each in postings.build(texts)])
        embedded = await self._embedder.passages(texts) if self._embedder else Embedded()
        return Batch(new, await asyncio.wrap_future(packing), embedded)

    async def version(self, collection: Collection) -> int | None:
        """A value that is new after each change by any process."""
        name = {"name": collection.stored_name}
        version: int | None = await self._database.read(lambda c: c.scalar(_VERSION, name))
        return version

    async def search(
        self,
        collection: Collection,
        query: str,
        k: int = 10,
        *,
        sources: Sequence[str] | None = None,
    ) -> Found:
        """The best `k` passages, of `sources` alone if given."""
        check_query(query, k)
        meaning = None
        degraded: tuple[str, ...] = ()
        if self._embedder and query.strip():
            try:
                meaning = await self._embedder.query(query)
            except EmbeddingFailed as failure:
                degraded = (f"{failure}; searched by words alone",)

        def work(connection: Connection) -> Found:
            with transaction(connection, snapshot=True):
                hits, gaps = self._search(connection, collection, query, meaning, k, sources)
                return Found(hits, degraded + gaps)

        return await self._database.read(work)

    def _search(
        self,
        connection: Connection,
        collection: Collection,
        query: str,
        meaning: QueryVector | None,
        k: int,
        sources: Sequence[str] | None,
    ) -> Found:
        key = connection.scalar(_KEY, {"name": collection.stored_name})
        stored = [] if key is None else segments.load(connection, key)
        if key is None or not stored:
            return Found([])
        roster = np.frombuffer(b"".join(segment.roster.data for segment in stored), postings.ROSTER)
        wanted = roster["length"] > 0
        if sources is not None:
            theirs = select(passages.c.number).where(
                passages.c.collection == key, passages.c.source.in_(sources)
            )
            wanted &= np.isin(roster["number"], connection.scalars(theirs).all())
        if not wanted.any():
            return Found([])
        numbers = roster["number"][wanted]
        scores = scoring.bm25(connection, key, stored, roster, query_terms(query))[wanted]
        degraded: tuple[str, ...] = ()
        if meaning:
            cosines = self._vectors.similarities(connection, key, *meaning, roster["number"])[
                wanted
            ]
            scores = scoring.blended(scores, cosines, self._meaning_weight)
            if missing := np.count_nonzero(np.isnan(cosines)):
                degraded = (
                    f"{missing} of {len(numbers)} passages have no embedding from the current "
                    "model, and were searched by words alone",
                )
        return Found(
            reading.best_hits(connection, key, numbers, scoring.scaled(scores), k), degraded
        )

    async def embed_missing(
        self, collection: Collection, with_text: WithText = lambda _, hits: hits
    ) -> tuple[str, ...]:
        """Embed the passages that the current model has not. Returns why it stopped short.

        It commits as it goes, so it can be cancelled and called again. `with_text` fills in the
        text of passages that point at the journal.
        """
        if self._embedder is None:
            return ()
        try:
            probe = await self._embedder.probe()
        except EmbeddingFailed as failure:
            return (str(failure),)
        after = -1
        while True:
            read = partial(
                _unembedded, collection=collection, probe=probe, after=after, with_text=with_text
            )
            key, hits = await self._database.read(read, slow=True)
            if not hits:
                return ()
            new = await self._embedder.passages([searchable(h.heading, h.text) for h in hits])
            numbers = [hit.number for hit in hits[: len(new.vectors)]]
            await self._database.write(
                partial(replace_vectors, collection=collection, key=key, numbers=numbers, new=new)
            )
            if new.degraded:
                return new.degraded
            after = numbers[-1]


def _unembedded(
    connection: Connection, collection: Collection, probe: bytes, after: int, with_text: WithText
) -> tuple[int, list[Hit]]:
    with transaction(connection, snapshot=True):
        key = connection.scalar(_KEY, {"name": collection.stored_name}) or 0
        has_vector = exists().where(
            vectors.c.collection == key,
            vectors.c.number == passages.c.number,
            vectors.c.model.in_(model_keys(connection, probe)),
        )
        statement = (
            select(passages.c.number)
            .where(passages.c.collection == key, passages.c.number > after, ~has_vector)
            .order_by(passages.c.number)
            .limit(_EMBEDDED_PER_COMMIT)
        )
        scores = dict.fromkeys(connection.scalars(statement), 0.0)
        hits = reading.read_hits(connection, key, scores, live_only=False)
        return key, with_text(connection, hits)
