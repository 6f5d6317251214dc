"""From a URL to durable connections on an up-to-date schema."""

import importlib.util
import math
import os
import sqlite3
import threading
import time
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from agent.db.migrate import migrate
from agent.errors import ConfigurationError
from agent.settings import Settings

_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}
_EXPECTED = "Use sqlite:///path/to/file.db or postgresql://user:password@host/name."


def parse_url(text: str) -> URL:
    """The URL with our choice of driver, whichever one it names."""
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        # Not quoted: it may hold a password.
        raise ConfigurationError(f"database_url is not a URL. {_EXPECTED}") from None
    backend = url.get_backend_name()
    if backend not in _DRIVERS:
        raise ConfigurationError(f"database_url names {backend!r}. {_EXPECTED}")
    if backend == "sqlite":
        if url.host or url.database in (None, "", ":memory:"):
            raise ConfigurationError(f"database_url names no file, to keep turns in. {_EXPECTED}")
    elif importlib.util.find_spec("psycopg") is None:
        raise ConfigurationError("Postgres needs turnkeep's `postgres` extra, which is missing.")
    elif "@" in (url.host or ""):
        raise ConfigurationError("database_url has an @ in its password. Write it as %40.")
    return url.set(drivername=_DRIVERS[backend])


class Connector:
    """Opens connections. The first one brings the schema up to date."""

    def __init__(self, settings: Settings) -> None:
        self.url = parse_url(settings.database_url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._timeout = settings.database_timeout_seconds
        self._lease_seconds = settings.lease_seconds
        self._engine: Engine | None = None
        self._first_use = threading.Lock()

    @property
    def name(self) -> str:
        """What errors call this database: no password, and no query, which may hold one."""
        if self.is_sqlite:
            return str(self.url.database)
        return self.url.set(drivername="postgresql", query={}).render_as_string()

    def connect(self) -> Connection:
        with self._first_use:
            if self._engine is None:
                engine = self._sqlite_engine() if self.is_sqlite else self._postgres_engine()
                with engine.connect() as connection:
                    migrate(connection, self.name)
                self._engine = engine
        return self._engine.connect()

    def _create(self, url: URL, **connect_args: Any) -> Engine:
        # Autocommit makes a commit of one statement one round trip; see `transaction`.
        return create_engine(
            url,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            connect_args=connect_args,
        )

    def _sqlite_engine(self) -> Engine:
        path = os.path.abspath(os.path.expanduser(str(self.url.database)))
        # A little under our own timeout, so that the error can name the lock as the cause.
        engine = self._create(self.url.set(database=path), timeout=self._timeout * 0.9)

        @event.listens_for(engine, "connect")
        def prepare(connection: sqlite3.Connection, _: object) -> None:
            self._use_write_ahead_log(connection)
            for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        # When several processes switch a new file at once, SQLite fails some without waiting.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _postgres_engine(self) -> Engine:
        seconds = math.ceil(self._timeout)
        defaults = {
            "connect_timeout": seconds,
            # These free a worker whose server has vanished from the network.
            "tcp_user_timeout": seconds * 1000,
            "keepalives_idle": seconds,
            "application_name": "turnkeep",
        }
        unset = {name: value for name, value in defaults.items() if name not in self.url.query}
        engine = self._create(self.url, **unset)

        @event.listens_for(engine, "connect")
        def prepare(connection: Any, _: object) -> None:
            # A process frozen inside a transaction must not keep its locks from its successor.
            limit = math.ceil(max(self._lease_seconds, self._timeout) * 1000)
            connection.execute(f"SET idle_in_transaction_session_timeout = {limit}")
            # Our queries are short, but a table with no statistics yet can look worth compiling.
            connection.execute("SET jit = off")

        return engine
