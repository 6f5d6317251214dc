"""Work that is put off until its thread goes quiet, and that nobody waits for."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable

from agent.background import detach

# A run's steps follow each other faster than this, so Redis is written about once a run.
_QUIET_SECONDS = 0.05


class WriteBehind:
    def __init__(self, write: Callable[[str], Awaitable[None]]) -> None:
        """`write` is called on the background loop, for one thread at a time."""
        self._write = write
        self._changed_at: dict[str, float] = {}
        self._lock = threading.Lock()
        self._running_in: int | None = None  # a process, as a fork leaves the loop behind

    def __contains__(self, thread_id: str) -> bool:
        return thread_id in self._changed_at

    def add(self, thread_id: str) -> None:
        with self._lock:
            self._changed_at[thread_id] = time.monotonic()
            if self._running_in != os.getpid():
                self._running_in = os.getpid()
                detach(self._run())

    async def finished(self) -> None:
        while self._running_in == os.getpid():
            await asyncio.sleep(_QUIET_SECONDS / 5)

    async def _run(self) -> None:
        while True:
            with self._lock:
                if not self._changed_at:
                    self._running_in = None
                    return
            await asyncio.sleep(_QUIET_SECONDS)
            for thread_id, changed_at in self._changed_at.copy().items():
                if time.monotonic() - changed_at < _QUIET_SECONDS:
                    continue
                if self._changed_at[thread_id] == changed_at:
                    await self._write(thread_id)
                with self._lock:
                    if self._changed_at[thread_id] == changed_at:
                        del self._changed_at[thread_id]
