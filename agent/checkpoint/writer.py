"""Writes checkpoints: as a rule in one statement, which holds only what is new."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import Connection, select

from agent.checkpoint.commits import Addition, Commits, Row, rows_of
from agent.checkpoint.gathering import Gatherer
from agent.checkpoint.queries import Head, generation_of
from agent.checkpoint.stored import Body, Write, slot_of, to_data
from agent.checkpoint.values import Encoder, Node
from agent.db import Conflict, Rows
from agent.db.inserts import insert_rows
from agent.db.schema.checkpoints import CHECKPOINT, WRITE, checkpoint_threads, checkpoints
from agent.db.schema.journal import threads
from agent.db.sql import upsert
from agent.journal.draft import new_token
from agent.journal.store import Journal
from agent.text import checked_id

THREAD_KEY = "__turnkeep_thread_key"
"""In `configurable`: the key of the thread's row. If that row is gone, a put is dropped."""

_TIPS_PER_THREAD = 64
# Values that have left the state often come back, and sending a stored one costs a second try.
_SPARE_DIGESTS = 256


class Tip(NamedTuple):
    """The last checkpoint of a namespace, whose unchanged channels the next one reuses."""

    id: str | None
    versions: ChannelVersions
    channels: dict[str, Node]


_NO_CHECKPOINT = Tip(None, {}, {})


@dataclass(slots=True)
class Known:
    """What this process knows of a thread. If that is out of date, the schema refuses the put."""

    thread: int
    generation: int
    digests: set[bytes] = field(default_factory=set)
    tips: dict[str, Tip] = field(default_factory=dict)

    def set_tip(self, ns: str, tip: Tip) -> None:
        if len(self.tips) > _TIPS_PER_THREAD:  # each call of a subgraph has its own namespace
            self.tips = {}
        self.tips[ns] = tip


class Writer:
    def __init__(self, journal: Journal, serde: SerializerProtocol, gatherer: Gatherer) -> None:
        self._database = journal.database
        self._commits = Commits(journal.database)
        self._limit = journal.settings.cached_threads
        self._serde = serde
        self._gatherer = gatherer
        self._known: OrderedDict[str, Known] = OrderedDict()
        self._lock = threading.Lock()

    @cached_property
    def _splits(self) -> bool:
        # A cipher gives other bytes each time, so no item would ever be shared.
        return self._serde.dumps_typed("probe") == self._serde.dumps_typed("probe")

    def saw_latest(self, head: Head, versions: ChannelVersions, digests: Collection[bytes]) -> None:
        stored = head.stored
        known = self._known_as(stored.thread_id, stored.thread, head.generation)
        if not stored.ns and len(known.digests) > len(digests) + _SPARE_DIGESTS:
            known.digests = set()
        known.digests.update(digests)
        known.set_tip(stored.ns, Tip(stored.id, dict(versions), stored.body.channels))

    async def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> None:
        given = config["configurable"]
        ns, parent_id = given.get("checkpoint_ns") or "", given.get("checkpoint_id")
        metadata = get_checkpoint_metadata(config, metadata)
        versions = checkpoint["channel_versions"]
        bookkeeping = {k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}
        body = Body(
            parent_id,
            self._serde.dumps_typed(bookkeeping),
            self._serde.dumps_typed(metadata),
            {},
            [c for c in metadata.get("counters_since_delta_snapshot") or () if c in versions],
            (metadata.get("parents") or {}).get(""),
        )
        known = self._known_for(config)
        tip = known.tips.get(ns) if known else None

        def rows(encoder: Encoder, trusts_known: bool) -> list[Row]:
            old = tip if trusts_known and tip and tip.id == parent_id else _NO_CHECKPOINT
            for channel, value in checkpoint["channel_values"].items():
                has_version = old.versions.get(channel, ()) == versions.get(channel)
                if has_version and channel in old.channels and channel not in new_versions:
                    body.channels[channel] = old.channels[channel]
                    encoder.has_references = True
                else:
                    body.channels[channel] = encoder.encode(value)
            run_id = metadata.get("run_id")
            return [_row(CHECKPOINT, ns, checkpoint["id"], "", to_data(body), run_id)]

        if known := await self._store(config, rows, known):
            known.set_tip(ns, Tip(checkpoint["id"], dict(versions), body.channels))

    async def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
    ) -> None:
        given = config["configurable"]
        at = (WRITE, given.get("checkpoint_ns") or "", given["checkpoint_id"])
        run_id = config.get("metadata", {}).get("run_id") or given.get("run_id")
        indexed = {WRITES_IDX_MAP.get(w[0], index): w for index, w in enumerate(writes)}

        def rows(encoder: Encoder, _: bool) -> list[Row]:
            made = {i: Write(task_path, c, encoder.encode(v)) for i, (c, v) in indexed.items()}
            return [_row(*at, slot_of(task_id, i), to_data(w), run_id) for i, w in made.items()]

        if indexed:
            replaces = min(indexed) < 0  # as an error or an interrupt does
            known = None if replaces else self._known_for(config)
            await self._store(config, rows, known, may_wait=True)

    async def _store(
        self,
        config: RunnableConfig,
        make_rows: Callable[[Encoder, bool], list[Row]],
        known: Known | None,
        may_wait: bool = False,
    ) -> Known | None:
        """Tries the quick way first, if `known` is given. None if the thread was erased."""
        given = config["configurable"]
        thread_id, key = str(given["thread_id"]), given.get(THREAD_KEY)
        if known:
            encoder = Encoder(self._serde, self._splits, key, known.digests)
            added = _placed(make_rows(encoder, True), encoder, known.thread, known.generation)
            commit = self._commits.soon if may_wait else self._commits.now
            with suppress(Conflict):
                await commit(known.thread, added)
                return self._landed(known, encoder)
        checked_id(thread_id, "thread id")
        encoder = Encoder(self._serde, self._splits, key, set())
        rows = make_rows(encoder, False)
        if key and not given.get("checkpoint_id"):  # as a rule the thread's first checkpoint
            with suppress(Conflict):
                first = Rows(checkpoints, rows_of(key, _placed(rows, encoder, key, 0)))
                await self._database.insert(new_checkpoint_thread(key), first)
                return self._landed(self._known_as(thread_id, key, 0), encoder)
        place = await self._database.write(lambda c: _write(c, thread_id, key, rows, encoder))
        return self._landed(self._known_as(thread_id, *place), encoder) if place else None

    def _landed(self, known: Known, encoder: Encoder) -> Known:
        if encoder.new:
            known.digests.update(encoder.new)
            self._gatherer.remember(encoder.new)
        return known

    def _known_for(self, config: RunnableConfig) -> Known | None:
        given = config["configurable"]
        known = self._known.get(thread_id := str(given["thread_id"]))
        if known is None or given.get(THREAD_KEY, known.thread) != known.thread:
            return None
        with self._lock, suppress(KeyError):
            self._known.move_to_end(thread_id)
        return known

    def _known_as(self, thread_id: str, thread: int, generation: int) -> Known:
        with self._lock:
            known = self._known.pop(thread_id, None)
            if known is None or (known.thread, known.generation) != (thread, generation):
                known = Known(thread, generation)
            self._known[thread_id] = known
            if len(self._known) > self._limit:
                self._known.popitem(last=False)
        return known


