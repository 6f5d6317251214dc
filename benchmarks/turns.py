"""Our agent beside the stock stack: the time of a turn, turns a second, and bytes stored.

    python -m benchmarks.turns [--quick] [--plot FILE]

Contenders take turns in blocks of five, one cycle of summaries, so that noise falls on all alike.
What ours does after a turn has returned (indexing, Redis) is waited for at the end of each block,
and that time is shared out among all its turns.
"""

import argparse
import asyncio
import logging
import statistics
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Annotated, Any

from agent import Settings, build_agent
from benchmarks.harness import NewUrl, databases
from benchmarks.workload import (
    InstantModel,
    database_bytes,
    look_up,
    official_saver,
    stock_agent,
    take_turn,
)
from tests.support.servers import Redis

BLOCK = 5
WARM_UP_BLOCKS = 12  # until the window is full and the first batch is indexed
PEER = "stock"
VARIANTS: dict[str, dict[str, Any]] = {
    "With a user id, so with a profile": {"user_id": "ann"},
    "Streaming messages": {"streams": True},
    "Streaming, and a checkpoint each step": {"streams": True, "durability": "async"},
}


@dataclass
class Contender:
    url: str
    graph: Any
    options: dict[str, Any] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    seconds_after: float = 0

    async def turn(self, thread_id: str) -> float:
        started = time.perf_counter()
        await take_turn(self.graph, thread_id, **self.options)
        return time.perf_counter() - started

    async def settle(self) -> float:
        started = time.perf_counter()
        if memory := getattr(self.graph, "memory", None):
            await memory.settle()
        waited, cpu = time.perf_counter() - started, time.process_time()
        if flush := getattr(self.graph.checkpointer, "flush", None):
            await flush()  # sleeps until the thread is quiet, so only its processor time counts
        return waited + time.process_time() - cpu

    async def block(self) -> None:
        self.seconds += [await self.turn("t") for _ in range(BLOCK)]
        self.seconds_after += await self.settle()

    @property
    def milliseconds(self) -> list[float]:
        return [(taken + self.seconds_after / len(self.seconds)) * 1000 for taken in self.seconds]

    async def turns_a_second(self, threads: int, turns: int) -> float:
        async def talk(thread_id: str) -> None:
            for _ in range(turns):
                await self.turn(thread_id)

        started = time.perf_counter()
        await asyncio.gather(*(talk(f"busy{n}") for n in range(threads)))
        await self.settle()
        return threads * turns / (time.perf_counter() - started)


def ours(url: str, model: InstantModel, redis_url: str | None = None) -> Contender:
    settings = Settings(database_url=url, redis_url=redis_url)
    return Contender(url, build_agent(model, [look_up], settings=settings))


async def stock(
    stack: AsyncExitStack, url: str, model: InstantModel, *, delta: bool = False, **options: Any
) -> Contender:
    from langchain.agents import AgentState
    from langgraph.channels import DeltaChannel
    from langgraph.graph.message import _messages_delta_reducer

    class DeltaState(AgentState[Any]):
        messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]  # type: ignore[misc]

    saver = await stack.enter_async_context(official_saver(url))
    graph = stock_agent(saver, model, state_schema=DeltaState if delta else None)
    return Contender(url, graph, options)


async def race(contenders: dict[str, Contender], blocks: int) -> None:
    order = list(contenders.values())
    for contender in order:
        contender.seconds, contender.seconds_after = [], 0
    for block in range(blocks):
        first = block % len(order)
        for contender in order[first:] + order[:first]:
            await contender.block()


