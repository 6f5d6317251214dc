"""A circuit breaker: stop asking a service that keeps failing, and find out when it is back."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from agent import telemetry

State = Literal["closed", "open", "half_open"]


class BreakerOpen(Exception):
    """The service was not asked, as it has been failing."""


class Breaker:
    """Safe to share between threads and event loops.

    It opens after `failures` failures in a row. After `open_seconds` it lets one probe through,
    whose outcome closes it or opens it again. Each change emits `breaker.changed`.

        with breaker.attempt():  # raises BreakerOpen
            await service.call()
    """

    def __init__(
        self,
        name: str,
        *,
        failures: int = 3,
        open_seconds: float = 30,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = name
        self._limit = failures
        self._open_seconds = open_seconds
        self._clock = clock
        self._lock = threading.RLock()  # a listener may use the breaker
        self._state: State = "closed"
        self._failures = 0
        self._probe_at = 0.0
        # Counts changes of state, so that a call which outlives one cannot decide the next.
        self._period = 0

    @property
    def state(self) -> State:
        """It is `half_open` while the probe is under way."""
        return self._state

    @property
    def is_refusing(self) -> bool:
        """Whether an attempt would be refused now. Asking does not use up the probe."""
        if self._state == "open":
            return self._clock() < self._probe_at
        return self._state == "half_open"

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """An exception that leaves the block is a failure. A cancellation proves nothing."""
        period = self._admit()
        try:
            yield
        except BaseException as error:
            self._record(period, error)
            raise
        self._record(period, None)

    def _admit(self) -> int:
        with self._lock:
            if self.is_refusing:
                raise BreakerOpen(f"{self.name} has been failing, and is left alone for now.")
            if self._state == "open":
                self._change("half_open")
            return self._period

    def _record(self, period: int, error: BaseException | None) -> None:
        with self._lock:
            if period != self._period:
                return
            is_probe = self._state == "half_open"
            if error is None:
                self._failures = 0
                if is_probe:
                    self._change("closed")
            elif isinstance(error, Exception):
                self._failures += 1
                if self._failures >= self._limit:
                    self._probe_at = self._clock() + self._open_seconds
                    self._change("open", error=type(error).__name__)
            elif is_probe:
                self._change("open")  # the next caller probes in its place

    def _change(self, state: State, **fields: str) -> None:
        self._state = state
        self._period += 1
        level = logging.WARNING if state == "open" else logging.INFO
        telemetry.emit("breaker.changed", level, breaker=self.name, state=state, **fields)
