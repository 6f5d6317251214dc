"""Token counts with no vocabulary to download. They err on the high side."""

import json
import math
import re
from typing import Any

from langchain_core.messages import BaseMessage, InvalidToolCall, ToolCall, ToolMessage

from agent.errors import ContextTooLong
from agent.journal.messages import calls_of

# What each byte of UTF-8 costs, in eighths of a token. Words merge into long tokens; digits,
# capitals and punctuation seldom do. A Chinese character has three bytes, and costs 11/8.
_EIGHTHS = bytes(
    (1 if char == " " else 2 if char.islower() else 6)
    if char.isascii()
    else (3 if ord(char) < 0xC0 else 2 if ord(char) < 0xE0 else 5 if ord(char) < 0xF0 else 15)
    for char in map(chr, range(256))
)
_RARE_WEIGHTS = sorted(set(_EIGHTHS) - {2})
PER_MESSAGE = 5
_PER_CALL = 8
_PER_ATTACHMENT = 1500
_ATTACHMENTS = ("image", "audio", "video", "file", "document")
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")  # counted from `tool_calls`

_NAMED_LIMIT = re.compile(r"(?:context (?:length|size|window)|token limit)[a-z (:]{0,12}(\d{4,9})")


def count_tokens(text: str) -> int:
    weights = text.encode(errors="replace").translate(_EIGHTHS)
    eighths = 2 * len(weights) + sum((w - 2) * weights.count(w) for w in _RARE_WEIGHTS)
    return math.ceil(eighths / 8)


def message_tokens(message: BaseMessage) -> int:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return (
        frame_tokens(message)
        + sum(map(_block_tokens, blocks))
        + sum(count_tokens(arguments_text(call)) for call in calls_of(message))
        + count_tokens(str(message.additional_kwargs.get("reasoning_content") or ""))
    )


def frame_tokens(message: BaseMessage) -> int:
    """What a message costs with its text and its arguments left out."""
    calls = calls_of(message)
    names = [message.name, *(f"{call['name']}{call['id']}" for call in calls)]
    if isinstance(message, ToolMessage):
        names.append(message.tool_call_id)
    return PER_MESSAGE + _PER_CALL * len(calls) + count_tokens("".join(filter(None, names)))


def budget_after(refusal: ContextTooLong, usual: int) -> int:
    """`usual`, or less if the provider named its limit, which has to hold the reply too."""
    named = _NAMED_LIMIT.search(str(refusal))
    return min(usual, int(named[1]) * 3 // 4) if named else usual


def arguments_text(call: ToolCall | InvalidToolCall) -> str:
    return as_text(call["args"] or "")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _block_tokens(block: str | dict[str, Any]) -> int:
    if isinstance(block, str):
        return count_tokens(block)
    kind = str(block.get("type"))
    if kind in _CALL_BLOCKS:
        return 0
    if any(attachment in kind for attachment in _ATTACHMENTS):
        return _PER_ATTACHMENT
    return count_tokens(as_text(block.get("text", block)))