async def one_thread(new_url: NewUrl, redis_url: str, blocks: int) -> dict[str, float]:
    model = InstantModel()
    async with AsyncExitStack() as stack:
        contenders = {
            "turnkeep": ours(new_url(), model),
            "turnkeep with Redis": ours(new_url(), model, redis_url),
            PEER: await stock(stack, new_url(), model),
            "stock, exit": await stock(stack, new_url(), model, durability="exit"),
            "stock, DeltaChannel": await stock(stack, new_url(), model, delta=True),
            "stock, DeltaChannel, exit": await stock(
                stack, new_url(), model, delta=True, durability="exit"
            ),
        }
        await race(contenders, WARM_UP_BLOCKS)
        before = {name: database_bytes(c.url) for name, c in contenders.items()}
        await race(contenders, blocks)
    medians = {name: statistics.median(c.milliseconds) for name, c in contenders.items()}
    sizes = {name: database_bytes(c.url) - before[name] for name, c in contenders.items()}
    print(f"{'':26}{'median ms':>10}{'ratio':>7}{'mean':>7}{'p99':>7}{'KB a turn':>11}{'ratio':>7}")
    for name, contender in contenders.items():
        taken = contender.milliseconds
        p99 = statistics.quantiles(taken, n=100, method="inclusive")[-1]
        print(
            f"{name:26}{medians[name]:10.2f}{medians[name] / medians[PEER]:7.2f}"
            f"{statistics.mean(taken):7.1f}{p99:7.1f}"
            f"{sizes[name] / len(taken) / 1000:11.1f}{sizes[name] / sizes[PEER]:7.3f}"
        )
    return medians


async def variant(
    new_url: NewUrl, title: str, model: InstantModel, blocks: int, **options: Any
) -> None:
    async with AsyncExitStack() as stack:
        pair = {"turnkeep": ours(new_url(), model), PEER: await stock(stack, new_url(), model)}
        for contender in pair.values():
            contender.options = options
        await race(pair, 1 if model.seconds else WARM_UP_BLOCKS)
        await race(pair, blocks)
    medians = (f"{name} {statistics.median(c.milliseconds):.1f}" for name, c in pair.items())
    print(f"{title}, median ms: {', '.join(medians)}")


async def fifty_threads(new_url: NewUrl, rounds: int) -> None:
    model = InstantModel()
    async with AsyncExitStack() as stack:
        pair = {"turnkeep": ours(new_url(), model), PEER: await stock(stack, new_url(), model)}
        for contender in pair.values():
            await contender.turns_a_second(50, 2 * BLOCK)
        rates = [[await c.turns_a_second(50, BLOCK) for c in pair.values()] for _ in range(rounds)]
    our_rate, their_rate = map(statistics.median, zip(*rates, strict=True))
    print(
        f"50 threads, turns a second: turnkeep {our_rate:.0f}, {PEER} {their_rate:.0f}, "
        f"ratio {our_rate / their_rate:.2f}"
    )


def plot(medians: dict[str, dict[str, float]], path: str) -> None:
    import matplotlib.pyplot as pyplot

    figure, panels = pyplot.subplots(
        1, 2, figsize=(9, 3.1), sharex=True, sharey=True, layout="constrained"
    )
    for panel, (database, taken) in zip(panels, medians.items(), strict=True):
        loses_turns = ["exit" in name for name in taken]
        colours = ["#1f6feb" if name.startswith("turnkeep") else "#8c959f" for name in taken]
        bars = panel.barh(list(taken), list(taken.values()), color=colours)
        for bar, is_unsafe in zip(bars, loses_turns, strict=True):
            bar.set_alpha(0.4 if is_unsafe else 1)
        panel.bar_label(bars, fmt="%.1f", padding=3)
        panel.set_title(database)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Median milliseconds a turn. Pale bars lose the turn in a crash.", size=10)
    figure.savefig(path, dpi=130, bbox_inches="tight")


async def main(quick: bool, plot_file: str | None) -> None:
    medians = {}
    with databases() as kinds, Redis() as redis:
        for name, new_url in kinds.items():
            print(f"\n{name}")
            medians[name] = await one_thread(new_url, redis.url, 10 if quick else 80)
            await fifty_threads(new_url, 1 if quick else 3)
            await variant(new_url, "No tool", InstantModel(calls_tool=False), 5 if quick else 40)
            for title, options in VARIANTS.items():
                await variant(new_url, title, InstantModel(), 5 if quick else 40, **options)
            if not quick:
                await variant(new_url, "A 500 ms model", InstantModel(seconds=0.5), 2)
    if plot_file:
        plot(medians, plot_file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="50 turns, not 400")
    parser.add_argument("--plot", metavar="FILE", help="draw the medians")
    logging.getLogger("turnkeep").setLevel(logging.ERROR)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.quick, arguments.plot))