def new_checkpoint_thread(thread: int, generation: int = 0) -> Rows:
    row = {"thread": thread, "token": new_token(), "generation": generation}
    return Rows(checkpoint_threads, [row])


def lock_thread(connection: Connection, *conditions: Any) -> int | None:
    """Keep a thread from being erased. Erasure starts at this row, so starting here as well
    rules out a deadlock with it."""
    query = select(threads.c.key).where(*conditions).with_for_update(read=True, key_share=True)
    return connection.execute(query).scalar()


def _row(kind: int, ns: str, id: str, slot: str, data: bytes, run_id: object = None) -> Row:
    run_id = str(run_id) if run_id else None
    return {"kind": kind, "ns": ns, "id": id, "slot": slot, "data": data, "run_id": run_id}


def _placed(rows: list[Row], encoder: Encoder, thread: int, generation: int) -> Addition:
    place = {"thread": thread, "generation": generation if encoder.has_references else None}
    return Addition([row | place for row in rows], encoder.new, encoder.stored)


def _write(
    connection: Connection, thread_id: str, key: int | None, rows: list[Row], encoder: Encoder
) -> tuple[int, int] | None:
    """The way that assumes nothing. Returns the thread's key and its generation."""
    if key is None:
        insert_rows(connection, Rows(threads, [{"thread_id": thread_id}], skip_existing=True))
    named = threads.c.thread_id == thread_id if key is None else threads.c.key == key
    thread = lock_thread(connection, named)
    if thread is None:
        return None
    insert_rows(connection, new_checkpoint_thread(thread)._replace(skip_existing=True))
    generation = connection.execute(generation_of(thread).with_for_update(read=True)).scalar_one()
    placed = rows_of(thread, _placed(rows, encoder, thread, generation))
    # A checkpoint, an error or an interrupt replaces its like. Of other writes the first stands.
    replacing = [r for r in placed if r["kind"] == CHECKPOINT or r["slot"].startswith("-")]
    if len(replacing) < len(placed):
        insert_rows(connection, Rows(checkpoints, placed, skip_existing=True))
    if replacing:
        insert = upsert(connection, checkpoints)
        changed = {name: insert.excluded[name] for name in ("data", "run_id", "generation")}
        keys = list(checkpoints.primary_key)
        connection.execute(
            insert.on_conflict_do_update(index_elements=keys, set_=changed), replacing
        )
    return thread, generation
