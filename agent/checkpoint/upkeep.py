"""Copying, pruning and rolling back checkpoints. These run on a worker thread."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT
from ormsgpack import unpackb
from sqlalchemy import ColumnElement, Connection, delete, func, insert, literal, select, update

from agent.checkpoint.history import ancestors
from agent.checkpoint.queries import (
    generation_of,
    of_kind,
    read_checkpoints,
    read_values,
    rows,
    value_id,
)
from agent.checkpoint.stored import Body, Stored, Write, from_data, slot_of
from agent.checkpoint.values import Node, references
from agent.checkpoint.writer import lock_thread, new_checkpoint_thread
from agent.db.inserts import insert_rows
from agent.db.schema.checkpoints import CHECKPOINT, VALUE, WRITE, checkpoint_threads, checkpoints
from agent.db.schema.journal import threads
from agent.db.sql import Now
from agent.journal import branches
from agent.journal.reading import in_slices

Key = tuple[str, str]
"""A checkpoint's namespace and id."""


def copy_thread(connection: Connection, source_id: str, target_id: str) -> None:
    """The checkpoints and the journal, in the caller's transaction."""
    if connection.dialect.name == "postgresql":
        # One moment's view, or a copied checkpoint could point past the end of the copied journal.
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    keys = branches.copy_thread(connection, source_id, target_id)
    if keys is None:
        return
    source, target = keys
    insert_rows(
        connection, new_checkpoint_thread(target, connection.scalar(generation_of(source)) or 0)
    )
    # Without run ids, so that rolling back a run of the source leaves the copy alone.
    kept = [column for column in rows if column.name not in ("thread", "run_id")]
    copied = select(literal(target), *kept).where(rows.thread == source)
    connection.execute(insert(checkpoints).from_select([rows.thread, *kept], copied))


def threads_of_runs(connection: Connection, run_ids: Sequence[str]) -> dict[int, str]:
    query = select(rows.thread, threads.c.thread_id).join_from(checkpoints, threads).distinct()
    return dict(connection.execute(query.where(rows.run_id.in_(run_ids))).all())


def delete_runs(connection: Connection, thread: int, run_ids: Sequence[str]) -> None:
    """Delete what these runs wrote, unless a later run's `DeltaChannel` is rebuilt from it."""
    lock_thread(connection, threads.c.key == thread)
    of_runs = (rows.thread == thread) & rows.run_id.in_(run_ids)
    written = connection.execute(select(rows.kind, rows.ns, rows.id).where(of_runs)).all()
    doomed = {(ns, id) for kind, ns, id in written if kind == CHECKPOINT}
    first = min((id for _, _, id in written), default="")
    since = _by_key(read_checkpoints(connection, rows.thread == thread, rows.id >= first))
    needed = _delta_ancestors(since, since.keys() - doomed)
    # A run also writes on the checkpoint that it resumes.
    resumed = {(ns, id) for _, ns, id in written} - doomed
    _delete(connection, thread, resumed - needed, of_kind(WRITE) & of_runs)
    delete_checkpoints(connection, thread, doomed - needed)


def threads_with_old_checkpoints(connection: Connection, age: float) -> list[int]:
    query = select(rows.thread).where(of_kind(CHECKPOINT)).group_by(rows.thread)
    return list(connection.scalars(query.having(func.count() > 1, func.min(rows.at) < Now() - age)))


