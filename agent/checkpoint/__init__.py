"""The checkpointer."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from agent.db import Database
from agent.journal.store import Journal
from agent.settings import Settings

THREAD_KEY = "__turnkeep_thread_key"


def saver_on(journal: Journal) -> BaseCheckpointSaver[Any]:
    return InMemorySaver()


def build_saver(settings: Settings | None = None) -> BaseCheckpointSaver[Any]:
    settings = settings or Settings()
    return saver_on(Journal(Database(settings), settings))
