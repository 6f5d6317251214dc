"""Threads at a glance, straight from SQL. Imports nothing of LangChain, to start fast."""

from typing import NamedTuple

from sqlalchemy import case, func, select

from agent.db import Database
from agent.db.schema.journal import journal, threads
from agent.journal.lease import LEASE_IS_ALIVE
from agent.journal.vocabulary import Phase

_head = journal.alias("head")
_last_seq = select(func.max(journal.c.seq)).where(journal.c.thread == threads.c.key)
_status = case(
    (_head.c.phase != Phase.RUNNING.value, _head.c.phase),
    (LEASE_IS_ALIVE, Phase.RUNNING.value),
    else_=Phase.ABANDONED.value,
)
_THREADS = select(
    threads.c.thread_id,
    threads.c.user_id,
    _status.label("status"),
    _head.c.turn.label("turns"),
    threads.c.created_at,
    _head.c.at.label("updated_at"),
    threads.c.key,
).join_from(
    threads,
    _head,
    (_head.c.thread == threads.c.key)
    & (_head.c.seq == _last_seq.correlate(threads).scalar_subquery()),
)


class ThreadInfo(NamedTuple):
    thread_id: str
    user_id: str | None
    status: str
    """idle, running, waiting (for a person) or abandoned."""
    turns: int
    created_at: float
    updated_at: float
    key: int
    """Pass the last one of a page as `before` to get the next."""


async def list_threads(
    database: Database,
    *,
    thread_id: str | None = None,
    user_id: str | None = None,
    status: str | None = None,
    before: int | None = None,
    limit: int | None = 50,
) -> list[ThreadInfo]:
    """The most recently created first."""
    query = _THREADS.order_by(threads.c.key.desc()).limit(limit)
    wanted = ((threads.c.thread_id, thread_id), (threads.c.user_id, user_id), (_status, status))
    query = query.where(*(column == value for column, value in wanted if value is not None))
    if before is not None:
        query = query.where(threads.c.key < before)
    rows = await database.read(lambda c: c.execute(query).all(), slow=status is not None)
    return [ThreadInfo(*row) for row in rows]
