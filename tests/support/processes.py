"""Real child processes that start fast: each is forked from one that has done the imports."""

import asyncio
import multiprocessing
import os
import signal
import sqlite3
import time
import traceback
from contextlib import closing, contextmanager

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "agent.graph.build",
        "agent.providers.openai_caller",
        "agent.retrieval",
        "alembic.command",
        "psycopg",
        "pytest",
        "sqlalchemy.dialects.postgresql",
    ]
)


def _main(pipe, function, args):
    try:
        pipe.send(("returned", asyncio.run(function(*args))))
    except Exception as error:
        pipe.send((type(error).__name__, traceback.format_exc()))


class Child:
    """Runs an async function of a module's top level."""

    def __init__(self, function, *args):
        self._pipe, theirs = _context.Pipe(duplex=False)
        self.process = _context.Process(target=_main, args=(theirs, function, args), daemon=True)
        self.process.start()
        theirs.close()

    def outcome(self):
        """("returned", value), (the error's class, its traceback) or ("killed", None)."""
        try:
            assert self._pipe.poll(90), "the child process hangs"
            return self._pipe.recv()
        except EOFError:
            self.process.join()
            assert self.process.exitcode == -signal.SIGKILL
            return "killed", None

    def result(self):
        how, value = self.outcome()
        assert how == "returned", value
        return value

    def send(self, signal_number):
        os.kill(self.process.pid, signal_number)

    @contextmanager
    def frozen(self, database_url):
        with _sqlite_write_lock(database_url):
            self.send(signal.SIGSTOP)
            time.sleep(0.05)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)


@contextmanager
def _sqlite_write_lock(database_url):
    """A process frozen with SQLite's one write lock stops all others, so freeze it without."""
    if not database_url.startswith("sqlite"):
        yield
        return
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def die():
    os.kill(os.getpid(), signal.SIGKILL)
