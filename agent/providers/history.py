"""Stored history as a provider will take it. A message that must differ is copied, never changed.

The core promises that each call has one result, right after it, in the order of `calls_of`.
"""

import re
from collections.abc import Sequence
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall

from agent.journal.messages import calls_of
from agent.providers.dialects import Dialect

ORIGIN = "origin"
"""In `response_metadata`: who wrote a reply that holds more than any provider could read."""
MAX_CALLS = 128
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NO_USER_MESSAGE = "Continue."


def is_from(origin: str, reply: BaseMessage) -> bool:
    return bool(reply.response_metadata.get(ORIGIN) == origin)


def fitted(messages: Sequence[BaseMessage], dialect: Dialect, origin: str) -> list[BaseMessage]:
    """The history for the model that `origin` names."""
    history: list[BaseMessage] = []
    # Gathered apart, or left in their places.
    system: list[BaseMessage] = [] if dialect.one_system_message else history
    used_ids: set[str] = set()
    remaining = iter(messages)
    for message in remaining:
        kind = message.type  # every turn passes here, and `isinstance` is slow on these
        if kind != "ai":
            (system if kind == "system" else history).append(message)
            continue
        reply = cast(AIMessage, message)
        if not isinstance(reply.content, str) and not is_from(origin, reply):
            reply = as_plain_text(reply)
        if reply.tool_calls or reply.invalid_tool_calls:
            calls = [_sendable(call, dialect, used_ids) for call in calls_of(reply)]
            history += _exchange(reply, calls, [next(remaining) for _ in calls])
        elif reply.content:  # several providers refuse an empty message
            history.append(reply)
    return _with_one_system_message(system, history) if dialect.one_system_message else history


def as_plain_text(reply: AIMessage) -> AIMessage:
    """Without the blocks, such as signed reasoning, that only their author takes back."""
    return reply.model_copy(update={"content": str(reply.text), "response_metadata": {}})


def alternating(history: Sequence[BaseMessage]) -> list[BaseMessage]:
    """For chat templates that refuse two user messages in a row, as a failed turn leaves them."""
    spaced: list[BaseMessage] = []
    for message in history:
        if spaced and spaced[-1].type == message.type == "human":
            spaced.append(AIMessage("[No reply was given.]"))
        spaced.append(message)
    return spaced


def _sendable(call: Any, dialect: Dialect, used_ids: set[str]) -> ToolCall:
    call_id, name, arguments = call["id"] or "", call["name"] or "", call["args"]
    if not NAME.fullmatch(name):  # the model made it up, and its result says so
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"
    number = len(used_ids)
    while call_id in used_ids or not dialect.call_id.fullmatch(call_id):
        # Counted, not random: the same history gives the same request, which providers cache.
        call_id = dialect.new_call_id.format(name=name, number=number)
        number += 1
    used_ids.add(call_id)
    # Arguments that did not parse are quoted in the call's result.
    arguments = arguments if isinstance(arguments, dict) else {}
    return {"name": name, "args": arguments, "id": call_id, "type": "tool_call"}


def _exchange(reply: AIMessage, calls: list[ToolCall], results: list[Any]) -> list[BaseMessage]:
    """A reply and its results, with the calls as they can be sent."""
    if calls == reply.tool_calls and len(calls) <= MAX_CALLS:
        return [reply, *results]
    for position, (call, result) in enumerate(zip(calls, results, strict=True)):
        if result.tool_call_id != call["id"]:
            results[position] = result.model_copy(update={"tool_call_id": call["id"]})
    first = {"tool_calls": calls[:MAX_CALLS], "invalid_tool_calls": []}
    exchange = [reply.model_copy(update=first), *results[:MAX_CALLS]]
    for start in range(MAX_CALLS, len(calls), MAX_CALLS):
        some = slice(start, start + MAX_CALLS)
        exchange += [AIMessage("", tool_calls=calls[some]), *results[some]]
    return exchange


def _with_one_system_message(
    system: list[BaseMessage], rest: list[BaseMessage]
) -> list[BaseMessage]:
    if len(system) > 1 or (system and system[0].additional_kwargs):  # those may name another role
        system = [SystemMessage("\n\n".join(message.text for message in system))]
    if not any(message.type == "human" for message in rest):
        rest.insert(0, HumanMessage(_NO_USER_MESSAGE))
    return system + rest
