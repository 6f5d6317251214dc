"""Reading many checkpoints: a thread's history, and the ancestors that a `DeltaChannel` needs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from langgraph.checkpoint.base import DeltaChannelHistory
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import ColumnElement, Connection

from agent.checkpoint.gathering import Gatherer
from agent.checkpoint.queries import add_writes, read_checkpoints, read_head, rows
from agent.checkpoint.stored import Stored
from agent.checkpoint.values import Decoder, Parts
from agent.db.transaction import transaction

_ANCESTORS_PER_QUERY = 200


def load_page(
    connection: Connection, gatherer: Gatherer, wanted: Sequence[Stored]
) -> list[tuple[Stored, Parts]]:
    """These checkpoints with their writes and parts, except any that were deleted meanwhile."""
    loaded: dict[tuple[int, str, str], tuple[Stored, Parts]] = {}
    with transaction(connection, snapshot=True):
        for (thread, ns), group in groupby(sorted(wanted, key=_namespace), _namespace):
            ids = [stored.id for stored in group]
            # Without the range, Postgres may read the whole thread.
            named = rows.id.in_(ids) & (rows.id >= min(ids)) & (rows.id <= max(ids))
            found = read_checkpoints(connection, rows.thread == thread, rows.ns == ns, named)
            add_writes(connection, found)
            if found:
                parts = gatherer.gather(connection, found[0], (n for s in found for n in s.nodes()))
                loaded |= {(thread, ns, stored.id): (stored, parts) for stored in found}
    return [loaded[key] for s in wanted if (key := (s.thread, s.ns, s.id)) in loaded]


def _namespace(stored: Stored) -> tuple[int, str]:
    return stored.thread, stored.ns


def ancestors(of: Stored, find: Callable[[str], Stored | None]) -> Iterator[Stored]:
    """Nearest first, as far as they are stored."""
    seen = {of.id}
    while (parent_id := of.body.parent_id) and parent_id not in seen:
        if (parent := find(parent_id)) is None:
            return
        seen.add(parent_id)
        yield (of := parent)


def delta_history(
    connection: Connection,
    gatherer: Gatherer,
    serde: SerializerProtocol,
    at: tuple[str, str, str | None],
    channels: Sequence[str],
) -> dict[str, DeltaChannelHistory]:
    """For each channel, its nearest stored value before checkpoint `at` and the writes since."""
    history: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    with transaction(connection, snapshot=True):
        head = read_head(connection, *at)
        if head is None:
            return history
        target = head.stored
        in_namespace = (rows.thread == target.thread) & (rows.ns == target.ns)
        chain, remaining = [], set(channels)
        for stored in ancestors(target, partial(_find, connection, in_namespace, {})):
            # Cut down to what is asked for, so that nothing else is fetched or decoded.
            stored.writes = {s: w for s, w in stored.writes.items() if w.channel in remaining}
            seeds = {c: node for c, node in stored.body.channels.items() if c in remaining}
            stored.body = stored.body._replace(channels=seeds)
            chain.append(stored)
            remaining -= seeds.keys()
            if not remaining:
                break
        parts = gatherer.gather(connection, target, (n for s in chain for n in s.nodes()))
    decoder = Decoder(serde, parts, target.thread)
    for stored in reversed(chain):
        for channel, node in stored.body.channels.items():
            history[channel]["seed"] = decoder.decode(node)
        for write in stored.pending_writes(decoder):
            history[write[1]]["writes"].append(write)
    return history


def _find(
    connection: Connection, in_namespace: ColumnElement[bool], read: dict[str, Stored], id: str
) -> Stored | None:
    if id not in read:
        page = read_checkpoints(connection, in_namespace, rows.id <= id, limit=_ANCESTORS_PER_QUERY)
        add_writes(connection, page)
        read |= {stored.id: stored for stored in page}
    return read.get(id)
