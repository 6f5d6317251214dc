"""Queries that turn the journal's rows into records and threads. They run on a worker thread."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, bindparam, select

from agent.db.schema.journal import journal, threads
from agent.journal.records import Record
from agent.journal.state import ThreadState, snapshot_needs
from agent.journal.vocabulary import Kind, Phase

T = TypeVar("T")
_END = 2**31 - 1

_THREAD = select(threads.c.key, threads.c.user_id, threads.c.lineage).where(
    threads.c.thread_id == bindparam("thread_id")
)
_of_thread = journal.c.thread == bindparam("thread")
_not_after = journal.c.seq <= bindparam("last")
_base = (
    select(journal.c.base)
    .where(_of_thread, _not_after)
    .order_by(journal.c.seq.desc())
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)
_FROM_SNAPSHOT = (
    select(journal).where(_of_thread, journal.c.seq >= _base, _not_after).order_by(journal.c.seq)
)
_AFTER = (
    select(journal)
    .where(_of_thread, journal.c.seq > bindparam("seen"))
    .order_by(journal.c.seq)
    .limit(bindparam("most"))
)
_AT = select(journal).where(_of_thread, journal.c.seq.in_(bindparam("seqs", expanding=True)))
_CATCH_UP_LIMIT = 200


def in_slices(values: Collection[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """`values` in pieces that fit an IN clause."""
    ordered = list(values)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


def find_records(
    connection: Connection, thread: int, *conditions: ColumnElement[bool]
) -> list[Record]:
    """In order. Sorted here, as ORDER BY makes SQLite walk the thread rather than use an index."""
    rows = connection.execute(select(journal).where(journal.c.thread == thread, *conditions))
    return sorted(map(Record.from_row, rows), key=lambda record: record.seq)


def records_at(connection: Connection, thread: int, seqs: Collection[int]) -> dict[int, Record]:
    return {
        row.seq: Record.from_row(row)
        for some in in_slices(seqs)
        for row in connection.execute(_AT, {"thread": thread, "seqs": some})
    }


def read_thread(
    connection: Connection, thread_id: str, known: ThreadState | None = None
) -> ThreadState:
    """The thread as it stands. With `known`, only what was added since is read."""
    row = connection.execute(_THREAD, {"thread_id": thread_id}).first()
    if row is None or row.lineage is None:
        return ThreadState(thread_id)
    if known and (known.key, known.lineage) == (row.key, row.lineage):
        parameters = {"thread": row.key, "seen": known.seq, "most": _CATCH_UP_LIMIT}
        added = connection.execute(_AFTER, parameters).all()
        if not added:
            return known
        if len(added) < _CATCH_UP_LIMIT and added[-1].base == known.base:
            return _fold(connection, known.copy(), added)
    return read_thread_at(connection, ThreadState(thread_id, row.user_id, row.key, row.lineage))


def read_thread_at(connection: Connection, of: ThreadState, seq: int = _END) -> ThreadState:
    """The thread `of` as it stood after record `seq`."""
    rows = connection.execute(_FROM_SNAPSHOT, {"thread": of.key, "last": seq}).all()
    return _fold(connection, ThreadState(of.thread_id, of.user_id, of.key, of.lineage), rows)


def end_of_turn(connection: Connection, state: ThreadState, seq: int) -> Record | None:
    """The record that closed the turn of message `seq`, on the branch that the message is on."""
    ends = [Kind.ASSISTANT.value, Kind.MARK.value]
    is_end = (journal.c.phase == Phase.IDLE.value) & journal.c.kind.in_(ends)
    # Off the live branch, what follows the next branch record is another conversation.
    is_fork = journal.c.kind == Kind.BRANCH.value
    query = select(journal).where(
        journal.c.thread == state.key,
        journal.c.seq.between(seq + 1, state.seq),
        is_end & journal.c.live if state.is_live(seq) else is_end | is_fork,
    )
    row = connection.execute(query.order_by(journal.c.seq).limit(1)).first()
    return None if row is None or row.kind == Kind.BRANCH else Record.from_row(row)


def _fold(connection: Connection, state: ThreadState, rows: Sequence[Any]) -> ThreadState:
    for record in map(Record.from_row, rows):
        if record.base != record.seq:
            state.apply(record)
            continue
        needed = snapshot_needs(record)
        earlier = records_at(connection, state.key, needed)
        if len(earlier) < len(needed):  # erased between the two reads
            return ThreadState(state.thread_id)
        state.restore(record, earlier)
    return state
