"""The workload that the speed and size benchmarks share, and the stock stack to compare with.

A turn is a 200-character message, one tool call, a 1.5 KB result and a 600-character answer, with
a model that answers at once.
"""

import asyncio
import itertools
import json
import random
import sqlite3
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.base import BaseCheckpointSaver

MESSAGE_CHARS, RESULT_CHARS, ANSWER_CHARS, SUMMARY_CHARS = 200, 1500, 600, 1200
SUMMARIZE_AT, KEEP_MESSAGES = 40, 20


class Prose:
    """Made-up words with the frequencies of real ones (Zipf's law), which never repeat as text.

    zstd shrinks 1.5 KB of it to about 55%, as it does English. Text is cut from a pool that is made
    in advance, so that making it is no part of a turn's time; the pool lasts for 1,700 turns, and
    is then cut at other places.
    """

    def __init__(self, seed: int = 0, words: int = 700_000) -> None:
        chance = random.Random(seed)
        letters, weights = "etaoinshrdlcumwfgypbvk", range(44, 0, -2)
        vocabulary = [
            "".join(chance.choices(letters, weights, k=min(2 + rank.bit_length() // 2, 9)))
            for rank in range(20_000)
        ]
        frequencies = list(itertools.accumulate(1 / (rank + 2) for rank in range(20_000)))
        self._pool = " ".join(chance.choices(vocabulary, cum_weights=frequencies, k=words))
        self._at = 0

    def take(self, chars: int) -> str:
        if self._at + chars > len(self._pool):
            self._at = (self._at + 1) % 997
        self._at += chars
        return self._pool[self._at - chars : self._at]


prose = Prose()


@tool
async def look_up(query: str) -> str:
    """Look something up."""
    return json.dumps({"query": query, "text": prose.take(RESULT_CHARS - 50)})


look_up.metadata = {"effect": "read"}


class InstantModel(BaseChatModel):
    """Calls `look_up` once a turn and then answers. With no tools bound, it writes a summary."""

    seconds: float = 0
    calls_tool: bool = True
    has_tools: bool = False

    @property
    def _llm_type(self) -> str:
        return "instant"

    def bind_tools(self, tools: Any, **_: Any) -> "InstantModel":
        return self.model_copy(update={"has_tools": True})

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if not self.has_tools:
            asks_for_facts = "JSON" in messages[0].text[:2000]
            reply = AIMessage("{}" if asks_for_facts else prose.take(SUMMARY_CHARS))
        elif isinstance(messages[-1], ToolMessage) or not self.calls_tool:
            reply = AIMessage(prose.take(ANSWER_CHARS))
        else:
            call = {"name": "look_up", "args": {"query": prose.take(24)}}
            reply = AIMessage("", tool_calls=[call | {"id": f"call_{uuid.uuid4().hex[:24]}"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if self.seconds:
            await asyncio.sleep(self.seconds)
        return self._generate(messages)


async def take_turn(
    graph: Any, thread_id: str, user_id: str | None = None, streams: bool = False, **options: Any
) -> None:
    message = HumanMessage(prose.take(MESSAGE_CHARS), id=str(uuid.uuid4()))
    given = {"messages": [message]}
    config = {"configurable": {"thread_id": thread_id} | ({"user_id": user_id} if user_id else {})}
    if streams:
        stream = graph.astream(given, config, stream_mode="messages", **options)
        said = [message async for message, _ in stream]
    else:
        said = (await graph.ainvoke(given, config, **options))["messages"]
    assert len(said[-1].content) == ANSWER_CHARS, "the turn ended with no answer"


def stock_agent(
    saver: BaseCheckpointSaver[Any] | None, model: InstantModel | None = None, **options: Any
) -> Any:
    """The peer: `create_agent` with `SummarizationMiddleware`. `options` go to `create_agent`."""
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware

    model = model or InstantModel()
    summaries = SummarizationMiddleware(
        model, trigger=("messages", SUMMARIZE_AT), keep=("messages", KEEP_MESSAGES)
    )
    return create_agent(model, [look_up], middleware=[summaries], checkpointer=saver, **options)


@asynccontextmanager
async def official_saver(url: str) -> AsyncIterator[BaseCheckpointSaver[Any]]:
    """LangGraph's own saver for a `sqlite:///` or `postgresql://` URL, set up as its docs say."""
    if url.startswith("sqlite"):
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        opened: Any = AsyncSqliteSaver.from_conn_string(url.removeprefix("sqlite:///"))
    else:
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        opened = AsyncPostgresSaver.from_conn_string(url)
    async with opened as saver:
        await saver.setup()
        yield saver


def database_bytes(url: str) -> int:
    """All tables and indexes. Take the difference of two calls to leave out the empty schema."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(Path(url.removeprefix("sqlite:///")))) as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(connection.execute(query).fetchone()[0])
    import psycopg

    with psycopg.connect(url) as postgres:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(postgres.execute(query).fetchall()[0][0] or 0)
