"""Reading the checkpoint tables. These run on a worker thread."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    bindparam,
    literal_column,
    null,
    select,
    tuple_,
    union_all,
)

from agent.checkpoint.compression import decompress
from agent.checkpoint.stored import Body, Stored, Write, from_data
from agent.db.schema.checkpoints import CHECKPOINT, VALUE, WRITE, checkpoint_threads, checkpoints
from agent.db.schema.journal import threads
from agent.journal.reading import in_slices

rows = checkpoints.c


def of_kind(kind: int) -> ColumnElement[bool]:
    """One kind only: given several, Postgres may walk the whole thread to find a single id."""
    return rows.kind == literal_column(str(kind))


def key_of(thread_id: Any) -> ColumnElement[int]:
    query = select(threads.c.key).where(threads.c.thread_id == thread_id)
    return query.correlate(None).scalar_subquery()


def generation_of(thread: int) -> Select[Any]:
    return select(checkpoint_threads.c.generation).where(checkpoint_threads.c.thread == thread)


class Head(NamedTuple):
    """A checkpoint, and how its thread stood when it was read."""

    stored: Stored
    token: int
    generation: int


def _with_writes(*conditions: ColumnElement[bool]) -> CompoundSelect[Any]:
    """The newest checkpoint that meets the conditions, and its writes."""
    ns = rows.ns == bindparam("ns")
    head = (
        select(rows.id, rows.slot, rows.data, *checkpoint_threads.c)
        .join_from(checkpoints, checkpoint_threads, rows.thread == checkpoint_threads.c.thread)
        .where(rows.thread == key_of(bindparam("thread_id")), of_kind(CHECKPOINT), ns, *conditions)
        .order_by(rows.id.desc())
        .limit(literal_column("1"))
        .cte("head")
    )
    writes = select(rows.id, rows.slot, rows.data, rows.thread, null(), null()).where(
        rows.thread == select(head.c.thread).scalar_subquery(),
        of_kind(WRITE),
        ns,
        rows.id == select(head.c.id).scalar_subquery(),
    )
    return union_all(select(head), writes)


_LATEST = _with_writes()
_NAMED = _with_writes(rows.id == bindparam("id"))
_AMONG = select(rows.id, rows.slot, rows.data).where(
    rows.thread == bindparam("thread"),
    rows.kind == bindparam("kind"),
    rows.ns == bindparam("ns"),
    rows.id.in_(bindparam("ids", expanding=True)),
)
_CHECKPOINTS = (
    select(threads.c.thread_id, rows.thread, rows.ns, rows.id, rows.data)
    .join_from(checkpoints, threads)
    .where(of_kind(CHECKPOINT))
    .order_by(rows.id.desc(), rows.ns.desc(), rows.thread.desc())
)


def read_head(
    connection: Connection, thread_id: str, ns: str, checkpoint_id: str | None
) -> Head | None:
    """In one statement, so the writes are those of one moment."""
    named = {"thread_id": thread_id, "ns": ns, "id": checkpoint_id}
    found = connection.execute(_NAMED if checkpoint_id else _LATEST, named).all()
    for row in found:
        if not row.slot:
            writes = {w.slot: Write(*from_data(w.data)) for w in found if w.slot}
            stored = Stored(thread_id, row.thread, ns, row.id, Body(*from_data(row.data)), writes)
            return Head(stored, row.token, row.generation)
    return None


def read_token(connection: Connection, thread_id: str) -> int | None:
    of_thread = checkpoint_threads.c.thread == key_of(thread_id)
    return connection.execute(select(checkpoint_threads.c.token).where(of_thread)).scalar()


def read_checkpoints(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Stored]:
    """Newest first, without their writes."""
    found = connection.execute(_CHECKPOINTS.where(*conditions).limit(limit))
    return [Stored(name, key, ns, id, Body(*from_data(data))) for name, key, ns, id, data in found]


def listed_after(last: Stored) -> ColumnElement[bool]:
    """What follows `last` in the order of `read_checkpoints`."""
    position = tuple_(rows.id, rows.ns, rows.thread)
    return (rows.id <= last.id) & (position < (last.id, last.ns, last.thread))


def add_writes(connection: Connection, found: Iterable[Stored]) -> None:
    namespaces: dict[tuple[int, str], dict[str, Stored]] = {}
    for stored in found:
        namespaces.setdefault((stored.thread, stored.ns), {})[stored.id] = stored
    for (thread, ns), by_id in namespaces.items():
        for row in _among(connection, thread, WRITE, ns, by_id):
            by_id[row.id].writes[row.slot] = Write(*from_data(row.data))


def value_id(digest: bytes) -> str:
    return b64encode(digest).decode()


def read_values(
    connection: Connection, thread: int, digests: Collection[bytes]
) -> dict[bytes, bytes]:
    """Packed nodes by digest."""
    found = _among(connection, thread, VALUE, "", [value_id(digest) for digest in digests])
    return {b64decode(row.id): decompress(row.data) for row in found}


def _among(
    connection: Connection, thread: int, kind: int, ns: str, ids: Collection[str]
) -> Sequence[Any]:
    at = {"thread": thread, "kind": kind, "ns": ns}
    return [
        row for some in in_slices(ids) for row in connection.execute(_AMONG, at | {"ids": some})
    ]
