"""How often a user, and a thread, may start a run.

Redis holds the count that all processes share. Each process also keeps a count of its own, which
goes on limiting while Redis is down.
"""

import hashlib
import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agent import telemetry
from agent.background import in_thread, settled
from agent.breaker import Breaker
from agent.errors import ConfigurationError, RateLimited
from agent.settings import Settings

if TYPE_CHECKING:  # slow to import, and by default only the server counts
    from limits import RateLimitItem
    from limits.strategies import FixedWindowRateLimiter

_Count = tuple[str, "RateLimitItem", str]  # "user" or "thread", the limit, and whose count it is
_LONGEST_WAIT_SECONDS = 1  # for what a socket's timeout does not cover, such as DNS


class RateLimiter:
    def __init__(self, settings: Settings, database_name: str, connect: Callable[[], Any]) -> None:
        """`connect` makes a blocking Redis client, and is called on a thread."""
        self._connect = connect
        self._settings = settings
        self._database_name = database_name
        self.breaker = Breaker(
            "ratelimit",
            failures=settings.redis_breaker_failures,
            open_seconds=settings.redis_breaker_seconds,
        )

    async def count_run(self, user_id: str | None, thread_id: str) -> None:
        """Count one run, or raise `RateLimited`."""
        counts = [
            (scope, limit, self._key(scope, name))
            for scope, name in (("thread", thread_id), ("user", user_id))
            if name is not None
            for limit in self.limits[scope]
        ]
        refusal = _hit(self._local, counts)
        if not refusal and self._settings.redis_url and not self.breaker.is_refusing:
            asked = in_thread(self._hit_in_redis, counts)
            refusal = asked.result() if await settled(asked, _LONGEST_WAIT_SECONDS) else None
        if refusal:
            telemetry.emit("turn.rate_limited", logging.INFO, thread_id=thread_id)
            raise refusal

    def _hit_in_redis(self, counts: list[_Count]) -> RateLimited | None:
        with suppress(Exception), self.breaker.attempt():  # the breaker reports what fails
            return _hit(self._shared, counts)
        return None

    def _key(self, scope: str, name: str) -> str:
        # Hashed, so that no id can pass for another, and two databases can share a Redis.
        return hashlib.sha256(json.dumps([self._database_name, scope, name]).encode()).hexdigest()

    @cached_property
    def limits(self) -> dict[str, list["RateLimitItem"]]:
        return {
            "thread": _parsed("thread_rate_limit", self._settings.thread_rate_limit),
            "user": _parsed("user_rate_limit", self._settings.user_rate_limit),
        }

    @cached_property
    def _local(self) -> "FixedWindowRateLimiter":
        from limits.storage import MemoryStorage
        from limits.strategies import FixedWindowRateLimiter

        return FixedWindowRateLimiter(MemoryStorage())

    @cached_property
    def _shared(self) -> "FixedWindowRateLimiter":
        from limits.storage import RedisStorage
        from limits.strategies import FixedWindowRateLimiter

        client = self._connect()

        class OnOurClient(RedisStorage):  # which has our timeouts, and may be a cluster's
            def get_connection(self, readonly: bool = False) -> Any:
                return client

        storage = OnOurClient("redis://", key_prefix=f"{self._settings.redis_prefix}:rate")
        return FixedWindowRateLimiter(storage)


def _hit(limiter: "FixedWindowRateLimiter", counts: list[_Count]) -> RateLimited | None:
    for scope, limit, key in counts:
        if not limiter.hit(limit, key):
            # A longer window may be full too, and a retry before its end would be in vain.
            windows = (limiter.get_window_stats(each, name) for _, each, name in counts)
            ends = max((w.reset_time for w in windows if not w.remaining), default=0)
            seconds = max(1, math.ceil(ends - time.time()))
            return RateLimited(
                f"This {scope} is over its limit of {limit}. Nothing was stored; try again in "
                f"{seconds} s.",
                seconds,
            )
    return None


def _parsed(name: str, text: str) -> list["RateLimitItem"]:
    from limits import parse_many

    try:
        return parse_many(text)
    except ValueError:
        raise ConfigurationError(
            f'Bad setting: {name}: {text!r} should look like "60/minute" or "60/minute;1000/day".'
        ) from None
