"""Clients that double-click, talk over themselves and retry, and write down what they were told."""

import asyncio
import json
import random
import time
from dataclasses import dataclass, field
from typing import Any

from benchmarks.chaos import script
from benchmarks.chaos.worker import LEASE_SECONDS

# A client gives up on a worker before a frozen one thaws, and on a thread after this long.
_PATIENCE_SECONDS = LEASE_SECONDS * 2.5
_STUCK_SECONDS = 60


@dataclass
class Log:
    finished: int = 0
    acknowledged: dict[str, list[str]] = field(default_factory=dict)
    """For each thread, the messages that got their answer."""
    stale_reads: set[str] = field(default_factory=set)
    stuck: set[str] = field(default_factory=set)


class Client:
    """One thread's user."""

    def __init__(self, thread: str, ports: list[int], log: Log, seed: int) -> None:
        self._thread = thread
        self._ports = ports
        self._log = log
        self._random = random.Random(f"{seed}:{thread}")
        self._acknowledged = log.acknowledged.setdefault(thread, [])

    async def talk(self, turns: int) -> None:
        names = [f"{self._thread}-{n}" for n in range(turns)]
        while names:
            dice = self._random.random()
            at_once = [names.pop(0) for _ in range(min(len(names), 2 if dice < 0.05 else 1))]
            sends = at_once * 2 if dice > 0.9 else at_once
            if self._thread not in self._log.stuck:
                last = self._acknowledged[-1] if self._acknowledged else None
                await asyncio.gather(*(self._send(name, last) for name in sends))
            self._log.finished += len(at_once)

    async def last_word(self) -> list[str]:
        """After the faults: the thread must still answer. Returns its transcript."""
        self._log.stuck.discard(self._thread)
        await self._send(f"{self._thread}-last", None)
        for _ in range(100):
            if "value" in (reply := await self._ask({"do": "transcript"}, patience=60)):
                return list(reply["value"])
        return []

    async def _send(self, name: str, last: str | None) -> None:
        request = {"do": "send", "id": name, "text": script.question(name, last)}
        deadline, patience = time.monotonic() + _STUCK_SECONDS, _PATIENCE_SECONDS
        while "value" not in (reply := await self._ask(request, patience)):
            if time.monotonic() > deadline:
                self._log.stuck.add(self._thread)
                return
            request["do"], patience = "retry", patience + 1
            await asyncio.sleep(0.1)
        if reply["value"] == script.answer(name) and name not in self._acknowledged:
            self._acknowledged.append(name)
            state = await self._ask({"do": "state"}, patience)
            if "value" in state and script.answer(name) not in state["value"]:
                self._log.stale_reads.add(name)

    async def _ask(self, request: dict[str, Any], patience: float) -> dict[str, Any]:
        port = self._random.choice(self._ports)
        try:
            async with asyncio.timeout(patience):
                reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**24)
                try:
                    writer.write(json.dumps(request | {"thread": self._thread}).encode() + b"\n")
                    return dict(json.loads(await reader.readline()))
                finally:
                    writer.close()
        except (OSError, ValueError) as error:
            return {"error": type(error).__name__}
