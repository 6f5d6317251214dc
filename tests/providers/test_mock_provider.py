"""The mock must refuse what it should, or the tests that rest on it prove nothing."""

import json
from contextlib import ExitStack

import httpx
import pytest

from tests.support.mock_provider import PROFILES, MockProvider
from tests.support.mock_provider.server import KEY

USER = {"role": "user", "content": "hi"}
SYSTEM = {"role": "system", "content": "rules"}
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}},
    "required": ["a"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def post():
    with httpx.Client(headers={"Authorization": f"Bearer {KEY}"}) as client:

        def send(provider, body, path="chat/completions"):
            content = json.dumps({"model": provider.model_name} | body)
            return client.post(f"{provider.url}/{path}", content=content)

        yield send


def asks(*ids, name="f", arguments="{}", **more):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls, **more}


def result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chat(*messages, **more):
    return {"messages": [USER, *messages], **more}


def tools(strict=False, name="f", **schema):
    function = {"name": name, "parameters": SCHEMA | schema, "strict": strict}
    return [{"type": "function", "function": function}]


MANY = [f"c{n}" for n in range(129)]
REFUSED = [
    ("openai", chat(asks("a"), USER), "must be followed by tool messages"),
    ("openai", chat(asks("a"), USER, result("a")), "must be followed by tool messages"),
    ("openai", chat(result("a")), "must be a response"),
    ("openai", chat(asks("a"), result("a"), result("a")), "must be a response"),
    ("openai", chat(asks("a", "a"), result("a"), result("a")), "Duplicate"),
    ("openai", chat(asks("a" * 41), result("a" * 41)), "maximum length is 40"),
    ("openai", chat(asks(content="x")), "empty array"),
    ("openai", chat(asks(*MANY), *map(result, MANY)), "array too long"),
    ("openai", chat(asks("a", name="a.b"), result("a")), "Invalid name"),
    ("openai", chat(tools=tools(name="x" * 65)), "Invalid name"),
    ("openai", chat(parallel_tool_calls=False), "only allowed when 'tools'"),
    ("openai", chat(model="o3", tools=tools(), parallel_tool_calls=False), "Unsupported"),
    ("openai", chat(stream_options={"include_usage": True}), "only allowed when 'stream'"),
    ("openai", chat(asks("a"), result("a", [{"type": "image_url"}])), "Invalid part"),
    ("openai", chat(tools=tools(True, type="array")), "root"),
    ("openai", chat(tools=tools(True, required=[])), "every key"),
    ("openai", chat(tools=tools(True, additionalProperties=True)), "additionalProperties"),
    *(
        ("openai", chat(tools=tools(True, properties={"a": {word: []}})), word)
        for word in ("allOf", "oneOf", "not", "if")
    ),
    ("deepseek", chat(asks("a"), result("a"), asks("a"), result("a")), "Duplicate"),
    ("deepseek", chat(asks("a"), result("a"), tools=tools()), "reasoning_content"),
    ("deepseek", chat(asks("a"), result("a", [{"type": "text", "text": ""}])), "a string"),
    ("deepseek", chat({"role": "user", "content": "\ud83d"}), "surrogate"),
    ("deepseek", chat(response_format={"type": "json_schema"}), "response_format"),
    ("deepseek", chat(tools=tools(), tool_choice="required"), "tool_choice"),
    ("deepseek", chat(tools=tools(True)), "/beta"),
    ("qwen", chat(SYSTEM), "at the beginning"),
    ("qwen", {"messages": [SYSTEM, SYSTEM, USER]}, "at the beginning"),
    ("qwen", {"messages": [SYSTEM]}, "No user query"),
    ("qwen", chat(asks("a", arguments='{"a": 1'), result("a")), "JSON format"),
    ("qwen", chat(asks("a", arguments="[]"), result("a")), "JSON format"),
    ("kimi", chat(asks("a"), result("a")), "reasoning_content"),
    ("kimi", chat({"role": "assistant", "content": ""}, USER), "must not be empty"),
]


@pytest.fixture(scope="module")
def providers():
    with ExitStack() as stack:
        yield {name: stack.enter_context(MockProvider(profile=name)) for name in PROFILES}


@pytest.mark.parametrize(("profile", "body", "reason"), REFUSED)
def test_chat_refusals(post, providers, profile, body, reason):
    assert post(providers[profile], body).status_code == 400
    assert reason in providers[profile].rejections[-1]


@pytest.mark.parametrize("profile", PROFILES)
def test_a_sound_request_is_served(post, providers, profile):
    body = chat(asks("a", reasoning_content=""), result("a"), tools=tools())
    assert post(providers[profile], body).status_code == 200


def test_responses_refusals(post, serve):
    provider = serve(profile="responses")
    user = {"type": "message", "role": "user", "content": "!f"}
    body = {"input": [user], "store": False, "include": ["reasoning.encrypted_content"]}
    reasoning, call = post(provider, body, "responses").json()["output"]
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "ok"}
    long = {"call_id": "c" * 65}

    def refusal(*items, **more):
        response = post(provider, body | {"input": [user, *items], **more}, "responses")
        return response.status_code == 400 and provider.rejections[-1]

    assert not refusal(reasoning, call, output)
    assert "No tool output" in refusal(reasoning, call)
    assert "No tool call" in refusal(output)
    assert "64" in refusal(reasoning, call | long, output | long)
    assert "required 'reasoning' item" in refusal(call, output)
    assert "following item" in refusal(reasoning, user)
    assert "not found" in refusal(reasoning | {"encrypted_content": None}, call, output)
    assert "verified" in refusal(reasoning | {"encrypted_content": "x"}, call, output)
    assert "Previous response" in refusal(previous_response_id="resp_gone")
