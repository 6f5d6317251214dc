"""Putting what was said, and its summaries, into the text index."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, bindparam, case, select

from agent.db import Conflict, Database
from agent.db.schema.journal import journal
from agent.journal.messages import message_from
from agent.journal.vocabulary import Kind
from agent.memory.bookmarks import Bookmark, Owner, behind, move
from agent.memory.summaries import NOT_A_SUMMARY
from agent.retrieval import Batch, Collection, Index, Passage, add, chunks, lock

_RECORDS_PER_READ = 1000
_PASSAGES_PER_COMMIT = 500
_j = journal.c
_is_wanted = _j.kind.in_([Kind.USER.value, Kind.ASSISTANT.value, Kind.SUMMARY.value])
# Records off the live branch too, as a later fork may return to them. A search leaves them out.
_UNREAD = (
    select(
        _j.seq,
        _j.kind,
        _j.message_id,
        case((_is_wanted, _j.content)).label("content"),
        case((_is_wanted, _j.extras)).label("extras"),
    )
    .where(_j.thread == bindparam("thread"), _j.seq > bindparam("after"))
    .order_by(_j.seq)
    .limit(_RECORDS_PER_READ)
)
_Moves = list[tuple[Bookmark, int]]


def collection_of(owner: Owner) -> Collection:
    if owner.user_id is None:
        return Collection("recall", owner.thread)
    return Collection(f"recall:{owner.user_id}")


def text_in(row: Any) -> str:
    """What can be recalled of a record."""
    if not row.content or (row.kind == Kind.SUMMARY and row.content.startswith(NOT_A_SUMMARY)):
        return ""
    # Only a list of content blocks needs unpacking.
    return str(message_from(row).text if row.extras and row.content[0] == "[" else row.content)


async def index_unread(database: Database, index: Index, owner: Owner, thread: int | None) -> None:
    """Index the rest of `thread`, or else of all the owner's threads. It commits as it goes."""
    find = partial(behind, reader="index", user_id=owner.user_id, thread=thread or owner.thread)
    waiting = deque(await database.read(find))
    while waiting:
        passages, moves = await database.read(partial(_next_batch, waiting=waiting))
        store = partial(_store, owner=owner, batch=await index.prepare(passages), moves=moves)
        with suppress(Conflict):
            await database.write(store)
            continue
        waiting = deque(await database.read(find))  # another process read some, or erased one


def _next_batch(connection: Connection, waiting: deque[Bookmark]) -> tuple[list[Passage], _Moves]:
    passages: list[Passage] = []
    moves: _Moves = []
    while waiting and len(passages) < _PASSAGES_PER_COMMIT and len(moves) < _PASSAGES_PER_COMMIT:
        bookmark = waiting[0]
        rows = connection.execute(_UNREAD, {"thread": bookmark.thread, "after": bookmark.seq}).all()
        waiting.popleft()
        passages += [
            Passage(chunk.text, start=chunk.start, thread=bookmark.thread, seq=row.seq)
            for row in rows
            for chunk in chunks(text_in(row))
        ]
        moves.append((bookmark, rows[-1].seq if rows else bookmark.seq))
        if len(rows) == _RECORDS_PER_READ:
            waiting.appendleft(bookmark._replace(seq=rows[-1].seq))
    return passages, moves


def _store(connection: Connection, owner: Owner, batch: Batch, moves: _Moves) -> None:
    if batch.passages:
        lock(connection, collection_of(owner), (bookmark.thread for bookmark, _ in moves))
    for bookmark, to in moves:
        move(connection, bookmark, to)
    add(connection, collection_of(owner), batch)
