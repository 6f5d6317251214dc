"""Whether anything grows that should not: a long thread, many threads, and many at once.

python -m benchmarks.scale [--quick]
"""

import argparse
import asyncio
import logging
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from sqlalchemy import Connection, text

from agent import Settings
from agent.db import Database
from benchmarks.harness import NewUrl, databases, seconds_of
from benchmarks.turns import ours
from benchmarks.workload import InstantModel


def in_new_process(*words: str) -> float:
    command = [sys.executable, "-m", "benchmarks.scale", "--child", *words]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


async def first_turn(url: str, thread_id: str) -> float:
    """Milliseconds. A turn on another thread goes first, so that imports do not hide the load."""
    contender = ours(url, InstantModel())
    for _ in range(2):
        await contender.turn(f"warm-up {time.time()}")
    return await contender.turn(thread_id) * 1000


async def at_once(url: str, threads: str) -> float:
    """Peak megabytes, with each window full. Any failed turn fails the benchmark."""
    await ours(url, InstantModel()).turns_a_second(int(threads), 11)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


async def long_thread(new_url: NewUrl, turns: int, samples: int) -> None:
    url = new_url()
    contender = ours(url, InstantModel())
    lengths = {"short": 50, "long": turns}
    for thread_id, length in lengths.items():
        for _ in range(length):
            await contender.turn(thread_id)
    await contender.settle()
    taken = [[in_new_process("first_turn", url, t) for t in lengths] for _ in range(samples)]
    short, long = map(statistics.median, zip(*taken, strict=True))
    print(
        f"First turn in a new process: {short:.1f} ms after 50 turns, {long:.1f} ms after "
        f"{turns:,}, ratio {long / short:.2f}"
    )


def _multiply(count: int) -> Callable[[Connection], None]:
    """Copies of the one thread's rows: as many real turns would take ten minutes."""
    columns = (
        "writer, at, seq, turn, base, phase, kind, lease_seconds, message_id, revision, content"
    )

    def work(connection: Connection) -> None:
        numbers = (
            f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
        )
        for statement in (
            f"{numbers} INSERT INTO turnkeep_threads (thread_id, lineage) "
            "SELECT 't' || i, i FROM n",
            f"INSERT INTO turnkeep_journal (thread, {columns}) SELECT key, {columns} "
            "FROM turnkeep_threads, turnkeep_journal WHERE key > 1",
        ):
            connection.execute(text(statement))

    return work


async def many_threads(new_url: NewUrl, count: int, samples: int) -> None:
    url = new_url()
    await ours(url, InstantModel(calls_tool=False)).turn("t1")
    await Database(Settings(database_url=url)).write(_multiply(count), slow=True)
    commands = {
        "import langchain_openai": ["-c", "import langchain_openai"],
        "turnkeep --help": ["-m", "agent.cli", "--help"],
        f"threads list on {count:,}": ["-m", "agent.cli", "threads", "list"],
    }
    taken = [[seconds_of(words, url) for words in commands.values()] for _ in range(samples)]
    medians = list(map(statistics.median, zip(*taken, strict=True)))
    for name, median in zip(commands, medians, strict=True):
        print(f"{name}: {median * 1000:.0f} ms, ratio {median / medians[0]:.2f}")


async def main(quick: bool) -> None:
    with databases() as kinds:
        for name, new_url in kinds.items():
            print(f"\n{name}")
            await long_thread(new_url, 500 if quick else 5000, 3 if quick else 10)
            threads = 100 if quick else 1000
            peak = in_new_process("at_once", new_url(), str(threads))
            print(f"{threads:,} threads at once, 11 turns each: no errors, peak {peak:.0f} MB")
            await many_threads(new_url, 10_000 if quick else 100_000, 3 if quick else 9)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the sizes")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    logging.getLogger("turnkeep").setLevel(logging.ERROR)
    arguments = parser.parse_args()
    if arguments.child:
        measure = {"first_turn": first_turn, "at_once": at_once}[arguments.child[0]]
        print(asyncio.run(measure(*arguments.child[1:])))
    else:
        asyncio.run(main(arguments.quick))
