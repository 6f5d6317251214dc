"""One soak of one stack."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.chaos import checker, script
from benchmarks.chaos.clients import Client, Log
from benchmarks.chaos.faults import Faults, WorkerProcess
from tests.support.mock_provider import MockProvider
from tests.support.mock_provider.server import KEY
from tests.support.servers import Postgres, Redis

_WORKERS = 4
_CLIENTS_AT_ONCE = 10
_TURNS_PER_THREAD = 25


class Result(NamedTuple):
    acknowledged: int
    faults: dict[str, int]
    violations: dict[str, int]


async def soak(stack: str, turns: int, turns_per_fault: int, seed: int) -> Result:
    model, log = script.Provider(), Log()
    with (
        Postgres() as postgres,
        Redis() as redis,
        MockProvider(model, keep_requests=False) as provider,
        tempfile.TemporaryDirectory() as folder,
    ):
        effects = Path(folder, "effects")
        plan = {
            "stack": stack,
            "postgres": postgres.new_database(),
            "redis": redis.url,
            "effects": str(effects),
            "model": {"model": provider.model_name, "base_url": provider.url, "api_key": KEY},
        }
        workers = [WorkerProcess(plan) for _ in range(_WORKERS)]
        threads = [f"t{n}" for n in range(turns // _TURNS_PER_THREAD)]
        clients = [Client(thread, [w.port for w in workers], log, seed) for thread in threads]
        faults = Faults(workers, postgres, redis, seed)
        try:
            await asyncio.gather(
                *(worker.start(sets_up=worker is workers[0]) for worker in workers)
            )
            await asyncio.gather(
                _each(clients, lambda client: client.talk(_TURNS_PER_THREAD)),
                faults.inflict(
                    lambda: log.finished, len(threads) * _TURNS_PER_THREAD, turns_per_fault
                ),
            )
            acknowledged = sum(map(len, log.acknowledged.values()))
            transcripts = dict(zip(threads, await _each(clients, Client.last_word), strict=True))
        finally:
            for worker in workers:
                worker.kill()
        found = checker.violations(log, transcripts, effects, provider.rejections, model.stale)
    return Result(acknowledged, dict(faults.done), found)


async def _each(clients: Iterable[Client], act: Callable[[Client], Awaitable[Any]]) -> list[Any]:
    seats = asyncio.Semaphore(_CLIENTS_AT_ONCE)

    async def seated(client: Client) -> Any:
        async with seats:
            return await act(client)

    return await asyncio.gather(*map(seated, clients))
