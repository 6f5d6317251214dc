"""One call to a chat model: history in, reply out."""

import time
from collections.abc import Sequence
from typing import Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM

from agent import telemetry
from agent.providers.langchain_caller import LangChainCaller
from agent.settings import Settings


class Caller(Protocol):
    name: str
    provider: str

    async def call(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, *, is_turn: bool
    ) -> AIMessage: ...


class Chat:
    """A request that is too large raises `ContextTooLong`, and a failed one `ModelError`.

    Other exceptions of a model that is not a `ChatOpenAI` pass through.
    """

    def __init__(
        self, model: BaseChatModel, settings: Settings, tools: Sequence[BaseTool] = ()
    ) -> None:
        self.model = model
        self._caller = _caller_for(model, settings, tools)

    async def reply(self, messages: Sequence[BaseMessage], config: RunnableConfig) -> AIMessage:
        """The next message of a conversation. Tokens stream to the run that `config` is from."""
        return await self._call(messages, config, is_turn=True)

    async def ask(self, messages: Sequence[BaseMessage]) -> AIMessage:
        """An internal call, such as for a summary. It has no tools and reaches no user's stream."""
        # LangChain would find the surrounding run's callbacks there.
        token = var_child_runnable_config.set(None)
        try:
            return await self._call(messages, {"tags": [TAG_NOSTREAM]}, is_turn=False)
        finally:
            var_child_runnable_config.reset(token)

    async def _call(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, *, is_turn: bool
    ) -> AIMessage:
        caller, started = self._caller, time.perf_counter()
        thread_id = config.get("configurable", {}).get("thread_id")
        with telemetry.span(
            "model", model=caller.name, provider=caller.provider, thread_id=thread_id
        ) as event:
            reply = await caller.call(messages, config, is_turn=is_turn)
            if usage := reply.usage_metadata:
                event["input_tokens"] = usage["input_tokens"]
                event["output_tokens"] = usage["output_tokens"]
        reply.response_metadata["latency_ms"] = round((time.perf_counter() - started) * 1000)
        return reply


def _caller_for(model: BaseChatModel, settings: Settings, tools: Sequence[BaseTool]) -> Caller:
    inner = model.bound if isinstance(model, RunnableBindingBase) else model
    # By name, to spare the users of other models the import of langchain-openai.
    if not any(base.__name__ == "BaseChatOpenAI" for base in type(inner).__mro__):
        return LangChainCaller(model, tools)
    from agent.providers.openai_caller import OpenAICaller

    return OpenAICaller(model, settings, tools)
