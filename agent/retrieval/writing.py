"""Changes to the index. Each runs in its caller's transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, select, text

from agent.db import Conflict
from agent.db.inserts import Rows, insert_rows
from agent.db.schema.journal import threads
from agent.db.schema.retrieval import collections, passages, vectors
from agent.db.schema.retrieval import segments as segment_table
from agent.db.sql import AnyText
from agent.retrieval import segments
from agent.retrieval.records import Batch, Collection, Embedded, Passage
from agent.retrieval.vectors import register_model

_IDS_PER_STATEMENT = 5000
_CLAIM = text(
    "INSERT INTO turnkeep_index_collections (key, name, thread, counter, version)"
    " VALUES (:token, :name, :thread, :count, :token) ON CONFLICT (name) DO UPDATE"
    " SET counter = turnkeep_index_collections.counter + :count, version = :token"
    " RETURNING key, counter"
).bindparams(bindparam("name", type_=AnyText))
_THREADS = select(threads.c.key).where(threads.c.key.in_(bindparam("keys"))).order_by(threads.c.key)
_KEEP_THREADS = _THREADS.with_for_update(read=True, key_share=True)


def lock(connection: Connection, collection: Collection, thread_keys: Iterable[int] = ()) -> None:
    """Make the collection's other writers wait for this transaction.

    Name the threads whose passages will be added, so that erasing one cannot deadlock with this.
    """
    _claim(connection, collection, 0, thread_keys)


def add(connection: Connection, collection: Collection, batch: Batch) -> None:
    """Raises `Conflict` if a thread that the passages come from has been erased."""
    if not batch.passages:
        return
    thread_keys = (passage.thread for passage in batch.passages)
    key, first = _claim(connection, collection, len(batch.passages), thread_keys)
    rows = [_row(key, number, passage) for number, passage in enumerate(batch.passages, first)]
    insert_rows(connection, Rows(passages, rows))
    for segment in batch.segments:
        segments.store(connection, key, segment, first)
    segments.merge_piles(connection, key)
    by_number = dict(enumerate(batch.embedded.vectors, first))
    _store_vectors(connection, key, first, batch.embedded.probe, by_number)


def _row(collection: int, number: int, passage: Passage) -> dict[str, Any]:
    return passage._asdict() | {
        "collection": collection,
        "number": number,
        "stop": passage.start + len(passage.text),
        "text": passage.text if passage.seq is None else None,
    }


def replace_vectors(
    connection: Connection, collection: Collection, key: int, numbers: Sequence[int], new: Embedded
) -> None:
    """Give passages new vectors, unless they were removed while the model worked."""
    these = (passages.c.collection == key, passages.c.number.in_(numbers))
    if not connection.scalar(select(exists().where(*these))):
        return
    _, serial = _claim(connection, collection, len(numbers))
    left = set(connection.scalars(select(passages.c.number).where(*these)))
    connection.execute(
        delete(vectors).where(vectors.c.collection == key, vectors.c.number.in_(numbers))
    )
    by_number = {n: vector for n, vector in zip(numbers, new.vectors, strict=True) if n in left}
    _store_vectors(connection, key, serial, new.probe, by_number)


def _store_vectors(
    connection: Connection, collection: int, first: int, probe: bytes, new: Mapping[int, bytes]
) -> None:
    if new:
        shared = {"collection": collection, "model": register_model(connection, probe)}
        rows = [
            shared | {"number": number, "serial": serial, "vector": vector}
            for serial, (number, vector) in enumerate(new.items(), first)
        ]
        insert_rows(connection, Rows(vectors, rows))


def remove(connection: Connection, collection: Collection, sources: Sequence[str]) -> None:
    """Remove every passage of these sources, if there are any."""
    key, _ = _claim(connection, collection, 0)
    removed = _delete(connection, key, passages.c.source, sources)
    if removed:
        from_threads = any(thread is not None for thread in removed.values())
        segments.strike(connection, key, list(removed), scrub=from_threads)


def drop(connection: Connection, collection: Collection) -> None:
    """Remove a collection and all that it holds."""
    connection.execute(delete(collections).where(collections.c.name == collection.stored_name))


def forget_threads(connection: Connection, keys: Sequence[int]) -> None:
    """Take threads' passages and terms out of the collections that they share with others."""
    shared: dict[str, list[int]] = defaultdict(list)
    for some in _in_parts(sorted(keys)):
        # Locked first, so that nothing of theirs is added between this and their deletion.
        connection.execute(_THREADS.with_for_update(), {"keys": some}).all()
        theirs = select(passages.c.collection).where(passages.c.thread.in_(some))
        names = select(collections.c.name).where(
            collections.c.key.in_(theirs), collections.c.thread.is_(None)
        )
        for name in connection.scalars(names):
            shared[name] += some
    for name, its_threads in sorted(shared.items()):
        collection = Collection(name.removeprefix(":"))
        key, _ = _claim(connection, collection, 0)
        removed = _delete(connection, key, passages.c.thread, its_threads)
        segments.strike(connection, key, list(removed), scrub=True)
        if not connection.scalar(select(exists().where(segment_table.c.collection == key))):
            drop(connection, collection)  # its name may hold a user's id


def _claim(
    connection: Connection,
    collection: Collection,
    count: int,
    thread_keys: Iterable[int | None] = (),
) -> tuple[int, int]:
    """Lock or make the collection. Returns its key, and the first of `count` new numbers."""
    # Threads before the collection, which is the order in which erasure locks them.
    keys = sorted({key for key in (collection.thread, *thread_keys) if key is not None})
    if keys and len(connection.execute(_KEEP_THREADS, {"keys": keys}).all()) < len(keys):
        raise Conflict("The thread has been erased.")
    values = {"name": collection.stored_name, "thread": collection.thread, "count": count}
    key, counter = connection.execute(_CLAIM, values | {"token": segments.random_key()}).one()
    return key, counter - count


def _delete(
    connection: Connection, collection: int, column: ColumnElement[Any], values: Sequence[Any]
) -> dict[int, int | None]:
    """Delete passages' rows. Returns their numbers, each with its thread."""
    removed: dict[int, int | None] = {}
    for some in _in_parts(values):
        statement = delete(passages).where(passages.c.collection == collection, column.in_(some))
        rows = connection.execute(statement.returning(passages.c.number, passages.c.thread))
        removed.update((number, thread) for number, thread in rows)
    return removed


def _in_parts(values: Sequence[Any]) -> list[Sequence[Any]]:
    return [
        values[at : at + _IDS_PER_STATEMENT] for at in range(0, len(values), _IDS_PER_STATEMENT)
    ]
