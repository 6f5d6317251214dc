"""The checkpointer: SQL holds every checkpoint, and a Redis may hold each thread's latest."""

from collections.abc import Iterable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from agent.checkpoint.fallback import FallbackSaver
from agent.checkpoint.serde import SafeSerializer
from agent.checkpoint.sql import SqlSaver
from agent.checkpoint.writer import THREAD_KEY
from agent.db import Database
from agent.errors import ConfigurationError
from agent.journal.store import Journal
from agent.settings import Settings

__all__ = ["THREAD_KEY", "FallbackSaver", "SqlSaver", "build_saver", "saver_on"]


def build_saver(
    settings: Settings | None = None,
    *,
    serde: SerializerProtocol | None = None,
    allowed_classes: Iterable[type] = (),
    cache: BaseCheckpointSaver[Any] | None = None,
) -> SqlSaver:
    """A checkpointer for any LangGraph graph. It opens nothing until used, and needs no closing.

    Stored data is built only into LangGraph's harmless classes, those in the graph's state schema
    and `allowed_classes`. A `serde` of your own decides that for itself. `cache` is any saver, to
    take the place of the Redis in the settings.
    """
    settings = settings or Settings()
    if serde is None:
        serde = SafeSerializer(allowed_classes)
    elif allowed_classes:
        raise ConfigurationError("Pass `serde` or `allowed_classes`: a serde has its own list.")
    return saver_on(Journal(Database(settings), settings), serde=serde, cache=cache)


def saver_on(
    journal: Journal,
    *,
    serde: SerializerProtocol | None = None,
    cache: BaseCheckpointSaver[Any] | None = None,
) -> SqlSaver:
    if cache is None and journal.settings.redis_url:
        cache = _redis_saver(journal.settings)
    if cache is None:
        return SqlSaver(journal, serde=serde)
    return FallbackSaver(cache, journal, serde=serde)


def _redis_saver(settings: Settings) -> BaseCheckpointSaver[Any]:
    # Both are slow to import.
    if settings.redis_saver == "official":
        from agent.checkpoint.official import OfficialRedisSaver

        return OfficialRedisSaver(settings)
    from agent.checkpoint.redis import RedisSaver

    return RedisSaver(settings)
