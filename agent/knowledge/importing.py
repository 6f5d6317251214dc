"""Storing documents, a group to a commit: whole documents, their chunks and the index together."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select

from agent import retrieval
from agent.background import in_thread
from agent.db import Database, Rows
from agent.db.inserts import insert_rows
from agent.db.schema.knowledge import documents
from agent.errors import InvalidInput
from agent.knowledge import sections
from agent.knowledge.records import COLLECTION, Added
from agent.knowledge.sources import Candidate
from agent.retrieval import Batch, Index, Passage
from agent.settings import Settings

# These keep each write short: on SQLite, turns wait for it.
MAX_TEXT_CHARS = 10_000_000
DOCUMENTS_PER_COMMIT = 1000
_BYTES_PER_COMMIT = 1_000_000

_THESE = documents.c.document_id.in_(bindparam("ids"))
_STORED = select(documents.c.document_id, documents.c.digest, documents.c.chunks).where(_THESE)
_DELETE = delete(documents).where(_THESE).returning(documents.c.document_id)

Group = list[Candidate | Added]


class _Changes(NamedTuple):
    outcomes: list[Added]
    rows: list[dict[str, Any]]
    passages: list[Passage]


class Importer:
    def __init__(self, database: Database, index: Index, settings: Settings) -> None:
        self._database = database
        self._index = index
        self._chunk_chars = settings.knowledge_chunk_chars

    async def run(self, candidates: Iterator[Candidate | Added]) -> AsyncIterator[Added]:
        """Yields each candidate's outcome, in order, once it is committed."""
        groups = _groups(candidates)
        while group := await asyncio.wrap_future(in_thread(next, groups, None)):
            for outcome in await self._store(group):
                yield outcome

    async def _store(self, group: Group) -> list[Added]:
        ids = {"ids": [each.document_id for each in group if isinstance(each, Candidate)]}
        found = await self._database.read(lambda connection: connection.execute(_STORED, ids).all())
        stored = {document_id: (digest, chunks) for document_id, digest, chunks in found}
        changes = await asyncio.wrap_future(in_thread(self._changes, group, stored))
        if not changes.rows:
            return changes.outcomes
        batch = await self._index.prepare(changes.passages)
        await self._database.write(partial(_replace, rows=changes.rows, batch=batch), slow=True)
        unembedded = {p.source for p in batch.passages[len(batch.embedded.vectors) :]}
        reason = "; ".join(batch.degraded) or None
        return [
            outcome._replace(reason=reason) if outcome.document_id in unembedded else outcome
            for outcome in changes.outcomes
        ]

    def _changes(self, group: Group, stored: Mapping[str, tuple[str, int]]) -> _Changes:
        changes = _Changes([], [], [])
        for each in group:
            if isinstance(each, Added):
                changes.outcomes.append(each)
                continue
            digest, chunks = stored.get(each.document_id, (None, 0))
            if digest == each.digest:
                changes.outcomes.append(Added(each.document_id, "unchanged", chunks))
                continue
            try:
                row, passages = self._chunked(each)
            except InvalidInput as error:
                changes.outcomes.append(Added(each.document_id, "failed", reason=str(error)))
                continue
            changes.rows.append(row)
            changes.passages.extend(passages)
            outcome = Added(each.document_id, "replaced" if digest else "added", len(passages))
            changes.outcomes.append(outcome)
        return changes

    def _chunked(self, candidate: Candidate) -> tuple[dict[str, Any], list[Passage]]:
        document_id, source, digest, _, content = candidate
        title, text = content()
        if len(text) > MAX_TEXT_CHARS:
            raise InvalidInput(f"It has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}.")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        title = " ".join((title or sections.opening_title(text)).split())
        passages = sections.passages(document_id, title, text, self._chunk_chars)
        if not passages:
            raise InvalidInput("It has no text.")
        row = {"document_id": document_id, "title": title, "source": source, "digest": digest}
        return row | {"chunks": len(passages)}, passages


def _groups(candidates: Iterator[Candidate | Added]) -> Iterator[Group]:
    group: dict[str, Candidate | Added] = {}
    size = 0
    for each in candidates:
        if (
            each.document_id in group
            or len(group) == DOCUMENTS_PER_COMMIT
            or size >= _BYTES_PER_COMMIT
        ):
            yield list(group.values())
            group, size = {}, 0
        group[each.document_id] = each
        size += each.size if isinstance(each, Candidate) else 0
    yield list(group.values())


def _replace(connection: Connection, rows: Sequence[Mapping[str, Any]], batch: Batch) -> None:
    remove_documents(connection, [row["document_id"] for row in rows])
    insert_rows(connection, Rows(documents, rows))
    retrieval.add(connection, COLLECTION, batch)


def remove_documents(connection: Connection, ids: Sequence[str]) -> int:
    # The lock keeps two imports of one document from mixing.
    retrieval.lock(connection, COLLECTION)
    if removed := connection.scalars(_DELETE, {"ids": ids}).all():
        retrieval.remove(connection, COLLECTION, removed)
    return len(removed)
