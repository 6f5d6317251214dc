"""Short ways to address a graph."""

import asyncio

from langchain_core.messages import HumanMessage
from langgraph.types import Command


def on(thread_id="t", **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}}


def say(text, id=None):
    return {"messages": [HumanMessage(text, id=id)]}


def decide(*decisions):
    return Command(
        resume={"decisions": [{"type": d} if isinstance(d, str) else d for d in decisions]}
    )


def answer(state):
    return state["messages"][-1].text


async def transcript(graph, thread_id="t"):
    return [m.text for m in (await graph.threads.transcript(thread_id, limit=10_000)).messages]


async def statuses(graph, thread_id="t"):
    """The status of each call of a thread, in the order in which they were asked for."""
    entries = (await graph.threads.transcript(thread_id, limit=10_000)).entries
    return [entry.call.status for entry in entries if entry.call]


async def eventually(check):
    """The first true value of an async function."""
    async with asyncio.timeout(30):
        while not (value := await check()):
            await asyncio.sleep(0.01)
    return value
