"""One worker's connection: runs jobs, groups commits, reconnects and translates errors."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from agent.db.engine import Connector
from agent.db.inserts import Rows, insert_rows, merged
from agent.db.transaction import transaction
from agent.errors import StorageError


class Conflict(Exception):
    """A key is taken, or a row refers to one that is gone: another writer came first."""


@dataclass(slots=True)
class Job:
    """Either `work` to run, or `rows` to insert, which may share a commit with other jobs."""

    work: Callable[[Connection], Any] | None = None
    writes: bool = False
    rows: Sequence[Rows] = ()
    answered_before: float | None = None
    """Once the job has started: when the database had last answered."""
    future: Future[Any] = field(default_factory=Future)


class Session:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._connection: Connection | None = None
        self._may_repeat = True

    def run(self, jobs: Sequence[Job]) -> bool:
        """Run one job, or several jobs' inserts as one commit. False if the database failed."""
        try:
            result = self._with_reconnect(jobs)
        except Exception as error:
            if len(jobs) > 1 and not isinstance(error, StorageError):
                # A collision must fail only its own job.
                return self.run(jobs[: len(jobs) // 2]) & self.run(jobs[len(jobs) // 2 :])
            for job in jobs:
                job.future.set_exception(error)
            return not isinstance(error, StorageError)
        for job in jobs:
            job.future.set_result(result)
        return True

    def close(self) -> None:
        if self._connection is not None:
            with suppress(SQLAlchemyError):
                self._connection.close()
            self._connection = None

    def _with_reconnect(self, jobs: Sequence[Job]) -> Any:
        was_open = self._connection is not None
        try:
            self._connection = self._connection or self._connector.connect()
            return self._execute(self._connection, jobs)
        except IntegrityError as error:
            raise Conflict(_first_line(error)) from None
        except DBAPIError as error:
            self.close()
            if was_open and error.connection_invalidated and self._may_repeat:
                return self._with_reconnect(jobs)
            message = f"The database {self._connector.name} failed: {_first_line(error)}"
            raise StorageError(message) from None

    def _execute(self, connection: Connection, jobs: Sequence[Job]) -> Any:
        self._may_repeat = True
        work = jobs[0].work
        if work is None:
            # Safe to repeat: if the first try landed, the second collides with it.
            parts = merged(part for job in jobs for part in job.rows)
            with transaction(connection) if len(parts) > 1 else nullcontext():
                return insert_rows(connection, *parts)
        if not jobs[0].writes:
            return work(connection)
        with transaction(connection):
            result = work(connection)
            self._may_repeat = False  # a COMMIT that goes unanswered may have landed
        return result


def _first_line(error: DBAPIError) -> str:
    # Postgres quotes the row's values on later lines.
    return str(error.orig).partition("\n")[0]
