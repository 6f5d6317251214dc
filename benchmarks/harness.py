"""Empty databases, and whole commands timed."""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tests.support.servers import Postgres

NewUrl = Callable[[], str]


@contextmanager
def databases() -> Iterator[dict[str, NewUrl]]:
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        yield {
            "SQLite": lambda: f"sqlite:///{folder}/{uuid.uuid4().hex}.db",
            "Postgres": postgres.new_database,
        }


def seconds_of(python_arguments: Sequence[str], database_url: str) -> float:
    variables = os.environ | {"TURNKEEP_DATABASE_URL": database_url}
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *python_arguments], env=variables, check=True, capture_output=True
    )
    return time.perf_counter() - started
