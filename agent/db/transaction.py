"""Explicit transactions on our autocommit connections."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError


@contextmanager
def transaction(connection: Connection, *, snapshot: bool = False) -> Iterator[None]:
    """All or nothing. With `snapshot`, a read-only view that other commits do not change."""
    if connection.dialect.name == "sqlite":
        # Take the write lock first: SQLite does not wait when a reader turns writer.
        begin = "BEGIN" if snapshot else "BEGIN IMMEDIATE"
    else:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if snapshot else "BEGIN"
    connection.exec_driver_sql(begin)
    try:
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        with suppress(SQLAlchemyError):  # the failure may have ended the transaction already
            connection.exec_driver_sql("ROLLBACK")
        raise
