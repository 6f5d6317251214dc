"""The checkpointer: SQL holds every checkpoint, and a Redis may hold each thread's latest."""

from collections.abc import Iterable

from langgraph.checkpoint.serde.base import SerializerProtocol

from agent.checkpoint.serde import SafeSerializer, ask_graphs_for_their_classes
from agent.checkpoint.sql import SqlSaver
from agent.checkpoint.writer import THREAD_KEY
from agent.db import Database
from agent.errors import ConfigurationError
from agent.journal.store import Journal
from agent.settings import Settings

__all__ = ["THREAD_KEY", "SqlSaver", "build_saver", "saver_on"]


def build_saver(
    settings: Settings | None = None,
    *,
    serde: SerializerProtocol | None = None,
    allowed_classes: Iterable[type] = (),
) -> SqlSaver:
    """A checkpointer for any LangGraph graph. It opens nothing until used, and needs no closing.

    Stored data is built only into LangGraph's harmless classes, those in the graph's state schema
    and `allowed_classes`. A `serde` of your own decides that for itself.
    """
    settings = settings or Settings()
    if serde is None:
        ask_graphs_for_their_classes()
        serde = SafeSerializer(allowed_classes)
    elif allowed_classes:
        raise ConfigurationError("Pass `serde` or `allowed_classes`: a serde has its own list.")
    return saver_on(Journal(Database(settings), settings), serde=serde)


def saver_on(journal: Journal, *, serde: SerializerProtocol | None = None) -> SqlSaver:
    return SqlSaver(journal, serde=serde)
