"""What evaluation itself costs, with a model and a judge that answer at once."""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Awaitable
from typing import TypeVar

from agent import Settings, build_agent, effect
from agent.evals import Runs, evaluate
from agent.evals.records import Scores
from tests.support.models import FunctionModel

T = TypeVar("T")


@effect("once", approval="operator")
def refund(order_id: str) -> str:
    """Refund an order."""
    raise AssertionError("a simulated tool ran")


async def timed(label: str, work: Awaitable[T]) -> T:
    wall, cpu = time.perf_counter(), time.process_time()
    result = await work
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label:<24} {wall * 1000:8.0f} ms {cpu * 1000:8.0f} ms CPU")
    return result


async def measure(sizes: list[int], folder: str) -> None:
    settings = Settings(database_url=f"sqlite:///{folder}/runs.db")
    verdict = json.dumps(dict.fromkeys(Scores.model_fields, 5))
    agent = build_agent(FunctionModel(), [refund], settings=settings)
    judge, runs = FunctionModel(lambda _: verdict), Runs(settings)
    await evaluate(agent, [{"id": "warm-up", "input": "hello"}], judge=judge)
    for size in sizes:
        cases = [
            {"id": n, "input": f'!refund {{"order_id": "订单 {n}"}}', "expected_intent": "refund"}
            for n in range(size)
        ]
        run = await timed(f"run, {size} cases", evaluate(agent, cases, judge=judge))
        assert run.summary.passed == size
        await timed(f"show, {size} cases", runs.get(run.id))
        await timed(f"compare, {size} cases", runs.compare(run.id, against=run.id))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure([10] if parser.parse_args().quick else [100, 1000], folder))
