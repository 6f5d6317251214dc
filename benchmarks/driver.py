"""One synced commit to SQLite: on our worker thread, and through SQLAlchemy with aiosqlite.

python -m benchmarks.driver [--quick]
"""

import argparse
import asyncio
import statistics
import tempfile
import time

from sqlalchemy import insert
from sqlalchemy.ext.asyncio import create_async_engine

from agent import Settings
from agent.db import Database, Rows
from agent.db.schema.journal import threads


async def main(commits: int, path: str) -> None:
    database = Database(Settings(database_url=f"sqlite:///{path}"))
    await database.read(lambda connection: None)  # makes the tables
    engine = create_async_engine(f"sqlite+aiosqlite:///{path}", isolation_level="AUTOCOMMIT")
    statement = insert(threads)
    async with engine.connect() as connection:
        await connection.exec_driver_sql("PRAGMA synchronous=FULL")
        ways = {
            "worker thread": lambda row: database.insert(Rows(threads, [row])),
            "aiosqlite": lambda row: connection.execute(statement, row),
        }
        taken: dict[str, list[float]] = {name: [] for name in ways}
        for number in range(commits):
            for name, commit in ways.items():
                started = time.perf_counter()
                await commit({"thread_id": f"{name} {number}"})
                taken[name].append(time.perf_counter() - started)
    await engine.dispose()
    for name, seconds in taken.items():
        print(f"{name}: median {statistics.median(seconds) * 1000:.2f} ms a commit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 commits, not 2,000")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(200 if parser.parse_args().quick else 2000, f"{folder}/driver.db"))
