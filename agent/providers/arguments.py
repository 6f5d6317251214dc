"""Only arguments that arrived whole may run. The other calls go to `invalid_tool_calls`."""

import json
import math
import reprlib
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, ToolCallChunk
from langchain_core.messages.tool import invalid_tool_call, tool_call

from agent.text import MAX_NESTING

_DEPTH_IN_A_MESSAGE = 3  # the message, its calls, the call
FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason")
_STOPPED_EARLY = ("length", "max_tokens", "content_filter", "incomplete")


def parsed(text: str) -> dict[str, Any] | None:
    """The arguments, if the text is a whole JSON object that we can store."""
    try:
        # A call without arguments comes as nothing, or as null, from some servers.
        value = {} if text.strip() in ("", "null") else json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and _is_sound(value) else None


def _is_sound(value: Any, depth: int = _DEPTH_IN_A_MESSAGE) -> bool:
    if depth > MAX_NESTING:
        return False
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_sound(item, depth + 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def early_stop(reply: AIMessage) -> str | None:
    """Why the provider ended a reply before the model did, if it says so."""
    metadata = reply.response_metadata
    given = (str(metadata[key]).lower() for key in FINISH_KEYS if key in metadata)
    return next((reason for reason in given if reason in _STOPPED_EARLY), None)


@dataclass
class _StreamedCall:
    id: str | None = None
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def is_restated_by(self, chunk: ToolCallChunk) -> bool:
        """Whether a chunk gives this call afresh, after a blank for its arguments or a first copy.

        Taken for another call, it would run the tool twice.
        """
        text = chunk["args"] or ""
        if chunk["name"] != self.name or not text.startswith("{"):
            return False
        so_far = "".join(self.pieces)
        return not so_far or (so_far in ("{}", text) and chunk["id"] == self.id)

    def is_followed_by(self, chunk: ToolCallChunk) -> bool:
        """Whether a chunk begins another call. Some servers give all calls one index, or one id."""
        if not (chunk["name"] and self.name):
            return False
        if chunk["id"] and self.id and chunk["id"] != self.id:
            return True
        so_far = "".join(self.pieces).strip() if (chunk["args"] or "").startswith("{") else ""
        return so_far.endswith("}") and parsed(so_far) is not None


def _assembled(chunks: list[ToolCallChunk]) -> list[tuple[str | None, str, Any, str]]:
    calls: list[_StreamedCall] = []
    by_index: dict[int | None, _StreamedCall] = {}
    for chunk in chunks:
        call = by_index.get(chunk["index"])
        if call and call.is_restated_by(chunk):
            call.pieces.clear()
        elif call is None or call.is_followed_by(chunk):
            call = by_index[chunk["index"]] = _StreamedCall()
            calls.append(call)
        call.id = call.id or chunk["id"]
        if chunk["name"] and chunk["name"] != call.name:  # repeated by some, split by others
            call.name += chunk["name"]
        call.pieces.append(chunk["args"] or "")
    texts = ((call, "".join(call.pieces)) for call in calls)
    return [(call.id, call.name, parsed(text), text) for call, text in texts]


def with_checked_calls(reply: AIMessage, chunks: list[ToolCallChunk]) -> AIMessage:
    """`chunks` are the calls as they were streamed, if they were.

    We assemble them again because LangChain's parser closes what was cut off: `{"cents": 12`
    would run as 12 where the model meant 1250.
    """
    if not (reply.tool_calls or (chunks and reply.invalid_tool_calls)):
        return reply
    if chunks:
        calls, invalid = _assembled(chunks), []
    else:
        invalid = list(reply.invalid_tool_calls)
        calls = [
            (call["id"], call["name"], call["args"] if _is_sound(call["args"]) else None, "")
            for call in reply.tool_calls
        ]
    # Some servers close the last call themselves, and only the label tells.
    cut_off = len(calls) - 1 if early_stop(reply) and not invalid else None
    valid = []
    for position, (call_id, name, arguments, text) in enumerate(calls):
        if arguments is not None and position != cut_off:
            valid.append(tool_call(name=name, args=arguments, id=call_id))
            continue
        text = text if chunks else reprlib.repr(reply.tool_calls[position]["args"])
        text += " [cut off at the reply's limit]" if position == cut_off else ""
        invalid.append(invalid_tool_call(name=name, args=text, id=call_id))
    return reply.model_copy(update={"tool_calls": valid, "invalid_tool_calls": invalid})
