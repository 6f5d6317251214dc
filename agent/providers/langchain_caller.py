"""Calling any other chat model. Its own package words the request, retries and raises."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from agent import telemetry
from agent.errors import ContextTooLong, ModelError
from agent.providers.dialects import LANGCHAIN
from agent.providers.history import ORIGIN, fitted
from agent.providers.streams import Stream


class LangChainCaller:
    def __init__(self, model: Any, tools: Sequence[BaseTool]) -> None:
        self._model = model
        self._tools = tools
        self.provider = type(model).__name__
        names = (vars(model).get(field) for field in ("model_name", "model", "model_id"))
        self.name = next((name for name in names if isinstance(name, str)), self.provider)
        self._can_stream = any(
            getattr(type(model), method, None) is not getattr(BaseChatModel, method)
            for method in ("_stream", "_astream")
        )

    @cached_property
    def _with_tools(self) -> Any:
        if not self._tools:
            return self._model
        if hasattr(self._model, "bind_tools"):
            with suppress(NotImplementedError):
                return self._model.bind_tools(self._tools)
        # No error: a scripted model makes its calls without being told of any tool.
        telemetry.emit("model.takes_no_tools", logging.WARNING, model=self.name)
        return self._model

    async def call(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, *, is_turn: bool
    ) -> AIMessage:
        model = self._with_tools if is_turn else self._model
        stream = Stream()
        history = fitted(messages, LANGCHAIN, self.provider)
        try:
            reply = await model.ainvoke(
                history, stream.added_to(config) if self._can_stream else config
            )
        except ContextOverflowError as error:
            raise ContextTooLong(f"The conversation is too long for {self.name}.") from error
        if not isinstance(reply, AIMessage):
            raise ModelError(f"The model returned a {type(reply).__name__}, not an AIMessage.")
        # Our own copy: a scripted model may hand out one object again and again.
        origin = {} if isinstance(reply.content, str) else {ORIGIN: self.provider}
        reply = reply.model_copy(update={"response_metadata": reply.response_metadata | origin})
        return stream.checked(reply)