def prunable(connection: Connection, thread: int, age: float | None) -> set[Key]:
    """The checkpoints, older than `age` seconds if it is given, that no run can need."""
    in_thread = rows.thread == thread
    stored = _by_key(read_checkpoints(connection, in_thread))
    keys_where = partial(_keys, connection, in_thread)
    young = set() if age is None else keys_where(of_kind(CHECKPOINT), rows.at >= Now() - age)
    is_interrupt = rows.slot.startswith(slot_of("", WRITES_IDX_MAP[INTERRUPT]))
    parents = {(s.ns, s.body.parent_id) for s in stored.values()}
    waiting = keys_where(of_kind(WRITE), is_interrupt) - parents  # on whichever branch
    latest = {s.ns: s.id for s in reversed(stored.values())}
    ends = (waiting | set(latest.items())) & stored.keys()

    def is_of_use(ns: str, id: str) -> bool:
        """One call of a subgraph, "node:task", goes with the checkpoint that made the call."""
        caller = ("", stored[ns, id].body.root_id or "")
        return ":" not in ns or caller in ends or caller in young or caller not in stored

    kept = {key for key in ends if is_of_use(*key)} | (young & stored.keys())
    return stored.keys() - kept - _delta_ancestors(stored, kept)


def delete_checkpoints(connection: Connection, thread: int, keys: Collection[Key]) -> None:
    lock_thread(connection, threads.c.key == thread)
    for kind in (CHECKPOINT, WRITE):
        _delete(connection, thread, keys, of_kind(kind))


def sweep_values(connection: Connection, thread: int) -> None:
    """Delete the values that nothing refers to."""
    lock_thread(connection, threads.c.key == thread)
    generation = connection.scalar(generation_of(thread).with_for_update())
    in_thread = rows.thread == thread
    unused = {id for _, id in _keys(connection, in_thread, of_kind(VALUE))}
    if generation is None or not unused:
        return
    nodes: list[Node] = []
    referring = select(rows.kind, rows.data).where(in_thread, rows.generation.is_not(None))
    for kind, data in connection.execute(referring):
        content = from_data(data)
        nodes += Body(*content).channels.values() if kind == CHECKPOINT else [Write(*content).node]
    while digests := [d for d in references(nodes)[0] if value_id(d) in unused]:
        unused.difference_update(map(value_id, digests))
        nodes = [unpackb(packed) for packed in read_values(connection, thread, digests).values()]
    if unused:
        _delete(connection, thread, [("", id) for id in unused], of_kind(VALUE))
        ours = update(checkpoint_threads).where(checkpoint_threads.c.thread == thread)
        connection.execute(ours.values(generation=generation + 1))


def _by_key(found: Iterable[Stored]) -> dict[Key, Stored]:
    return {(stored.ns, stored.id): stored for stored in found}


def _keys(connection: Connection, *conditions: ColumnElement[bool]) -> set[Key]:
    return {(ns, id) for ns, id in connection.execute(select(rows.ns, rows.id).where(*conditions))}


def _delta_ancestors(stored: dict[Key, Stored], kept: Iterable[Key]) -> set[Key]:
    """The checkpoints from which the `DeltaChannel`s of those in `kept` are rebuilt."""
    needed: set[tuple[Key, str]] = set()
    channels: dict[str, set[str]] = {}
    for one in stored.values():
        channels.setdefault(one.ns, set()).update(one.body.delta_channels)
    for ns, id in kept:
        for channel in channels[ns] - stored[ns, id].body.channels.keys():
            for ancestor in ancestors(stored[ns, id], partial(_parent, stored, ns)):
                if ((ns, ancestor.id), channel) in needed:
                    break
                needed.add(((ns, ancestor.id), channel))
                if channel in ancestor.body.channels:
                    break
    return {key for key, _ in needed}


def _parent(stored: dict[Key, Stored], ns: str, id: str) -> Stored | None:
    return stored.get((ns, id))


def _delete(
    connection: Connection, thread: int, keys: Iterable[Key], condition: ColumnElement[bool]
) -> None:
    namespaces: dict[str, list[str]] = {}
    for ns, id in keys:
        namespaces.setdefault(ns, []).append(id)
    for ns, ids in namespaces.items():
        doomed = delete(checkpoints).where(rows.thread == thread, rows.ns == ns, condition)
        for some in in_slices(ids):
            connection.execute(doomed.where(rows.id.in_(some)))
