"""Work in the background. The journal holds all that it needs, so any of it may be lost."""

import asyncio
import logging
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from typing import Any

from agent import telemetry
from agent.background import detach, settled
from agent.memory.scribe import cause_of

Work = Callable[[], Awaitable[object]]


class Jobs:
    """Runs one job at a time for each name and subject. A job's result is whether it worked."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, Hashable], Future[bool]] = {}
        self._lock = threading.RLock()

    def is_running(self, name: str, subject: Hashable) -> bool:
        return (name, subject) in self._last

    def start(self, name: str, subject: Hashable, work: Work, **ids: Any) -> Future[bool]:
        """Run `work`, unless such a job is running already."""
        with self._lock:
            return self._last.get((name, subject)) or self.queue(name, subject, work, **ids)

    def queue(self, name: str, subject: Hashable, work: Work, **ids: Any) -> Future[bool]:
        """Run `work` after any such job that is running."""

        async def run(earlier: Future[bool] | None) -> bool:
            try:
                if earlier:
                    await settled(earlier, None)
                await work()
                return True
            except Exception as error:
                telemetry.emit(f"{name}.failed", logging.WARNING, **ids, error=cause_of(error))
                return False
            finally:
                with self._lock:
                    if self._last[name, subject] is job:
                        del self._last[name, subject]

        with self._lock:
            job = self._last[name, subject] = detach(run(self._last.get((name, subject))))
        return job

    async def settle(self) -> None:
        while running := list(self._last.values()):
            await settled(running[0], None)


class QuietWatch:
    """Calls a method for each subject that goes untouched for a time. It keeps nothing alive."""

    def __init__(self, method: Callable[..., object], seconds: float, most: int) -> None:
        self._method = weakref.WeakMethod(method)
        self._seconds = seconds
        self._most = most
        self._due: OrderedDict[tuple[Any, ...], float] = OrderedDict()
        self._lock = threading.Lock()

    def touch(self, *subject: Hashable) -> None:
        with self._lock:
            if not self._due:
                detach(self._watch())
            self._due[subject] = time.monotonic() + self._seconds
            self._due.move_to_end(subject)
            if len(self._due) > self._most:
                self._due.popitem(last=False)

    async def _watch(self) -> None:
        while True:
            with self._lock:
                subject, due = next(iter(self._due.items()))
                wait = due - time.monotonic()
                if wait <= 0:
                    del self._due[subject]
                is_last = not self._due
            if wait <= 0:
                self._call(subject)
            if is_last:
                return
            await asyncio.sleep(wait)

    def _call(self, subject: tuple[Any, ...]) -> None:
        if method := self._method():
            method(*subject)
