"""The handle through which everything reaches SQL.

Work runs on threads with blocking drivers, which costs one hop a job where an async driver costs
several a statement. It also ties the handle to no event loop.
"""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy import Connection

from agent.background import settled
from agent.db.engine import Connector
from agent.db.inserts import Rows
from agent.db.session import Job
from agent.db.workers import Workers
from agent.errors import StorageError
from agent.settings import Settings

T = TypeVar("T")
Work = Callable[[Connection], T]
_STUCK_SECONDS = 0.25


class Database:
    """Opens nothing until first used, and needs no closing.

    A call fails with `StorageError` once the database has been silent for
    `database_timeout_seconds`. Jobs that grow with the data pass `slow=True`, and have no limit.
    """

    def __init__(self, settings: Settings) -> None:
        connector = Connector(settings)
        self.name = connector.name
        self.is_sqlite = connector.is_sqlite
        self._timeout = settings.database_timeout_seconds
        self._overdue: Future[Any] | None = None  # a commit that outlived its timeout
        self._committer = Workers(connector, 1)
        self._readers = Workers(connector, settings.database_connections)
        # SQLite has one write lock, and queueing for it here beats polling for it there.
        self._writers = self._committer if self.is_sqlite else self._readers
        for workers in (self._committer, self._readers):
            weakref.finalize(self, workers.stop)

    async def read(self, work: Work[T], *, slow: bool = False) -> T:
        """Run `work`, which must change nothing, outside any transaction."""
        result: T = await self._run(self._readers, Job(work), slow)
        return result

    async def write(self, work: Work[T], *, slow: bool = False) -> T:
        """Run `work` in one transaction, which is on disk when this returns."""
        result: T = await self._run(self._writers, Job(work, writes=True), slow)
        return result

    async def insert(self, *rows: Rows) -> None:
        """Insert all of `rows` or, with `Conflict`, none. Concurrent calls share one commit."""
        await self._run(self._committer, Job(rows=rows), slow=False)

    def write_urgently(self, work: Work[T]) -> Future[T]:
        """`write` for a caller with no event loop, queued behind no slow read."""
        job = Job(work, writes=True)
        self._committer.submit(job)
        return job.future

    def close(self) -> None:
        """Let go of the connections now, rather than after an idle minute."""
        self._committer.stop()
        self._readers.stop()

    async def _run(self, workers: Workers, job: Job, slow: bool) -> Any:
        # A run that has failed still has writes to make. They must not each wait the whole timeout.
        is_stuck = self._overdue and not self._overdue.done() and (job.writes or job.rows)
        if is_stuck and self._overdue and not await settled(self._overdue, _STUCK_SECONDS):
            raise self._no_answer()
        workers.submit(job)
        try:
            answered = await settled(job.future, None if slow else self._timeout)
            # Time spent in our own queue, while that moves, is not the database's.
            while not answered and (left := self._timeout - workers.silence(job)) > 0:
                answered = await settled(job.future, left)
        except asyncio.CancelledError:
            # A write under way ends first, so that the caller's clean-up sees its outcome.
            if not job.future.cancel() and (job.writes or job.rows):
                await settled(job.future, self._timeout)
            raise
        if not answered:
            if not job.future.cancel() and workers is self._committer:
                self._overdue = job.future
            raise self._no_answer()
        return job.future.result()

    def _no_answer(self) -> StorageError:
        return StorageError(f"The database {self.name} gave no answer in {self._timeout:g} s.")
