"""The worker processes, and the harm that is done to them and to the servers."""

import asyncio
import json
import random
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from benchmarks.chaos.worker import LEASE_SECONDS
from tests.support.servers import Postgres, Redis, free_port


class WorkerProcess:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.port = free_port()
        self._plan = plan | {"port": self.port}

    async def start(self, sets_up: bool = False) -> None:
        plan = json.dumps(self._plan | {"sets_up": sets_up})
        command = [sys.executable, "-m", "benchmarks.chaos.worker", plan]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE)
        async with asyncio.timeout(120):
            while True:
                with suppress(OSError):
                    (await asyncio.open_connection("127.0.0.1", self.port))[1].close()
                    return
                await asyncio.sleep(0.1)

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


class Faults:
    def __init__(
        self, workers: list[WorkerProcess], postgres: Postgres, redis: Redis, seed: int
    ) -> None:
        self.done: Counter[str] = Counter()
        self._workers = workers
        self._postgres = postgres
        self._redis = redis
        self._random = random.Random(seed)

    async def inflict(self, progress: Callable[[], int], total: int, every: int) -> None:
        """One fault for each `every` turns, dealt from a shuffled deck so that each kind comes."""
        deck = [
            *(self.kill_worker, self.kill_worker, self.freeze_worker, self.restart_postgres),
            *(self.kill_redis, self.freeze_redis, self.flush_redis),
        ]
        for count, due in enumerate(range(every, total, every)):
            if count % len(deck) == 0:
                self._random.shuffle(deck)
            while progress() < due:
                await asyncio.sleep(0.02)
            fault = deck[count % len(deck)]
            await fault()
            self.done[fault.__name__] += 1

    async def kill_worker(self) -> None:
        worker = self._random.choice(self._workers)
        worker.kill()
        await worker.start()

    async def freeze_worker(self) -> None:
        worker = self._random.choice(self._workers)
        worker.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS * 3)
        worker.process.send_signal(signal.SIGCONT)

    async def restart_postgres(self) -> None:
        await asyncio.to_thread(self._postgres.stop)
        await asyncio.to_thread(self._postgres.start)

    async def kill_redis(self) -> None:
        self._redis.client().save()  # it comes back with data that is old by then
        await asyncio.sleep(0.3)
        self._redis.stop()
        await asyncio.to_thread(self._redis.start)

    async def freeze_redis(self) -> None:
        with self._redis.frozen():
            await asyncio.sleep(0.5)

    async def flush_redis(self) -> None:
        self._redis.client().flushall()
