"""What each provider asks of a chat completions request."""

import json
import re

from tests.support.mock_provider.replies import require
from tests.support.mock_provider.tool_rules import check_functions, check_name

_PARTS = {"user": {"text", "image_url", "input_audio", "file"}, "assistant": {"text", "refusal"}}


def calls_in(messages):
    return [call for message in messages for call in message.get("tool_calls") or []]


def _common(body):
    require(body["messages"], "Invalid 'messages': empty array.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    check_functions([tool["function"] for tool in body.get("tools", [])])
    require(
        body.get("stream") or "stream_options" not in body,
        "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
    )
    unanswered = []
    for message in [*body["messages"], {"role": "user", "content": ""}]:
        _check_content(message)
        if message["role"] == "tool":
            require(
                message.get("tool_call_id") in unanswered,
                "Messages with role 'tool' must be a response to a preceding message with "
                "'tool_calls'.",
            )
            unanswered.remove(message["tool_call_id"])
            continue
        require(
            not unanswered,
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            f"to each 'tool_call_id'. These did not have response messages: {unanswered}",
        )
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        unanswered = [call.get("id") for call in calls_in([message])]
        require(all(unanswered), "Invalid 'tool_calls': an id is missing.")
        require(len(set(unanswered)) == len(unanswered), "Duplicate value for 'tool_call_id'.")


def _check_content(message):
    content, role = message.get("content"), message["role"]
    require(
        content is not None or message.get("tool_calls"),
        "Invalid value for 'content': expected a string, got null.",
    )
    require(content != [], "Invalid 'content': empty array.")
    for part in content if isinstance(content, list) else []:
        kind = part.get("type") if isinstance(part, dict) else None
        require(kind in _PARTS.get(role, {"text"}), f"Invalid part {kind!r} for role {role!r}.")
    for call in calls_in([message]):
        require(isinstance(call["function"].get("arguments"), str), "'arguments' must be a string.")


def openai(body):
    _common(body)
    if "parallel_tool_calls" in body:
        require(
            body.get("tools"), "'parallel_tool_calls' is only allowed when 'tools' are specified."
        )
        require(
            not re.match(r"o\d", body["model"]),
            "Unsupported parameter: 'parallel_tool_calls' is not supported with this model.",
            param="parallel_tool_calls",
            code="unsupported_parameter",
        )
    for message in body["messages"]:
        require(len(calls_in([message])) <= 128, "Invalid 'tool_calls': array too long.")
        require(re.fullmatch(r"[^\s<|\\/>]+", message.get("name", "x")), "Invalid 'name'.")
    for call in calls_in(body["messages"]):
        require(len(call["id"]) <= 40, "Invalid 'id': string too long. The maximum length is 40.")
        check_name(call["function"]["name"])


def deepseek(body, *, beta=False):
    _common(body)
    ids = [call["id"] for call in calls_in(body["messages"])]
    require(len(set(ids)) == len(ids), "Duplicate value for 'tool_call_id'.")
    require(
        not re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False)),
        "Failed to parse the request body as JSON: lone leading surrogate in hex escape",
    )
    for message in body["messages"]:
        content = message.get("content")
        require(message["role"] != "developer", "unknown variant `developer`")
        if isinstance(content, list):
            require(message["role"] != "tool", "invalid type: sequence, expected a string")
            require(all(part["type"] == "text" for part in content), "unknown variant `image_url`")
        if message["role"] == "assistant" and body.get("tools"):
            require(
                isinstance(message.get("reasoning_content"), str),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )
    is_strict = any(tool["function"].get("strict") for tool in body.get("tools", []))
    require(beta or not is_strict, "Strict mode is only available on the /beta endpoint.")
    require(
        body.get("response_format", {}).get("type") != "json_schema",
        "This response_format type is unavailable now",
    )
    require(
        body.get("tool_choice", "auto") in ("auto", "none"),
        "Thinking mode does not support this tool_choice",
    )


def qwen(body):
    """As on vLLM, Ollama, DashScope and llama.cpp."""
    _common(body)
    roles = [message["role"] for message in body["messages"]]
    require("system" not in roles[1:], "System message must be at the beginning.")
    require("developer" not in roles, "Unexpected message role.")
    require("user" in roles, "No user query found in messages.")
    for call in calls_in(body["messages"]):
        require(
            is_json_object(call["function"]["arguments"]),
            'The "function.arguments" parameter of the code model must be in JSON format.',
        )


def kimi(body):
    _common(body)
    for message in body["messages"]:
        if message["role"] == "assistant" and message.get("tool_calls"):
            require(
                "reasoning_content" in message,
                "thinking is enabled but reasoning_content is missing in assistant tool call "
                "message",
            )
        elif message["role"] == "assistant":
            require(message["content"], "The message with role 'assistant' must not be empty")


def is_json_object(text):
    try:
        return isinstance(json.loads(text, parse_constant=int), dict)  # int refuses NaN
    except (ValueError, RecursionError):
        return False
