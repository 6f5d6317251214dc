"""A worker process: one JSON request and one JSON reply on each loopback connection."""

import asyncio
import json
import logging
import sys
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.types import Command

LEASE_SECONDS = 1.0


def payment_tool(effects_file: str) -> Any:
    @tool
    async def pay(name: str) -> str:
        """Make a payment."""
        with open(effects_file, "a") as effects:
            effects.write(name + "\n")
        await asyncio.sleep(0.02)  # the receiver's reply is on its way
        return "Paid."

    return pay


class Ours:
    async def open(self, plan: dict[str, Any]) -> None:
        from agent import Settings, build_agent

        settings = Settings(
            database_url=plan["postgres"], redis_url=plan["redis"], lease_seconds=LEASE_SECONDS
        )
        tools = [payment_tool(plan["effects"])]
        self.graph: Any = build_agent(ChatOpenAI(**plan["model"]), tools, settings=settings)

    async def transcript(self, thread_id: str) -> list[str]:
        return [entry.message.text async for entry in self.graph.threads.read(thread_id)]


class Stock:
    """`create_agent` on the official saver. With no summaries, so that its state is all there."""

    async def open(self, plan: dict[str, Any]) -> None:
        from langchain.agents import create_agent
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg.rows import dict_row
        from psycopg_pool import AsyncConnectionPool

        options = {"autocommit": True, "row_factory": dict_row}
        pool: Any = AsyncConnectionPool(plan["postgres"], kwargs=options, open=False)
        await pool.open()
        saver = AsyncPostgresSaver(pool)
        if plan["sets_up"]:
            await saver.setup()
        tools = [payment_tool(plan["effects"])]
        self.graph: Any = create_agent(ChatOpenAI(**plan["model"]), tools, checkpointer=saver)

    async def transcript(self, thread_id: str) -> list[str]:
        state = await self.graph.aget_state({"configurable": {"thread_id": thread_id}})
        return [message.text for message in state.values.get("messages", [])]


STACKS: dict[str, type[Ours | Stock]] = {"turnkeep": Ours, "stock": Stock}


async def handle(stack: Ours | Stock, request: dict[str, Any]) -> Any:
    config = {"configurable": {"thread_id": request["thread"]}}
    graph = stack.graph
    if request["do"] == "transcript":
        return await stack.transcript(request["thread"])
    if request["do"] == "state":
        return [m.text for m in (await graph.aget_state(config)).values.get("messages", [])]
    given: Any = {"messages": [HumanMessage(request["text"], id=request["id"])]}
    if request["do"] == "retry" and isinstance(stack, Stock):
        # The best that a client of the stock stack can do: resume if its message got in.
        state = await graph.aget_state(config)
        if request["id"] in [message.id for message in state.values.get("messages", [])]:
            given = None
    state = await graph.ainvoke(given, config)
    while "__interrupt__" in state:  # a repeat of a payment in doubt: the operator says no
        refusal = {state["__interrupt__"][0].id: {"decisions": [{"type": "reject"}]}}
        state = await graph.ainvoke(Command(resume=refusal), config)
    return state["messages"][-1].text


async def serve(plan: dict[str, Any]) -> None:
    stack = STACKS[plan["stack"]]()
    await stack.open(plan)

    async def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if line := await reader.readline():
            try:
                reply = {"value": await handle(stack, json.loads(line))}
            except Exception as error:
                reply = {"error": type(error).__name__}
            writer.write(json.dumps(reply).encode() + b"\n")
        writer.close()

    server = await asyncio.start_server(on_connection, "127.0.0.1", plan["port"])
    async with server:
        await asyncio.to_thread(sys.stdin.read)  # until the soak ends, however it does


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    asyncio.run(serve(json.loads(sys.argv[1])))
