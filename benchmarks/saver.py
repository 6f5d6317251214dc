"""Stock `create_agent` on our saver and on the official ones, and the cost of a frozen Redis.

    python -m benchmarks.saver [--quick]

Contenders take turns, one turn each, so that noise falls on all alike. "Added" is a contender's
median less that of the same agent with a saver that stores nothing and only hands its last
checkpoint back.
"""

import argparse
import asyncio
import logging
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from agent import Settings, build_saver
from benchmarks.workload import database_bytes, official_saver, stock_agent, take_turn
from tests.support.servers import Postgres, Redis

WARM_UP_TURNS = 12
COLD_THREADS = 20


class FreeSaver(BaseCheckpointSaver[int]):
    """The floor: the agent sees the same history, and nothing is serialised or stored."""

    latest: CheckpointTuple | None = None

    async def aget_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.latest

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        at = {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}
        self.latest = CheckpointTuple({"configurable": at}, checkpoint, metadata, None, [])
        return self.latest.config

    async def aput_writes(
        self, config: Any, writes: Any, task_id: str, task_path: str = ""
    ) -> None:
        pass


async def timed_turn(graph: Any) -> float:
    """In milliseconds. Writing Redis comes after the turn, and must not fall into another's."""
    started = time.perf_counter()
    await take_turn(graph, "t")
    elapsed = time.perf_counter() - started
    if flush := getattr(graph.checkpointer, "flush", None):
        await flush()
    return elapsed * 1000


async def medians(graphs: dict[str, Any], turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in graphs}
    names = list(graphs)
    for turn in range(turns):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(await timed_turn(graphs[name]))
    return {name: statistics.median(taken) for name, taken in times.items()}


async def compare(kind: str, new_url: Callable[[], str], redis_url: str, turns: int) -> None:
    urls = {name: new_url() for name in ("official", "ours", "ours with Redis")}
    with_redis = Settings(database_url=urls["ours with Redis"], redis_url=redis_url)
    async with official_saver(urls["official"]) as official:
        graphs = {
            "floor": stock_agent(FreeSaver()),
            "official": stock_agent(official),
            "ours": stock_agent(build_saver(Settings(database_url=urls["ours"], redis_url=None))),
            "ours with Redis": stock_agent(build_saver(with_redis)),
        }
        await medians(graphs, WARM_UP_TURNS)
        before = {name: database_bytes(url) for name, url in urls.items()}
        taken = await medians(graphs, turns)
    added = {name: taken[name] - taken["floor"] for name in urls}
    size = {name: (database_bytes(url) - before[name]) / turns / 1000 for name, url in urls.items()}
    print(f"\n{kind}, {turns} turns; the floor is {taken['floor']:.1f} ms")
    print(f"{'':16}{'turn ms':>9}{'added ms':>10}{'ratio':>7}{'KB/turn':>9}{'ratio':>7}")
    for name in urls:
        print(
            f"{name:16}{taken[name]:9.1f}{added[name]:10.1f}{added[name] / added['official']:7.2f}"
            f"{size[name]:9.1f}{size[name] / size['official']:7.2f}"
        )


async def first_reads(kind: str, url: str, redis_url: str) -> None:
    """What Redis is for: a thread that this process has not seen."""
    writer, with_redis = (
        build_saver(Settings(database_url=url, redis_url=redis_url)) for _ in range(2)
    )
    readers = {"SQL": build_saver(Settings(database_url=url, redis_url=None)), "Redis": with_redis}
    graph = stock_agent(writer)
    times: dict[str, list[float]] = {name: [] for name in readers}
    for thread_id in map(str, range(COLD_THREADS)):
        for _ in range(8):
            await take_turn(graph, thread_id, durability="exit")
    await writer.flush()
    for number in range(COLD_THREADS):
        for name in sorted(readers, reverse=number % 2 == 0):
            started = time.perf_counter()
            await readers[name].aget_tuple({"configurable": {"thread_id": str(number)}})
            times[name].append((time.perf_counter() - started) * 1000)
    taken = (f"{statistics.median(times[name]):.2f} ms from {name}" for name in readers)
    print(f"{kind}, a process's first read of a thread of 32 messages:", ", ".join(taken))


async def freeze(new_url: Callable[[], str], redis: Redis, turns: int) -> None:
    saver = build_saver(Settings(database_url=new_url(), redis_url=redis.url))
    graphs = {
        "no Redis": stock_agent(build_saver(Settings(database_url=new_url(), redis_url=None))),
        "frozen": stock_agent(saver),
    }
    usual = (await medians(graphs, WARM_UP_TURNS))["no Redis"]
    with redis.frozen():
        closed = [await timed_turn(graphs["frozen"]) for _ in range(3)]
        assert saver.breaker and saver.breaker.state == "open"
        taken = await medians(graphs, turns)
    print(f"\nA frozen Redis adds at most {max(closed) - usual:.0f} ms to a turn,", end=" ")
    print(f"and {taken['frozen'] - taken['no Redis']:.1f} ms once the breaker is open.")


async def main(turns: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis() as redis:

        def new_sqlite_url() -> str:
            return f"sqlite:///{folder}/{uuid.uuid4().hex}.db"

        for kind, new_url in (("SQLite", new_sqlite_url), ("Postgres", postgres.new_database)):
            await compare(kind, new_url, redis.url, turns)
            await first_reads(kind, new_url(), redis.url)
        await freeze(new_sqlite_url, redis, turns)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="30 turns, not 200")
    logging.getLogger("turnkeep").setLevel(logging.ERROR)
    asyncio.run(main(30 if parser.parse_args().quick else 200))
