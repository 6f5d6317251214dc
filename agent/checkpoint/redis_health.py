"""Whether a Redis suits the checkpointer, and what to change if it does not."""

import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

from redis import RedisCluster, ResponseError

from agent.settings import Settings

Verdict = tuple[Literal["ok", "warning", "problem"], str, str | None]
"""How it stands, what was found, and what to do."""


def examine(client: Any, settings: Settings) -> Iterator[Verdict]:
    """Raises the client's own error if the server cannot be used at all."""
    client.ping()
    started = time.perf_counter()
    client.ping()
    seconds = time.perf_counter() - started
    info = _info(client)
    name = "Valkey" if "valkey_version" in info else "Redis"
    version = info.get("valkey_version") or info.get("redis_version", "of unknown version")
    yield "ok", f"{name} {version} answers in {seconds * 1000:.1f} ms.", None
    if seconds > settings.redis_timeout_seconds / 2:
        advice = "Move it closer, or raise TURNKEEP_REDIS_TIMEOUT_SECONDS."
        yield "warning", "That is too slow for the timeout, so reads will often use SQL.", advice
    if info.get("cluster_enabled") and not settings.redis_cluster:
        yield "problem", "It is a node of a cluster.", "Set TURNKEEP_REDIS_CLUSTER=true."
        return
    yield _eviction(info)
    key = f"{settings.redis_prefix}:probe:{uuid.uuid4().hex}"
    client.set(key, "", ex=10)
    client.getex(key, ex=10)
    client.delete(key)
    if settings.redis_saver == "official":
        from agent.checkpoint.official import require_modules

        require_modules(client, settings.redis_prefix)


def _info(client: Any) -> dict[str, Any]:
    """Hosted services often forbid CONFIG, and some INFO as well."""
    try:
        if isinstance(client, RedisCluster):
            return dict(client.info(target_nodes=RedisCluster.DEFAULT_NODE))
        return dict(client.info())
    except ResponseError:
        return {}


def _eviction(info: dict[str, Any]) -> Verdict:
    policy = info.get("maxmemory_policy")
    advice = "Set maxmemory, and maxmemory-policy volatile-lru."
    if policy is None:
        return "warning", "It does not tell its eviction policy.", advice
    if policy == "noeviction":
        return "warning", "Its eviction policy is noeviction: once full, it refuses writes.", advice
    if not info.get("maxmemory"):
        return "warning", f"Its eviction policy is {policy}, but it has no memory limit.", advice
    return "ok", f"Its eviction policy is {policy}, at {info.get('maxmemory_human')}.", None
