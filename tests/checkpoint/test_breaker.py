import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agent.breaker import Breaker, BreakerOpen


class Clock:
    now = 0

    def __call__(self):
        return self.now


def fail(breaker, times=1):
    for _ in range(times):
        with suppress(OSError, BreakerOpen), breaker.attempt():
            raise OSError


def succeed(breaker):
    with breaker.attempt():
        pass


def opened():
    clock = Clock()
    breaker = Breaker("service", clock=clock)
    fail(breaker, 3)
    return breaker, clock


def test_only_failures_in_a_row_open_it():
    breaker = Breaker("service")
    fail(breaker, 2)
    succeed(breaker)
    fail(breaker, 2)
    assert breaker.state == "closed"
    fail(breaker)
    assert breaker.state == "open"


def test_it_stays_open_for_30_seconds_and_again_after_a_failed_probe():
    breaker, clock = opened()
    clock.now = 29.9
    with pytest.raises(BreakerOpen):
        succeed(breaker)
    clock.now = 30
    fail(breaker)
    clock.now = 59.9
    assert breaker.is_refusing
    clock.now = 60
    succeed(breaker)
    assert breaker.state == "closed"


def test_of_many_callers_exactly_one_probes():
    breaker, clock = opened()
    clock.now = 30

    def enter(attempt):
        with suppress(BreakerOpen):
            attempt.__enter__()
            return True

    attempts = [breaker.attempt() for _ in range(50)]
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(enter, attempts)).count(True) == 1
    assert breaker.state == "half_open"


def test_a_cancelled_probe_gives_way_to_another():
    breaker, clock = opened()
    clock.now = 30
    with suppress(asyncio.CancelledError), breaker.attempt():
        raise asyncio.CancelledError
    succeed(breaker)
    assert breaker.state == "closed"


def test_a_call_from_before_it_opened_does_not_close_it():
    breaker = Breaker("service")
    with breaker.attempt():
        fail(breaker, 3)
    assert breaker.state == "open"


def test_it_logs_changes_and_not_requests(caplog):
    caplog.set_level(logging.INFO, "turnkeep")
    breaker, clock = opened()
    fail(breaker, 20)
    clock.now = 30
    for _ in range(20):
        succeed(breaker)
    states = [message.partition("state=")[2].split()[0] for message in caplog.messages]
    assert states == ["'open'", "'half_open'", "'closed'"]
