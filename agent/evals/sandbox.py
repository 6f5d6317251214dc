"""A copy of the agent that cases can talk to without touching anything real.

It has the same model, prompt and graph, but a database of its own, no Redis and no `on_attention`
hook. Tools that are not `read` are replaced with stand-ins.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.types import Command

from agent.errors import ConfigurationError, NotFound
from agent.evals.cases import Case
from agent.evals.records import ToolUse
from agent.evals.scratch import ScratchDatabase
from agent.graph.build import build_agent
from agent.graph.compiled import Agent
from agent.journal.vocabulary import Effect, Status
from agent.text import shortened, storable, well_formed
from agent.tools.effects import Policy

SIMULATED_RESULT = "Done. The call succeeded."
_A_DAY = 86_400
_NOBODY_THERE = "Nobody is available to decide or answer this."


@dataclass
class Conversation:
    """What came of a case. It does not hold what the case expects."""

    turns: list[str]
    """The user's messages."""
    messages: list[BaseMessage] = field(default_factory=list)
    calls: list[ToolUse] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0

    @property
    def answer(self) -> str | None:
        return None if self.error else self.messages[-1].text


def describe_error(error: BaseException) -> str:
    return well_formed(shortened(f"{type(error).__name__}: {error}".removesuffix(": "), 1000))


class Sandbox:
    def __init__(self, original: Agent, url: str, real_tools: Collection[str]) -> None:
        recipe = original.parts.recipe
        self.acting_tools = {t.name for t in recipe.tools if Policy.of(t).effect is not Effect.READ}
        if unknown := set(real_tools) - {tool.name for tool in recipe.tools}:
            raise ConfigurationError(f"The agent has no tool named {min(unknown)!r} to really run.")
        self.real_tools = self.acting_tools & set(real_tools)
        self._simulated = self.acting_tools - self.real_tools
        # Upkeep of quiet threads would start when their database is long gone.
        changed = {"database_url": url, "redis_url": None, "quiet_seconds": _A_DAY}
        tools = [_stand_in(t) if t.name in self._simulated else _unguarded(t) for t in recipe.tools]
        self.agent = build_agent(
            **recipe._replace(tools=tools)._asdict(),
            settings=original.parts.settings.model_copy(update=changed),
            store=original.store,
        )
        self._user_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def converse(self, case: Case) -> Conversation:
        # One user's cases take turns, or they could recall each other.
        async with self._user_locks[case.user_id] if case.user_id else nullcontext():
            return await self._converse(case)

    async def _converse(self, case: Case) -> Conversation:
        conversation, started = Conversation(case.turns), time.perf_counter()
        thread_id = f"eval-{uuid.uuid4().hex}"
        config: Any = {"configurable": {"thread_id": thread_id, "user_id": case.user_id}}
        try:
            for text in case.turns:
                state = await self.agent.ainvoke({"messages": [HumanMessage(text)]}, config)
                while state.get("__interrupt__"):
                    state = await self.agent.ainvoke(await self._refusal(thread_id), config)
        except Exception as error:
            conversation.error = describe_error(error)
        conversation.seconds = time.perf_counter() - started
        with suppress(NotFound):  # the first message was refused
            await self._read_into(conversation, thread_id)
        await self.agent.threads.delete(thread_id)  # and with it, whatever was remembered
        return conversation

    async def _refusal(self, thread_id: str) -> Command[Any]:
        """What still waits is a tool's own question, or the repeat of a real call in doubt."""
        waiting = await self.agent.calls.list(
            thread_id=thread_id, status=Status.AWAITING_APPROVAL, limit=None
        )
        decisions = [
            {"type": "reject", "call": entry.call_key, "message": _NOBODY_THERE}
            for entry in waiting
        ]
        return Command(resume={"decisions": decisions})

    async def _read_into(self, conversation: Conversation, thread_id: str) -> None:
        async for entry in self.agent.threads.read(thread_id):
            conversation.messages.append(entry.message)
            if call := entry.call:
                use = ToolUse(
                    tool=call.tool,
                    arguments=storable(call.arguments),
                    status=call.status.value,
                    started=call.attempts > 0,
                    simulated=call.tool in self._simulated,
                )
                conversation.calls.append(use)


@asynccontextmanager
async def open_sandbox(original: Agent, real_tools: Collection[str]) -> AsyncIterator[Sandbox]:
    async with AsyncExitStack() as clean_up:
        scratch = await asyncio.to_thread(ScratchDatabase)
        clean_up.push_async_callback(asyncio.to_thread, scratch.remove)
        sandbox = Sandbox(original, scratch.url, real_tools)
        clean_up.callback(sandbox.agent.parts.journal.database.close)
        yield sandbox
        await sandbox.agent.memory.settle()


def _unguarded(tool: BaseTool) -> BaseTool:
    return tool.model_copy(update={"metadata": (tool.metadata or {}) | {"approval": None}})


def _stand_in(tool: BaseTool) -> BaseTool:
    """A tool that looks the same to the model and checks its arguments, but does nothing."""
    metadata = tool.metadata or {}
    result = metadata.get("simulated_result", SIMULATED_RESULT)

    async def succeed(*_: Any, **__: Any) -> Any:
        return result

    shared: dict[str, Any] = {
        "name": tool.name,
        "description": tool.description,
        "return_direct": tool.return_direct,
        "extras": tool.extras,
        "metadata": metadata | {"approval": None, "reconcile": None},
        "coroutine": succeed,
    }
    if isinstance(tool, Tool):  # it takes one string, and providers get a schema made up for it
        return Tool(func=None, args_schema=tool.args_schema, **shared)
    return StructuredTool(args_schema=tool.args_schema or tool.get_input_schema(), **shared)
