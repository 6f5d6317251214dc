"""Any saver as a store of one text a thread, behind a timeout and a breaker."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

from agent import telemetry
from agent.background import detach, in_thread, settled
from agent.breaker import Breaker, BreakerOpen
from agent.checkpoint.stored import config_of
from agent.errors import ConfigurationError
from agent.settings import Settings

# Always the same, so that a saver which keeps history replaces its one entry.
_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000000"
_CHANNEL = "sealed"
_CALLS_AT_ONCE = 32
# A call that nobody waits for has time to look up a name and to connect.
_UNHURRIED = 10


class Unavailable(Exception):
    """The cache gave no answer. The argument says why, in one word."""


class Cache:
    """Threads are named by their token. Each method raises `Unavailable` and nothing else."""

    def __init__(self, saver: BaseCheckpointSaver[Any], settings: Settings, breaker: Breaker):
        self._saver = saver
        self._timeout = settings.redis_timeout_seconds
        self._breaker = breaker
        self._under_way: set[Future[Any]] = set()
        self._has_explained = False
        self._is_blocking = type(saver).aget_tuple is BaseCheckpointSaver.aget_tuple

    async def get(self, token: int) -> object:
        found = await self._call("get_tuple", True, config_of(_name(token), "", _CHECKPOINT_ID))
        values = found and found.checkpoint.get("channel_values")
        return values.get(_CHANNEL) if isinstance(values, dict) else None

    async def put(self, token: int, text: str, *, hurried: bool) -> None:
        checkpoint = empty_checkpoint()
        checkpoint["id"] = _CHECKPOINT_ID
        checkpoint["channel_values"] = {_CHANNEL: text}
        checkpoint["channel_versions"] = {_CHANNEL: "1"}
        config = {"configurable": {"thread_id": _name(token), "checkpoint_ns": ""}}
        await self._call("put", hurried, config, checkpoint, {}, {_CHANNEL: "1"})

    async def delete(self, token: int, *, hurried: bool) -> None:
        await self._call("delete_thread", hurried, _name(token))

    async def _call(self, method: str, hurried: bool, *args: Any) -> Any:
        if len(self._under_way) >= _CALLS_AT_ONCE and hurried:
            raise Unavailable("busy")
        limit = self._timeout * (1 if hurried else _UNHURRIED)
        try:
            with self._breaker.attempt():
                call = self._start(method, *args)
                self._under_way.add(call)
                call.add_done_callback(self._under_way.discard)
                try:
                    if not await settled(call, limit):
                        raise TimeoutError
                finally:
                    call.cancel()
                return call.result()
        except BreakerOpen:
            raise Unavailable("breaker_open") from None
        except Exception as error:
            if isinstance(error, ConfigurationError) and not self._has_explained:
                self._has_explained = True
                telemetry.emit("redis.misconfigured", logging.ERROR, advice=str(error))
            raise Unavailable(type(error).__name__) from None

    def _start(self, method: str, *args: Any) -> Future[Any]:
        blocking: Callable[..., Any] = getattr(self._saver, method)
        if self._is_blocking:
            return in_thread(blocking, *args)

        async def call() -> Any:
            try:
                return await getattr(self._saver, "a" + method)(*args)
            except NotImplementedError:
                return await asyncio.wrap_future(in_thread(blocking, *args))

        return detach(call())  # an async client must stay on one loop


def _name(token: int) -> str:
    return f"{token:x}"
