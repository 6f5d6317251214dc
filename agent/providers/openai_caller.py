"""Calling a `ChatOpenAI`, with the only layer of retries."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from typing import Any

import httpx2
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool
from langchain_openai.chat_models.base import BaseChatOpenAI
from langgraph.constants import TAG_NOSTREAM

from agent import telemetry
from agent.errors import ModelError
from agent.providers import dialects
from agent.providers.arguments import early_stop
from agent.providers.failures import BrokenReply, Failure
from agent.providers.history import ORIGIN
from agent.providers.openai_model import REASONING, Copies, prefers_responses
from agent.providers.openai_request import Request, Requests
from agent.providers.responses import refusal_in
from agent.providers.streams import Stream
from agent.providers.withholding import Withholding
from agent.settings import Settings

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 8
_BROKEN_FINISHES = ("error", "abort", "failed", "cancelled", "insufficient_system_resource")
_REDUNDANT = ("token_usage", "model", "object", "created_at", "status", "system_fingerprint")


class OpenAICaller:
    def __init__(self, given: Any, settings: Settings, tools: Sequence[BaseTool]) -> None:
        is_bound = isinstance(given, RunnableBindingBase)
        model: BaseChatOpenAI = given.bound if is_bound else given
        bound = dict(given.kwargs) if is_bound else {}
        self._config: RunnableConfig = given.config if is_bound else {}
        self._model = model
        self._settings = settings
        url = httpx2.URL(getattr(model.root_async_client, "base_url", ""))
        self._host = url.netloc.decode()
        self.name = model.model_name or getattr(model, "deployment_name", None) or ""
        self._origin = f"{self.name}@{self._host}"
        chosen = (model.metadata or {}).get("dialect", settings.dialect)
        if prefers_responses(model, bound | ({"tools": [{"type": "function"}]} if tools else {})):
            chosen = "responses"
        dialect = dialects.choose(chosen, self.name, url.host, url.path)
        self.provider = dialect.name
        self._requests = Requests(model, bound, tools, dialect, self._origin, settings)
        self._copies = Copies(
            model,
            use_responses_api=dialect.name == "responses",
            use_previous_response_id=False,
            # A proxy can end a stream in good order, halfway through.
            require_finish_signal=model.require_finish_signal is not False,
        )
        self._unknown_options: set[str] = set()

    async def call(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, *, is_turn: bool
    ) -> AIMessage:
        seconds = self._settings.model_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await self._persist(messages, config, is_turn)
        except TimeoutError:
            raise ModelError(
                f"{self._host} gave no whole reply in {seconds:g} s (model_timeout_seconds)."
            ) from None

    async def _persist(
        self, messages: Sequence[BaseMessage], config: RunnableConfig, is_turn: bool
    ) -> AIMessage:
        withholding = Withholding(messages, self._origin)
        refused = set(self._unknown_options)
        retries = self._model.max_retries
        pauses = _Pauses(self._settings.model_attempts - 1 if retries is None else retries)
        broken: Stream | None = None
        while True:
            request = self._requests.build(withholding.history(), refused, is_turn=is_turn)
            stream = Stream()
            try:
                reply = await self._attempt(request, stream, config, is_shown=broken is None)
                break
            except Exception as error:
                failure = Failure(error)
            if broken is None and (stream.words or failure.is_unfinished_stream):
                broken = stream
            if option := failure.refused_option(request.options):
                refused.add(option)
                self._warn("model.option_refused", config, option=option)
            elif (part := failure.refused_part) and withholding.widen(part):
                self._warn("model.withheld", config, part=part.value)
            elif pause := pauses.after(failure, self._settings.model_retry_seconds):
                self._warn("model.retried", config, status=failure.status, seconds=round(pause, 2))
                await asyncio.sleep(pause)
            else:  # raised out here, unchained: the provider's own error may quote the key
                raise failure.as_error(self.name, self._host, self._secrets())
        self._unknown_options |= refused - {"previous_response_id"}
        withholding.record_in(reply)
        if broken and "langgraph_node" in config.get("metadata", ()):
            broken.finish_with(reply)
        return reply

    async def _attempt(
        self, request: Request, stream: Stream, config: RunnableConfig, *, is_shown: bool
    ) -> AIMessage:
        parameters = request.parameters
        if not is_shown:
            config = config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]}
            parameters = parameters | {"stream": self._model.streaming}
        model: Any = await self._copies.current()
        if self._config:
            model = model.with_config(self._config)
        reply = await model.ainvoke(request.messages, stream.added_to(config), **parameters)
        reply = stream.checked(reply)
        # Some servers send running totals with each chunk, and LangChain adds them up.
        reply.usage_metadata = stream.last_usage or reply.usage_metadata
        _check_finish(reply)
        if "strict" in request.options:
            self._requests.schemas.restore_omissions(reply)
        self._trim(reply)
        if request.chained is not None:
            previous = parameters.get("previous_response_id")
            self._requests.chains.extend(previous, request.chained, reply)
        return reply

    def _trim(self, reply: AIMessage) -> None:
        """Every reply is stored, so it keeps nothing that is empty or said twice."""
        reply.additional_kwargs = {k: v for k, v in reply.additional_kwargs.items() if v}
        reply.content = reply.content or reply.additional_kwargs.get("refusal", "")
        if not (reply.text or reply.tool_calls) and (refusal := refusal_in(reply)):
            reply.content, reply.additional_kwargs["refusal"] = refusal, refusal
        usage: Any = reply.usage_metadata
        usage = usage and {k: v for k, v in usage.items() if v != {}}
        metadata = {k: v for k, v in reply.response_metadata.items() if v and k not in _REDUNDANT}
        if self.provider != "responses":
            metadata.pop("id", None)
        if isinstance(reply.content, list) or REASONING in reply.additional_kwargs:
            metadata[ORIGIN] = self._origin
        reply.usage_metadata, reply.response_metadata = usage, metadata

    def _secrets(self) -> list[str]:
        client = self._model.root_async_client
        given = [getattr(client, "api_key", None), *(self._model.default_headers or {}).values()]
        # A placeholder such as "none" is no secret, and may be a word of the message.
        return [text for text in given if isinstance(text, str) and len(text) >= 8]

    def _warn(self, event: str, config: RunnableConfig, **fields: Any) -> None:
        thread_id = config.get("configurable", {}).get("thread_id")
        telemetry.emit(event, logging.WARNING, model=self.name, thread_id=thread_id, **fields)


def _check_finish(reply: AIMessage) -> None:
    if (finish := reply.response_metadata.get("finish_reason")) in _BROKEN_FINISHES:
        raise BrokenReply(f"The reply ended with {finish}.", is_retryable=True)
    is_empty = not (reply.text or reply.tool_calls or reply.invalid_tool_calls)
    if is_empty and reply.response_metadata.get("normalized_finish_reason") == "tool_call":
        raise BrokenReply("The reply announced tool calls, and held none.", is_retryable=True)
    if is_empty and (reason := early_stop(reply)):
        raise BrokenReply(f"The reply was stopped before its first word ({reason}).")


class _Pauses:
    """The waits between the attempts of one call."""

    def __init__(self, retries: int) -> None:
        self._left = retries
        self._longest = _FIRST_PAUSE_SECONDS
        self._first_failure: float | None = None

    def after(self, failure: Failure, within: float) -> float | None:
        """How long to wait, or None to give up."""
        if not failure.is_transient or self._left <= 0:
            return None
        now = time.monotonic()
        self._first_failure = self._first_failure or now
        pause = failure.retry_after or self._longest * random.uniform(0.5, 1)
        self._left -= 1
        self._longest = min(self._longest * 2, _LONGEST_PAUSE_SECONDS)
        return pause if now + pause <= self._first_failure + within else None
