"""The checkpointer on SQL alone."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from sqlalchemy import ColumnElement, Connection, select

from agent.background import iterate_sync, run_sync
from agent.breaker import Breaker
from agent.checkpoint import upkeep
from agent.checkpoint.gathering import Gatherer, Missing
from agent.checkpoint.history import delta_history, load_page
from agent.checkpoint.queries import Head, key_of, listed_after, read_checkpoints, read_head, rows
from agent.checkpoint.serde import SafeSerializer
from agent.checkpoint.stored import Stored, config_of
from agent.checkpoint.values import Decoder, Parts
from agent.checkpoint.writer import Writer
from agent.errors import ConfigurationError, InvalidInput
from agent.journal import branches
from agent.journal.reading import in_slices
from agent.journal.store import Journal
from agent.text import checked_id

_LOADED_AT_ONCE = 100
_SCANNED_AT_MOST = 20_000
_DELETED_AT_ONCE = 1000


class SqlSaver(BaseCheckpointSaver[Any]):
    """Any thread and any event loop may use it. A put that has returned is on disk."""

    breaker: Breaker | None = None
    """The breaker in front of Redis, if there is a Redis."""

    def __init__(self, journal: Journal, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde or SafeSerializer())
        named = journal.settings.checkpoint_classes.replace(",", " ").split()
        self.with_allowlist([tuple(name.rsplit(".", 1)) for name in named])
        self._journal = journal
        self._database = journal.database
        self._gatherer = Gatherer(journal)
        self._writer = Writer(journal, self.serde, self._gatherer)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """A user's own serialiser is left as it is."""
        if isinstance(self.serde, SafeSerializer):
            self.serde.with_msgpack_allowlist(extra_allowlist)
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        if isinstance(current, int | float):
            return current + 1
        # Text that compares with the LangGraph server's versions, as both may write one thread.
        return f"{int(current[:32].partition('.')[0]) + 1 if current else 1:032}"

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread_id, ns, _ = _address(config)
        await self._writer.put(config, checkpoint, metadata, new_versions)
        self._changed(thread_id, ns)
        return config_of(config["configurable"]["thread_id"], ns, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread_id, ns, _ = _address(config)
        await self._writer.put_writes(config, writes, task_id, task_path)
        self._changed(thread_id, ns)

    async def flush(self) -> None:
        """Wait until Redis, if there is one, has been told of all puts. Nothing depends on it."""

    def _changed(self, thread_id: str, ns: str) -> None:
        """Called after each write to a namespace."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with suppress(Missing):  # deleted between two queries, so the second try sees it gone
            return await self._get(*_address(config))
        return await self._get(*_address(config))

    async def _get(self, thread_id: str, ns: str, id: str | None) -> CheckpointTuple | None:
        head = await self._database.read(lambda c: read_head(c, thread_id, ns, id))
        if head is None:
            return None
        parts = await (self._parts(head) if id else self._parts_of_latest(head))
        found = head.stored.to_tuple(Decoder(self.serde, parts, head.stored.thread))
        if id is None:
            self._writer.saw_latest(head, found.checkpoint["channel_versions"], parts.values)
        return found

    async def _parts_of_latest(self, head: Head) -> Parts:
        return await self._parts(head)

    async def _parts(self, head: Head) -> Parts:
        stored = head.stored
        with suppress(Missing):
            return self._gatherer.gather(None, stored, stored.nodes())
        return await self._database.read(lambda c: self._gatherer.gather(c, stored, stored.nodes()))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Newest first. `filter` is compared with the metadata here, and never reaches a query."""
        async for wanted in self._matching(_scope(config, before), filter or {}, limit):
            page = partial(load_page, gatherer=self._gatherer, wanted=wanted)
            for stored, parts in await self._database.read(page):
                yield stored.to_tuple(Decoder(self.serde, parts, stored.thread))

    async def _matching(
        self, scope: Sequence[ColumnElement[bool]], filter: dict[str, Any], limit: int | None
    ) -> AsyncIterator[Sequence[Stored]]:
        def scan(connection: Connection) -> tuple[Sequence[Stored], Sequence[Stored]]:
            page = read_checkpoints(connection, *scope, *onward, limit=size)
            return page, [s for s in page if not filter or _has(s.metadata(self.serde), filter)]

        onward: Sequence[ColumnElement[bool]] = ()
        size = _LOADED_AT_ONCE if filter or limit is None else min(limit, _LOADED_AT_ONCE)
        while limit is None or limit > 0:
            page, matches = await self._database.read(scan)
            for some in in_slices(matches[:limit], _LOADED_AT_ONCE):
                yield some
            if len(page) < size:
                return
            limit = limit and limit - len(matches)
            # Across namespaces each page costs a sort, so pages grow.
            onward, size = [listed_after(page[-1])], min(size * 4, _SCANNED_AT_MOST)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        at = _address(config)
        return await self._database.read(
            lambda c: delta_history(c, self._gatherer, self.serde, at, channels)
        )

    async def adelete_thread(self, thread_id: str) -> None:
        """Erase the thread: its checkpoints, its journal and all that came from them."""
        await self._journal.erase(str(thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), checked_id(target_thread_id, "thread id")
        await self._database.write(lambda c: upkeep.copy_thread(c, source, target), slow=True)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        for some in in_slices([str(run_id) for run_id in run_ids]):
            await branches.roll_back(self._journal, some)
            found = await self._database.read(partial(upkeep.threads_of_runs, run_ids=some))
            for thread, thread_id in found.items():
                await self._database.write(partial(upkeep.delete_runs, thread=thread, run_ids=some))
                self._changed(thread_id, "")

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """To the LangGraph server "delete" and "delete_all" mean the whole thread, and so here."""
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise InvalidInput(f'The strategy {strategy!r} is not "keep_latest" or "delete".')
        if isinstance(thread_ids, str):
            raise InvalidInput("Pruning takes a list of thread ids, not one id.")
        for thread_id in map(str, thread_ids):
            if strategy != "keep_latest":
                await self.adelete_thread(thread_id)
            elif thread := await self._database.read(partial(_find_thread, thread_id=thread_id)):
                await self._prune(thread, None)

    async def aprune_older_than(self, age: timedelta, *, dry_run: bool = False) -> int:
        """Prune all threads as "keep_latest" does, but spare what is younger than `age`.

        Returns how many checkpoints went, or with `dry_run` would go.
        """
        seconds = age.total_seconds()
        old = partial(upkeep.threads_with_old_checkpoints, age=seconds)
        found = await self._database.read(old, slow=True)
        return sum([await self._prune(thread, seconds, dry_run) for thread in found])

    async def _prune(self, thread: int, age: float | None, dry_run: bool = False) -> int:
        doomed = await self._database.read(lambda c: upkeep.prunable(c, thread, age), slow=True)
        if not dry_run:
            # Subgraphs, then oldest first: what a stop halfway leaves still looks prunable.
            ordered = sorted(doomed, key=lambda key: (not key[0], key[1]))
            for some in in_slices(ordered, _DELETED_AT_ONCE):
                deletion = partial(upkeep.delete_checkpoints, thread=thread, keys=some)
                await self._database.write(deletion, slow=True)
            if doomed or age is None:
                await self._database.write(lambda c: upkeep.sweep_values(c, thread), slow=True)
        return len(doomed)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_sync(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iterate_sync(self.alist(config, **options))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_sync(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        run_sync(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(self, **named: Any) -> Mapping[str, DeltaChannelHistory]:
        return run_sync(self.aget_delta_channel_history(**named))

    def delete_thread(self, thread_id: str) -> None:
        run_sync(self.adelete_thread(thread_id))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        run_sync(self.acopy_thread(source_thread_id, target_thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        run_sync(self.adelete_for_runs(run_ids))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        run_sync(self.aprune(thread_ids, strategy=strategy))


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    given = config.get("configurable", {})
    if given.get("thread_id") is None:
        raise ConfigurationError('Name a thread: {"configurable": {"thread_id": ...}}.')
    checkpoint_id = given.get("checkpoint_id")
    ns = given.get("checkpoint_ns") or ""
    return str(given["thread_id"]), ns, str(checkpoint_id) if checkpoint_id else None


def _scope(
    config: RunnableConfig | None, before: RunnableConfig | None
) -> list[ColumnElement[bool]]:
    scope = []
    if config:
        thread_id, ns, checkpoint_id = _address(config)
        scope.append(rows.thread == key_of(thread_id))
        if config["configurable"].get("checkpoint_ns") is not None:
            scope.append(rows.ns == ns)
        if checkpoint_id:
            scope.append(rows.id == checkpoint_id)
    if before and (before_id := get_checkpoint_id(before)):
        scope.append(rows.id < str(before_id))
    return scope


def _has(metadata: CheckpointMetadata, wanted: Mapping[str, Any]) -> bool:
    return all(metadata.get(name) == value for name, value in wanted.items())


def _find_thread(connection: Connection, thread_id: str) -> int | None:
    return connection.scalar(select(key_of(thread_id)))
