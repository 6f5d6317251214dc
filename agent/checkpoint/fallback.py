"""Redis in front, SQL behind."""

from collections import deque
from contextlib import suppress
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol
from ormsgpack import packb

from agent import telemetry
from agent.breaker import Breaker
from agent.checkpoint.behind import WriteBehind
from agent.checkpoint.cache import Cache, Unavailable
from agent.checkpoint.queries import Head, read_head, read_token
from agent.checkpoint.sealing import seal, unseal
from agent.checkpoint.sql import SqlSaver
from agent.checkpoint.values import Parts
from agent.journal.store import Journal

_DELETIONS_REMEMBERED = 10_000


class FallbackSaver(SqlSaver):
    """Wraps any saver as a cache of each thread's latest checkpoint.

    Every read starts at SQL's head, and takes from the cache only what was sealed with that head.
    Whatever the cache does, the answer is the same. It is written after the put has returned.
    """

    breaker: Breaker

    def __init__(
        self,
        cache: BaseCheckpointSaver[Any],
        journal: Journal,
        *,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(journal, serde=serde)
        settings = journal.settings
        self.breaker = Breaker(
            "redis",
            failures=settings.redis_breaker_failures,
            open_seconds=settings.redis_breaker_seconds,
        )
        self._cache = Cache(cache, settings, self.breaker)
        self._behind = WriteBehind(self._catch_up)
        self._to_delete: deque[int] = deque(maxlen=_DELETIONS_REMEMBERED)

    async def flush(self) -> None:
        await self._behind.finished()

    def _changed(self, thread_id: str, ns: str) -> None:
        if not ns and not self.breaker.is_refusing:
            self._behind.add(thread_id)

    async def _parts_of_latest(self, head: Head) -> Parts:
        thread_id = head.stored.thread_id
        if head.stored.ns:  # a subgraph's checkpoints are seldom read twice
            return await self._parts(head)
        if thread_id in self._behind:
            telemetry.emit("redis.miss", thread_id=thread_id, reason="not_written_yet")
            return await self._parts(head)
        try:
            sealed = await self._cache.get(head.token)
        except Unavailable as why:
            telemetry.emit("redis.fallback", thread_id=thread_id, reason=str(why))
            self._changed(thread_id, "")
            return await self._parts(head)
        if parts := unseal(head, sealed, self.serde):
            telemetry.emit("redis.hit", thread_id=thread_id)
            self._gatherer.remember({digest: packb(node) for digest, node in parts.values.items()})
            return parts
        telemetry.emit("redis.miss", thread_id=thread_id, reason="stale" if sealed else "absent")
        parts = await self._parts(head)
        await self._put_back(head, parts, hurried=True)
        return parts

    async def _put_back(self, head: Head, parts: Parts, *, hurried: bool) -> None:
        try:
            if sealed := seal(head, parts, self.serde):
                await self._cache.put(head.token, sealed, hurried=hurried)
        except Unavailable as why:
            telemetry.emit("redis.write_failed", thread_id=head.stored.thread_id, reason=str(why))

    async def _catch_up(self, thread_id: str) -> None:
        try:
            while self._to_delete:
                await self._cache.delete(self._to_delete[0], hurried=False)
                self._to_delete.popleft()
            if self.breaker.is_refusing:
                return
            if head := await self._database.read(lambda c: read_head(c, thread_id, "", None)):
                await self._put_back(head, await self._parts(head), hurried=False)
            elif token := await self._database.read(lambda c: read_token(c, thread_id)):
                await self._cache.delete(token, hurried=False)  # all was rolled back
        except Exception as error:  # nobody waits, and the next read mends it
            telemetry.emit("redis.write_failed", thread_id=thread_id, reason=type(error).__name__)

    async def adelete_thread(self, thread_id: str) -> None:
        """What a Redis that is down keeps is never served: its name and seal go with the rows."""
        token = await self._database.read(lambda c: read_token(c, str(thread_id)))
        await super().adelete_thread(thread_id)
        if token is None:
            return
        with suppress(Unavailable):
            await self._cache.delete(token, hurried=True)
        # Once more, after any write that is under way, or when Redis is back.
        self._to_delete.append(token)
        self._changed(str(thread_id), "")
