"""What is done to a thread besides a plain turn, at a usual size and at ten times that.

    python -m benchmarks.width [--quick]

The threads are in Chinese. Each figure is milliseconds, from one run after a warm-up.
"""

import argparse
import asyncio
import logging
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from agent import Settings, build_agent, effect
from benchmarks.harness import databases, seconds_of
from tests.support.models import FunctionModel, calls

_chance = random.Random(0)
_CHARACTERS = [chr(0x4E00 + n) for n in range(3000)]
_POOL = "".join(_chance.choices(_CHARACTERS, [1 / (n + 2) for n in range(3000)], k=1_000_000))


def chinese(length: int) -> str:
    start = _chance.randrange(len(_POOL) - length)
    return _POOL[start : start + length]


@effect("read")
async def fetch(length: int) -> str:
    """Some text."""
    return chinese(length)


def reply(messages: list[Any]) -> AIMessage | str:
    """A message that starts "N calls of M" gets N calls with results of M characters."""
    words = messages[-1].text.split(maxsplit=4)
    if isinstance(messages[-1], ToolMessage) or words[1:3] != ["calls", "of"]:
        return chinese(200)
    return calls(*[("fetch", {"length": int(words[3])})] * int(words[0]))


class Thread:
    def __init__(self, url: str) -> None:
        self.url = url
        self._model = FunctionModel(reply)
        settings = Settings(database_url=url, learn_profiles=False)
        self.graph = build_agent(self._model, [fetch], settings=settings)
        self.config: Any = {"configurable": {"thread_id": "t", "user_id": "u"}}
        self.sent: list[HumanMessage] = []

    async def turn(self, count: int = 1, length: int = 500, config: Any = None) -> None:
        text = f"{count} calls of {length} {chinese(60)}"
        self.sent.append(HumanMessage(text, id=f"m{len(self.sent)}"))
        await self.graph.ainvoke({"messages": self.sent[-1:]}, config or self.config)
        self._model.requests.clear()

    async def median_turn(self, count: int, length: int) -> float:
        return statistics.median([await timed(lambda: self.turn(count, length)) for _ in range(9)])

    async def command(self, words: str) -> float:
        return (
            await asyncio.to_thread(seconds_of, ["-m", "agent.cli", *words.split()], self.url)
            * 1000
        )


async def timed(action: Callable[[], Awaitable[Any]]) -> float:
    started = time.perf_counter()
    await action()
    return (time.perf_counter() - started) * 1000


async def all_of(items: Any) -> list[Any]:
    return [item async for item in items]


async def measure(url: str, turns: int) -> dict[str, float]:
    thread = Thread(url)
    graph, config = thread.graph, thread.config
    await thread.turn()
    earliest = (await graph.aget_state(config)).config
    for _ in range(turns - 1):
        await thread.turn()
    await graph.memory.catch_up("u")
    whole = [entry.message async for entry in graph.threads.read("t")]
    reads: dict[str, Callable[[], Awaitable[Any]]] = {
        "get_state": lambda: graph.aget_state(config),
        "history, latest 10": lambda: all_of(graph.aget_state_history(config, limit=10)),
        "history, all": lambda: all_of(graph.aget_state_history(config)),
        "transcript, last page of 50": lambda: graph.threads.transcript(
            "t", before=2**30, limit=50
        ),
        "transcript, all": lambda: all_of(graph.threads.read("t")),
        "resend of the first message": lambda: graph.ainvoke({"messages": thread.sent[:1]}, config),
        "resend with the whole history": lambda: graph.ainvoke({"messages": whole}, config),
        "recall": lambda: graph.memory.recall(chinese(8), user_id="u"),
        "calls, latest 100": graph.calls.list,
        "calls that need a person": lambda: graph.calls.list(needs_attention=True),
        "calls stats": graph.calls.stats,
    }
    taken = {name: [await timed(read) for _ in range(2)][1] for name, read in reads.items()}
    for words in (
        "threads show t",
        "threads export t",
        "calls list",
        "users recall u 一",
        "gc --dry-run",
    ):
        taken[f"turnkeep {words}"] = await thread.command(words)
    taken["turnkeep ask"] = await thread.command("ask hello --thread t")
    taken["a turn"] = await thread.median_turn(1, 500)
    taken["a turn of ten parallel calls"] = await thread.median_turn(10, 500)
    taken["a turn with a 1 MB result"] = await thread.median_turn(1, 333_333)
    taken["copy"] = await timed(lambda: graph.threads.copy("t", "copy"))
    taken["edit of the second message"] = await timed(lambda: thread.turn(config=earliest))
    taken["erasure"] = await timed(lambda: graph.threads.delete("t"))
    return taken


async def main(usual: int) -> None:
    with databases() as kinds:
        columns = {
            f"{name}, {turns:,} turns": await measure(new_url(), turns)
            for name, new_url in kinds.items()
            for turns in (usual, usual * 10)
        }
    print(f"| | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(f'{column[row]:,.0f}' for column in columns.values())} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 and 200 turns, not 200 and 2,000")
    logging.getLogger("turnkeep").setLevel(logging.ERROR)
    asyncio.run(main(20 if parser.parse_args().quick else 200))
