"""The chat completions endpoint."""

import json
import uuid

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.support.mock_provider.chat_rules import calls_in, is_json_object
from tests.support.mock_provider.replies import pieces, tokens


def parsed_call(call_id, name, arguments):
    parsed = json.loads(arguments) if is_json_object(arguments) else {}
    return {"id": call_id, "name": name, "args": parsed}


def messages_in(body):
    return [_message(message) for message in body["messages"]]


def _message(given):
    content = given.get("content") or ""
    if given["role"] == "assistant":
        calls = [parsed_call(call["id"], **call["function"]) for call in calls_in([given])]
        return AIMessage(content, tool_calls=calls)
    if given["role"] == "tool":
        return ToolMessage(content, tool_call_id=given["tool_call_id"])
    return HumanMessage(content) if given["role"] == "user" else SystemMessage(content)


def _envelope(body, kind):
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": 1} | {
        "model": body["model"]
    }


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def _usage(body, reply):
    read, written = tokens(body["messages"]), tokens([reply.text, reply.calls])
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def whole(body, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_call(*call) for call in reply.calls]
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    return _envelope(body, "chat.completion") | {
        "choices": [{"index": 0, "message": message, "finish_reason": _finish(reply)}],
        "usage": _usage(body, reply) if reply.usage else None,
    }


def events(body, reply):
    envelope = _envelope(body, "chat.completion.chunk")
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.reasoning)]
    deltas += [{"content": piece} for piece in pieces(reply.text)]
    for index, (call_id, name, arguments) in enumerate(reply.calls):
        parts = [_call(call_id, name, "")]
        parts += [{"function": {"arguments": piece}} for piece in pieces(arguments)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    for delta in deltas:
        yield envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield envelope | {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish(reply)}]}
    if reply.usage and body.get("stream_options", {}).get("include_usage"):
        yield envelope | {"choices": [], "usage": _usage(body, reply)}
    yield "[DONE]"
