"""The agent's tools by name, and how one of them is invoked."""

import asyncio
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cached_property
from typing import Any

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt import ToolNode, ToolRuntime

from agent.background import in_thread
from agent.errors import ConfigurationError
from agent.langgraph_internals import CONFIG_KEY_RUNTIME
from agent.tools.arguments import Arguments, hash_of, validator_for
from agent.tools.effects import Policy, as_tool

ToolLike = BaseTool | Callable[..., Any]
GraphState = Callable[[], dict[str, Any]]  # made only for a tool that asks for it
Running = Future[Any] | asyncio.Future[Any]
_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class KnownTool:
    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        self.policy = Policy.of(tool)

    @cached_property
    def _validate(self) -> Callable[[Arguments], Arguments]:
        return validator_for(self.tool)

    def checked_hash(self, arguments: Arguments) -> str:
        """The hash of valid arguments; others raise `BadArguments`."""
        return hash_of(self._validate(arguments))

    @property
    def is_async(self) -> bool:
        if isinstance(self.tool, StructuredTool | Tool):
            return self.tool.coroutine is not None
        return type(self.tool)._arun is not BaseTool._arun


class Toolbox:
    def __init__(self, tools: Iterable[ToolLike]) -> None:
        self.tools = [as_tool(tool) for tool in tools]
        self._by_name: dict[str, KnownTool] = {}
        for tool in self.tools:
            if tool.name in self._by_name:
                raise ConfigurationError(f"Two tools are named {tool.name!r}.")
            if not _VALID_NAME.fullmatch(tool.name):
                raise ConfigurationError(
                    f"The tool name {tool.name!r} is not 1 to 64 ASCII letters, digits, _ and -, "
                    "which is all that providers accept."
                )
            self._by_name[tool.name] = KnownTool(tool)
        # Borrowed for its injection of state, store and runtime, so that its tools work unchanged.
        self._injector = ToolNode(self.tools)

    def get(self, name: str) -> KnownTool | None:
        return self._by_name.get(name)

    def start(self, call: ToolCall, state: GraphState, config: RunnableConfig) -> Running:
        """Begin a call. A sync tool gets a thread, and can outlive any wait for it."""
        known = self._by_name[call["name"]]
        wanted = self._injector._injected_args[call["name"]]
        if wanted.all_injected_keys or wanted.runtime or wanted.state or wanted.store:
            call = self._injected(call, state(), config)
        if known.is_async:
            return asyncio.ensure_future(known.tool.ainvoke(call, config))
        return in_thread(known.tool.invoke, call, config)

    def _injected(self, call: ToolCall, state: dict[str, Any], config: RunnableConfig) -> ToolCall:
        runtime = config["configurable"][CONFIG_KEY_RUNTIME]
        tool_runtime = ToolRuntime(
            state=state,
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
            tools=self.tools,
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )
        return self._injector._inject_tool_args(call, tool_runtime)
