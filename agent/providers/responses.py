"""The Responses API: replaying its items, and chaining on `previous_response_id`."""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any, cast

import xxhash
from langchain_core.messages import AIMessage, BaseMessage
from langchain_openai.chat_models._compat import _convert_from_v1_to_responses

from agent.journal.messages import calls_of
from agent.providers.history import as_plain_text, is_from

_SEEN = "seen"  # in `response_metadata`: a digest of what the provider holds under the reply's id
_REMEMBERED_RESPONSES = 4096


def replayable(reply: AIMessage, *, is_stored: bool) -> AIMessage:
    """A reply as items. Reasoning goes back with its successor, or neither keeps its id."""
    blocks: list[Any] = reply.content if isinstance(reply.content, list) else []
    if reply.response_metadata.get("output_version") == "v1":
        blocks = _convert_from_v1_to_responses(blocks, cast(Any, reply.tool_calls))
    reasoning = [block for block in blocks if block["type"] == "reasoning"]
    if not blocks or not (is_stored or all(item.get("encrypted_content") for item in reasoning)):
        plain = as_plain_text(reply)
        return plain if plain.content else plain.model_copy(update={"content": []})
    calls = iter(reply.tool_calls)  # these have the ids and arguments that can be sent
    items = []
    for block in blocks:
        if block["type"] not in ("function_call", "invalid_tool_call"):
            items.append(block)
        elif call := next(calls, None):
            item = {"type": "function_call", "call_id": call["id"], "name": call["name"]}
            item["arguments"] = json.dumps(call["args"], ensure_ascii=False)
            has_id = reasoning and block["type"] == "function_call" and "id" in block
            items.append(item | {"id": block["id"]} if has_id else item)
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return reply.model_copy(update={"content": items})


def refusal_in(reply: AIMessage) -> str:
    """The words of a refusal, which LangChain does not count as text."""
    blocks = (block.get("value", block) for block in reply.content if isinstance(block, dict))
    return "".join(block.get("refusal", "") for block in blocks)


class Chains:
    """Finds the response that a request can continue, so as to send only what is new."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._continued: deque[str] = deque(maxlen=_REMEMBERED_RESPONSES)

    def link(self, history: Sequence[BaseMessage]) -> tuple[str | None, Sequence[BaseMessage]]:
        """The id to continue and the messages since, or None and the whole history."""
        replies = [position for position, message in enumerate(history) if message.type == "ai"]
        if replies:
            before, reply = history[: replies[-1]], history[replies[-1]]
            metadata = reply.response_metadata
            # A compaction changes the digest. A fork continues a response for the second time.
            is_held = is_from(self._origin, reply) and metadata.get(_SEEN) == _digest(before, reply)
            if is_held and metadata["id"] not in self._continued:
                return metadata["id"], history[replies[-1] + 1 :]
        return None, history

    def extend(
        self, previous: str | None, history: Sequence[BaseMessage], reply: AIMessage
    ) -> None:
        if previous:
            self._continued.append(previous)
        # The provider's copy of a reply would keep the arguments that did not parse.
        if "id" in reply.response_metadata and not reply.invalid_tool_calls:
            reply.response_metadata[_SEEN] = _digest(history, reply)


def _digest(history: Sequence[BaseMessage], reply: BaseMessage) -> str:
    said = [(message.id, message.content) for message in history]
    call_ids = [call["id"] for call in calls_of(reply)]
    return xxhash.xxh3_64_hexdigest(json.dumps([said, call_ids], sort_keys=True).encode())
