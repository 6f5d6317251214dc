"""CPU time of one model call on a 40-message window: through `Chat`, and with the bare model."""

import argparse
import asyncio
import statistics
import time

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool

from agent import Settings
from agent.providers import Chat
from tests.support.mock_provider import MockProvider
from tests.support.models import FunctionModel

ANSWER = "a" * 600


@tool
def look_up(order: str) -> str:
    """Look up an order."""
    return order


def window(turns):
    messages = [SystemMessage("Be brief.")]
    for turn in range(turns):
        call = {"name": "look_up", "args": {"order": "A1"}, "id": f"call_{turn}"}
        messages += [
            HumanMessage("q" * 200, id=f"q{turn}"),
            AIMessage("", tool_calls=[call], id=f"c{turn}"),
            ToolMessage("r" * 1500, tool_call_id=call["id"], id=f"r{turn}"),
            AIMessage(ANSWER, id=f"a{turn}"),
        ]
    return messages[:-1]


async def compare(name, model, messages, rounds):
    ways = {
        "bare": model.bind_tools([look_up]).ainvoke,
        "Chat": Chat(model, Settings(), [look_up]).reply,
    }
    times = {way: [] for way in ways}
    for _ in range(rounds):
        for way, call in ways.items():
            started = time.thread_time()  # leaves out the mock provider's threads
            await call(messages, {})
            times[way].append((time.thread_time() - started) * 1000)
    figures = "  ".join(f"{way} {statistics.median(ms):.2f} ms" for way, ms in times.items())
    print(f"{name:<12}{len(messages):>5} messages  {figures}")


async def main(rounds):
    for messages in (window(10), window(100)):
        await compare("function", FunctionModel(lambda _: ANSWER), messages, rounds * 5)
        for profile in ("openai", "deepseek", "responses"):
            # The bare model cannot meet DeepSeek's rules, so the mock applies OpenAI's.
            served = "openai" if profile == "deepseek" else profile
            with MockProvider(lambda _: ANSWER, profile=served, keep_requests=False) as provider:
                model = provider.model(metadata={"dialect": profile})
                await compare(profile, model, messages, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    asyncio.run(main(8 if parser.parse_args().quick else 40))
