"""Our copy of a user's `ChatOpenAI`. Every private name of its libraries that we touch is here.

The copy keeps their class, parameters, callbacks and HTTP client. It adds `reasoning_content` in
both directions, and leaves all retrying to us.
"""

import asyncio
import functools
import json
from collections.abc import AsyncIterator
from typing import Any

import openai
from langchain_openai.chat_models._client_utils import _default_ssl_context
from langchain_openai.chat_models.base import BaseChatOpenAI

from agent.providers.arguments import parsed
from agent.providers.failures import BrokenReply

REASONING = "reasoning_content"
_TIMEOUT = openai.Timeout(None, connect=10)  # LangChain sets none at all


def prefers_responses(model: BaseChatOpenAI, parameters: dict[str, Any]) -> bool:
    return model._use_responses_api(model.model_kwargs | parameters)


def _keep_reasoning(given: Any, message: Any) -> None:
    # vLLM, Ollama and OpenRouter use the shorter name.
    text = given.get(REASONING) or given.get("reasoning")
    if text and isinstance(text, str):
        message.additional_kwargs[REASONING] = text


@functools.cache
def _extended(model_class: Any) -> Any:
    """The hooks are those that LangChain's packages for single providers override."""

    class Extended(model_class):  # type: ignore[misc]
        def _get_request_payload(self, input_: Any, **options: Any) -> Any:
            payload = super()._get_request_payload(input_, **options)
            for message, sent in zip(input_, payload.get("messages", ()), strict=False):
                if REASONING in message.additional_kwargs:
                    sent[REASONING] = message.additional_kwargs[REASONING]
            if not payload.get("tools"):  # the user's own, which an internal call cannot carry
                payload.pop("parallel_tool_calls", None)
                payload.pop("tool_choice", None)
            if not payload.get("stream"):  # only LangChain knows whether a call will stream
                payload.pop("stream_options", None)
            return payload

        def _create_chat_result(self, response: Any, *more: Any) -> Any:
            result = super()._create_chat_result(response, *more)
            if not result.generations:
                raise BrokenReply("The reply held no message.", is_retryable=True)
            if isinstance(response, openai.BaseModel):
                extra = response.choices[0].message.model_extra  # type: ignore[attr-defined]
                _keep_reasoning(extra or {}, result.generations[0].message)
            return result

        def _convert_chunk_to_generation_chunk(self, chunk: Any, *more: Any) -> Any:
            converted = super()._convert_chunk_to_generation_chunk(chunk, *more)
            if converted and chunk.get("choices"):
                delta = chunk["choices"][0]["delta"]
                _keep_reasoning(delta, converted.message)
                if refusal := delta.get("refusal"):  # or the answer would be empty
                    converted.message.content = refusal
                    converted.message.additional_kwargs["refusal"] = refusal
            return converted

    Extended.__name__ = model_class.__name__  # as traces show it
    return Extended


class Copies:
    """One copy for each event loop, because a pooled connection belongs to the loop it began on."""

    def __init__(self, model: BaseChatOpenAI, **changes: Any) -> None:
        self._model = model.model_copy(update=changes)
        self._model.__class__ = _extended(type(model))
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[BaseChatOpenAI, object]] = {}

    async def current(self) -> BaseChatOpenAI:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            life = self._life(loop)
            self._by_loop[loop] = (await anext(life), life)
        return self._by_loop[loop][0]

    async def _life(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[BaseChatOpenAI]:
        """A generator, since `asyncio.run` closes those as it ends, and our connections with it."""
        model, http = self._model, None
        if client := model.root_async_client:
            # LangChain and the SDK each have such a class, for when the user brings no client.
            is_default = type(client._client).__name__.endswith("AsyncHttpxClientWrapper")
            if is_default or model.openai_proxy:
                http = openai.DefaultAsyncHttpxClient(
                    verify=_default_ssl_context(), proxy=model.openai_proxy or None
                )
            client = client.with_options(
                max_retries=0, http_client=http, timeout=client.timeout or _TIMEOUT
            )
            _guard_parsing(client)
            clients = {"root_async_client": client, "async_client": client.chat.completions}
            model = model.model_copy(update=clients)
        try:
            yield model
        finally:
            self._by_loop.pop(loop, None)
            if http:
                await http.aclose()


def _guard_parsing(client: Any) -> None:
    """LangChain fails on a whole reply whose arguments are JSON but no object, or nest too deep.

    It has no hook there, so such arguments are turned into what it does report as invalid.
    """
    process = client._process_response_data

    def guarded(*, data: Any, **options: Any) -> Any:
        for call in _whole_calls(data) if isinstance(data, dict) else ():
            given = call.get("arguments")
            text = given if isinstance(given, str) else json.dumps(given)
            arguments = parsed(text)
            call["arguments"] = (
                f"given {text}" if arguments is None else text if arguments else "{}"
            )
        return process(data=data, **options)

    client._process_response_data = guarded


def _whole_calls(data: dict[str, Any]) -> list[dict[str, Any]]:
    """In a body of either API, or in the last event of a Responses stream."""
    items = (data.get("response") or data).get("output") or ()
    calls = [item for item in items if item.get("type") == "function_call"]
    for choice in data.get("choices") or ():
        message = choice.get("message") or {}
        calls += [
            call["function"] for call in message.get("tool_calls") or () if "function" in call
        ]
    return calls
