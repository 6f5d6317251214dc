"""A temporary database. A killed process cannot remove its own, so the next one does."""

import shutil
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL

_PREFIX = "turnkeep-eval-"
_DATABASE = "cases.db"
_LOCK = "lock"


class ScratchDatabase:
    """Making and removing one both block."""

    def __init__(self) -> None:
        _remove_abandoned()
        self._folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        (self._folder / _LOCK).touch()
        self._lock = _lock(self._folder)
        self.url = URL.create("sqlite", database=str(self._folder / _DATABASE)).render_as_string()

    def remove(self) -> None:
        self._lock.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _lock(folder: Path) -> sqlite3.Connection:
    """Raises if it is held. SQLite's locks work on every system, and end with their process."""
    uri = f"{(folder / _LOCK).as_uri()}?mode=rw"
    lock = sqlite3.connect(uri, uri=True, timeout=0, check_same_thread=False)
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        lock.close()
        raise
    return lock


def _remove_abandoned() -> None:
    # A folder gets its database only once it is locked, so one that is being made is passed over.
    for database in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_DATABASE}"):
        with suppress(sqlite3.Error):
            _lock(database.parent).close()
            shutil.rmtree(database.parent, ignore_errors=True)
