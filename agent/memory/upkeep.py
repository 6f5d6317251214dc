"""Memory's work in the background. The journal has all it needs, so any of it can be lost."""

import logging
import threading
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from agent import telemetry
from agent.background import detach, settled
from agent.memory.scribe import cause_of

T = TypeVar("T")


class Jobs:
    """Runs one job at a time for each name and subject, and reports those that fail."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, Hashable], Future[Any]] = {}
        self._lock = threading.Lock()

    def is_running(self, name: str, subject: Hashable) -> bool:
        return (name, subject) in self._running

    def start(
        self, name: str, subject: Hashable, work: Callable[[], Awaitable[T]], **ids: Any
    ) -> Future[T | None]:
        """The job's result, or None if it failed. If one is running already, that one's."""

        async def run() -> T | None:
            try:
                return await work()
            except Exception as error:
                telemetry.emit(f"{name}.failed", logging.WARNING, **ids, error=cause_of(error))
                return None
            finally:
                with self._lock:
                    del self._running[name, subject]

        with self._lock:
            if not self.is_running(name, subject):
                self._running[name, subject] = detach(run())
            return self._running[name, subject]

    async def settle(self) -> None:
        while running := list(self._running.values()):
            await settled(running[0], None)
