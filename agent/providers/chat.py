"""One call to a chat model: history in, reply out."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool

from agent.settings import Settings


class Chat:
    def __init__(
        self, model: BaseChatModel, settings: Settings, tools: Sequence[BaseTool] = ()
    ) -> None:
        self.model = model
        self._settings = settings
        self._tools = tools

    @cached_property
    def _bound(self) -> Runnable[Any, AIMessage]:
        return self.model.bind_tools(self._tools) if self._tools else self.model

    async def reply(self, messages: Sequence[BaseMessage], config: RunnableConfig) -> AIMessage:
        """The next message of a conversation. Tokens stream to the run that `config` is from."""
        return await self._bound.ainvoke(messages, config)

    async def ask(self, messages: Sequence[BaseMessage]) -> AIMessage:
        """An internal call, such as for a summary, which reaches no user's stream."""
        return await self._bound.ainvoke(messages, {"tags": ["nostream"], "callbacks": []})
