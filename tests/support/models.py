"""A function as the model, which like a provider refuses a broken history."""

import inspect
import json
import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field


def check_history(messages):
    """Each call has exactly one result, right after it."""
    expected = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert expected, f"a result with no call: {message!r}"
            assert message.tool_call_id == expected.pop(0)
            continue
        assert not expected, f"calls with no result: {expected}"
        if isinstance(message, AIMessage):
            expected = [call["id"] for call in message.tool_calls + message.invalid_tool_calls]
            assert all(expected) and len(set(expected)) == len(expected)
    assert not expected, f"calls with no result: {expected}"


def calls(*asked):
    """A reply that makes these calls, each a name or a (name, arguments) pair."""
    pairs = [(call, {}) if isinstance(call, str) else call for call in asked]
    return AIMessage(
        "", tool_calls=[{"name": n, "args": a, "id": f"call_{i}"} for i, (n, a) in enumerate(pairs)]
    )


def obey(messages):
    """Do as the user's message says: `!name {"json": "arguments"}`, once for each call.

    Calls joined by `&` share a reply, and those joined by `then` follow each other. The answer
    repeats the last results, or else the message.
    """
    asked_at = max(i for i, m in enumerate(messages) if isinstance(m, HumanMessage))
    text, since = messages[asked_at].text, messages[asked_at + 1 :]
    rounds = text.split(" then ") if text.startswith("!") else []
    replies = [i for i, message in enumerate(since) if isinstance(message, AIMessage)]
    if len(replies) < len(rounds):
        parts = (re.fullmatch(r"!(\S+) ?(.*)", c, re.S) for c in rounds[len(replies)].split(" & "))
        return calls(*((part[1], json.loads(part[2] or "{}")) for part in parts))
    if replies:
        return "results: " + " | ".join(result.text for result in since[replies[-1] + 1 :])
    return f"echo: {text}"


class FunctionModel(BaseChatModel):
    """`function` takes the request's messages, and returns a reply or its text. It may be async."""

    function: Any = obey
    requests: list = Field(default_factory=list)

    def __init__(self, function=obey, **fields):
        super().__init__(function=function, **fields)

    @property
    def _llm_type(self):
        return "function"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return self._result(self._call(messages))

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        reply = self._call(messages)
        return self._result(await reply if inspect.isawaitable(reply) else reply)

    def _call(self, messages):
        check_history(messages)
        self.requests.append(messages)
        return self.function(messages)

    def _result(self, reply):
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])
