import json
from typing import Literal

import pytest
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import StructuredTool, tool
from pydantic import BaseModel

from agent import Settings
from agent.providers import Chat
from tests.providers.kit import first, talk
from tests.support.mock_provider import Reply
from tests.support.models import FunctionModel, calls

BAD = [
    '{"cents": 12',
    '{"cents": 12,}',
    "{'cents': 12}",
    '{"cents": 12} and more',
    '{"cents": 1, "x": NaN}',
    '{"cents": 1, "x": 1e999}',
    "[12]",
    "0",
    '{"x": ' + "[" * 99 + "]" * 99 + "}",
    '{"x": ' + "[" * 5000 + "]" * 5000 + "}",
]


@pytest.mark.parametrize("profile", ["openai", "responses", "qwen"])
async def test_bad_arguments_never_run(profile, stream, serve, till):
    asked = [(f"c{n}", "pay", text) for n, text in enumerate([*BAD, '{"cents": 7}'])]
    provider = serve(first(Reply(calls=asked)), profile=profile)
    said = await talk(till.agent(provider.model()), "go", stream)
    assert till.paid == [7]
    assert said.count("not a whole JSON object") == len(BAD)
    assert provider.rejections == []


@pytest.mark.parametrize("profile", ["openai", "responses"])
@pytest.mark.parametrize("last", ['{"cents": 12}', ""])
async def test_the_last_call_of_a_reply_at_its_limit_never_runs(profile, last, stream, serve, till):
    reply = Reply(calls=[("a", "pay", '{"cents": 7}'), ("b", "pay", last)], finish="length")
    provider = serve(first(reply), profile=profile)
    assert "cut off" in await talk(till.agent(provider.model()), "go", stream)
    assert till.paid == [7]


@pytest.mark.parametrize("profile", ["openai", "responses"])
async def test_no_arguments_at_all_are_no_fault(profile, stream, serve, till):
    provider = serve(first(Reply(calls=[("a", "pay", ""), ("b", "pay", "null")])), profile=profile)
    await talk(till.agent(provider.model()), "go", stream)
    assert till.paid == [1, 1]


class Streamer(FunctionModel):
    """Streams these (name, arguments, id, index) once, and then obeys."""

    pieces: list

    async def _astream(self, messages, **_):
        if len(messages) > 2:
            yield ChatGenerationChunk(message=AIMessageChunk(content=self._call(messages)))
            return
        for piece in self.pieces:
            chunk = dict(zip(("name", "args", "id", "index"), piece, strict=True))
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[chunk]))


@pytest.mark.parametrize(
    ("pieces", "paid"),
    [
        ([("pay", '{"cents"', "a", 0), (None, ": 12", None, 0)], []),
        ([("pay", '{"cents": 1}', "a", 0), ("pay", '{"cents": 2}', "a", 0)], [1, 2]),
        ([("pay", '{"cents": 1}', "a", None), ("pay", '{"cents": 2}', "b", None)], [1, 2]),
        ([("pay", '{"cents"', "a", 0), ("pay", ": 3}", "a", 0), ("pay", "", "a", 0)], [3]),
    ],
    ids=["cut off", "one index and id", "no index", "name repeated"],
)
async def test_streamed_calls_of_any_model(pieces, paid, till):
    await talk(till.agent(Streamer(pieces=pieces)), "go", stream=True)
    assert till.paid == paid


async def test_any_model_has_its_arguments_checked_and_its_history_mended(till):
    model = FunctionModel(first(calls(("pay", {"cents": 1, "x": float("nan")}))))
    assert "invalid arguments" in await talk(till.agent(model), "go")
    assert till.paid == []
    reply = model.requests[-1][-2]
    assert (reply.tool_calls[0]["args"], reply.invalid_tool_calls) == ({}, [])


async def test_a_model_that_cannot_bind_tools(till):
    model = GenericFakeChatModel(messages=iter([calls("pay"), AIMessage("done")]))
    assert type(model).bind_tools is BaseChatModel.bind_tools
    assert await talk(till.agent(model), "go") == "done"
    assert till.paid == [1]


class Line(BaseModel):
    sku: str
    count: int = 1


@tool
def order(lines: list[Line], speed: Literal["slow", "fast"] = "slow", note: str | None = None):
    """Order."""


@tool
def label(tags: dict[str, str]):
    """A free mapping."""


@tool
def limit(most: int | None = 10):
    """Null does not mean the default."""


def from_schema(name, **properties):
    schema = {"type": "object", "properties": properties}
    return StructuredTool(name=name, description="A tool.", args_schema=schema, func=print)


async def strict_names(provider, tools, model=None, **settings):
    await Chat(model or provider.model(), Settings(**settings), tools).reply(
        [HumanMessage("x")], {}
    )
    assert provider.rejections == []
    functions = [sent.get("function", sent) for sent in provider.requests[-1]["tools"]]
    return [function["name"] for function in functions if function.get("strict")]


@pytest.mark.parametrize("profile", ["openai", "responses"])
async def test_schemas_are_strict_where_they_keep_their_meaning(profile, serve):
    tools = [order, label, limit, from_schema("bare"), from_schema("any", a={})]
    tools += [from_schema("one_of", a={"oneOf": [{"type": "string"}]})]
    tools += [from_schema("no_items", a={"type": "array"})]
    provider = serve(profile=profile)
    assert await strict_names(provider, tools) == ["order", "bare"]
    assert await strict_names(provider, tools, strict_tools=False) == []


async def test_deepseek_is_strict_on_beta_alone(serve):
    provider = serve(profile="deepseek")
    beta = provider.model(base_url=provider.url.replace("/v1", "/beta"))
    assert await strict_names(provider, [order]) == []
    assert await strict_names(provider, [order], beta) == ["order"]
    assert await strict_names(provider, [order, label], beta) == []


async def test_null_under_a_strict_schema_means_left_out(serve):
    given = {"lines": [{"sku": None, "count": None}], "speed": None, "note": None}
    provider = serve(first(Reply(calls=[("c", "order", json.dumps(given))])))
    reply = await Chat(provider.model(), Settings(), [order]).reply([HumanMessage("x")], {})
    assert reply.tool_calls[0]["args"] == {"lines": [{"sku": None}], "note": None}
