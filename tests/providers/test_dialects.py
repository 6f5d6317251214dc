import asyncio
import json
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from agent import ConfigurationError, Settings, telemetry
from agent.providers import Chat, dialects
from tests.providers.kit import Till, first, last_request, stored, streamed, talk
from tests.support.mock_provider import PROFILES, Failure, Reply
from tests.support.mock_provider.chat_rules import calls_in
from tests.support.mock_provider.server import KEY
from tests.support.models import FunctionModel, obey
from tests.support.processes import Child, die
from tests.support.talk import answer, on, say, statuses

PARALLEL = '!look {"what": "a"} & !look {"what": "b"} & !pay {"cents": 5}'
PIXEL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


async def pay_and_die(options, stream):
    telemetry.subscribe(lambda e: e.name == "tool.ended" and e.fields["tool"] == "pay" and die())
    await talk(Till().agent(ChatOpenAI(**options), lease_seconds=0.2), PARALLEL, stream)


@pytest.mark.parametrize("profile", PROFILES)
async def test_parallel_calls_a_crash_a_summary_and_new_providers(profile, stream, serve, till):
    provider = serve(profile=profile)
    graph = till.agent(provider.model(), summarize_at=14, keep_messages=12, summary_wait_seconds=30)
    assert await talk(graph, PARALLEL, stream) == "results: saw a | saw b | paid 5"

    assert Child(pay_and_die, provider.options(), stream).outcome()[0] == "killed"
    assert "unknown" in await talk(graph, None, stream)
    assert (await statuses(graph))[-1] == "in_doubt"

    assert await talk(graph, "!look then !look", stream) == "results: saw gnihton"
    before = await stored(graph)
    assert await talk(graph, "hello", stream) == "echo: hello"
    assert "Summary of this conversation" in json.dumps(provider.requests)

    others = [serve(profile=other) for other in PROFILES if other != profile]
    for each in [*others, provider]:
        assert await talk(till.agent(each.model()), "!look & !look", stream)
        assert each.rejections == []
    assert await talk(till.agent(FunctionModel()), "bye") == "echo: bye"
    assert (await stored(graph))[: len(before)] == before


@pytest.mark.parametrize("profile", PROFILES)
async def test_missing_repeated_and_long_call_ids(profile, stream, serve, till):
    ids = [None, "", "same", "same", "x" * 90]
    reply = Reply(calls=[(id, "look", json.dumps({"what": str(n)})) for n, id in enumerate(ids)])
    provider = serve(first(reply, reply), profile=profile)
    said = await talk(till.agent(provider.model()), "go", stream)
    assert said == "results: saw 0 | saw 1 | saw 2 | saw 3 | saw 4"
    assert provider.rejections == []


async def test_more_calls_than_one_message_may_hold_and_a_made_up_name(serve, till):
    calls = [(f"c{n}", "look", "{}") for n in range(130)] + [("m", "multi_tool_use.parallel", "{}")]
    provider = serve(first(Reply(calls=calls)))
    assert "no tool named" in await talk(till.agent(provider.model()), "go")
    assert len(calls_in(provider.requests[1]["messages"])) == 131
    assert provider.rejections == []


async def test_kimi_gets_its_own_ids_back(serve, till):
    name = "a_tool_whose_name_makes_a_very_long_id"
    provider = serve(profile="kimi")
    await talk(till.agent(provider.model()), f"!{name} then !look")
    sent = [call["id"] for call in calls_in(provider.requests[-1]["messages"])]
    assert sent == [f"functions.{name}:0", "functions.look:1"]


@pytest.mark.parametrize("profile", ["deepseek", "kimi", "qwen"])
async def test_reasoning_goes_back_after_a_restart(profile, stream, serve, till):
    reply = Reply(calls=[("c", "look", "{}")], reasoning="I should look first.")
    provider = serve(first(reply), profile=profile)
    await talk(till.agent(provider.model()), "go", stream)
    await talk(till.agent(provider.model()), "more", stream)
    assert provider.requests[-1]["messages"][2]["reasoning_content"] == "I should look first."

    other = serve()
    await talk(till.agent(other.model()), "and more", stream)
    assert "reasoning_content" not in last_request(other)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.filterwarnings("ignore:.*v3")
async def test_event_streams(profile, serve, till):
    provider = serve(
        first(Reply(calls=[("c", "look", "{}")], reasoning="Hm, so.")), profile=profile
    )
    graph = till.agent(provider.model())
    async for _ in await graph.astream_events(say("go"), on(), version="v3"):
        pass
    assert await talk(graph, "more") == "echo: more"
    assert provider.rejections == []
    mark = {"openai": "", "responses": provider.responses.secret}.get(profile, "Hm, so.")
    assert mark in last_request(provider)


@pytest.mark.parametrize("profile", PROFILES)
async def test_odd_histories_are_accepted(profile, serve):
    provider = serve(lambda messages: "fine", profile=profile)
    chat = Chat(provider.model(), Settings(), Till().tools)
    thinking = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Well."}]
    shot = [
        {"type": "text", "text": "a shot"},
        {"type": "image", "base64": "AA", "mime_type": "a/b"},
    ]
    call = AIMessage(thinking, tool_calls=[{"name": "look", "args": {}, "id": "c"}])
    for history in (
        [SystemMessage("only \ud83d this")],
        [SystemMessage("a"), HumanMessage("hi", name="Ann Lee"), SystemMessage("b")],
        [
            HumanMessage(["plain", {"type": "image", "base64": "AA"}]),
            AIMessage(""),
            HumanMessage([]),
        ],
        [call, ToolMessage(shot, tool_call_id="c")],
        [call, ToolMessage([{"type": "json", "json": {"a": 1}}], tool_call_id="c")],
    ):
        assert (await chat.reply(history, {})).text == "fine"
    assert provider.rejections == []


@pytest.mark.parametrize("profile", ["openai", "responses", "qwen"])
async def test_images_pass_through(profile, serve, till):
    provider = serve(profile=profile)
    standard = {"type": "image", "base64": "BBBB" * 100_000, "mime_type": "image/png"}
    await talk(till.agent(provider.model()), [{"type": "text", "text": "see"}, PIXEL, standard])
    assert "data:image/png;base64,AAAA" in last_request(provider)
    assert "data:image/png;base64," + standard["base64"] in last_request(provider)


@pytest.mark.parametrize(
    ("model", "url", "expected"),
    [
        ("gpt-4o", "api.openai.com", "openai"),
        ("my-deployment", "team.openai.azure.com", "openai"),
        ("o3", "gateway.example", "openai"),
        ("anything", "api.deepseek.com", "deepseek"),
        ("DeepSeek-V4", "gateway.example", "deepseek"),
        ("moonshotai/Kimi-K2", "localhost:8000", "kimi"),
        ("gpt-oss:20b", "localhost:11434", "compatible"),
        ("qwen-plus", "dashscope.aliyuncs.com", "compatible"),
    ],
)
def test_the_dialect_follows_the_model_and_its_host(model, url, expected):
    assert dialects.choose(None, model, url, "/v1").name == expected


async def test_the_dialect_can_be_set(serve, till):
    provider = serve(profile="deepseek")
    await talk(till.agent(provider.model(model="alias"), dialect="deepseek"), "!look")
    own = provider.model(model="alias", metadata={"dialect": "deepseek"})
    await talk(till.agent(own, dialect="openai"), "!look")
    assert provider.rejections == []
    with pytest.raises(ConfigurationError, match="deepsick"):
        till.agent(provider.model(metadata={"dialect": "deepsick"}))


@pytest.mark.parametrize(
    ("profile", "options", "settings", "expected"),
    [
        ("openai", {}, {}, False),
        ("responses", {}, {}, False),
        ("qwen", {}, {}, False),
        ("deepseek", {}, {}, None),
        ("openai", {"model": "o3"}, {}, None),
        ("openai", {}, {"parallel_tool_calls": True}, None),
        ("openai", {"model_kwargs": {"parallel_tool_calls": True}}, {}, True),
        ("openai", {"disabled_params": {"parallel_tool_calls": None}}, {}, None),
    ],
)
async def test_parallel_calls_are_off_where_possible(profile, options, settings, expected, serve):
    provider = serve(profile=profile)
    chat = Chat(provider.model(**options), Settings(**settings), Till().tools)
    await chat.reply([HumanMessage("hi")], {})
    await chat.ask([HumanMessage("hi")])
    assert [request.get("parallel_tool_calls") for request in provider.requests] == [expected, None]
    assert "tools" not in provider.requests[1]


@pytest.mark.parametrize(
    ("option", "refusal"),
    [
        ("parallel_tool_calls", "Unsupported parameter: 'parallel_tool_calls'"),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
        ("strict", "Invalid schema for function 'pay'"),
    ],
)
async def test_an_option_that_a_server_refuses_is_left_out_for_good(option, refusal, serve, till):
    provider = serve(
        lambda m: Failure(400, refusal) if option in last_request(provider) else obey(m)
    )
    assert await talk(till.agent(provider.model()), "!pay", stream=True) == "results: paid 1"
    assert provider.count == 3


@pytest.mark.parametrize("profile", ["openai", "responses"])
async def test_tokens_stream_and_usage_is_recorded(profile, serve, till):
    events = []
    unsubscribe = telemetry.subscribe(events.append)
    provider = serve(
        first("A fairly long answer.", Reply("Unmetered.", usage=False)), profile=profile
    )
    graph = till.agent(provider.model())
    chunks, _ = await streamed(graph, say("hi"))
    await talk(graph, "again", stream=True)
    unsubscribe()

    words = [chunk.text for chunk in chunks if chunk.text]
    assert len(words) > 1 and "".join(words) == "A fairly long answer."
    metered, unmetered = await stored(graph)
    assert metered.usage_metadata["input_tokens"] > 0 and unmetered.usage_metadata is None
    assert metered.response_metadata["latency_ms"] >= 0 <= unmetered.response_metadata["latency_ms"]
    ended = next(event.fields for event in events if event.name == "model.ended")
    assert (ended["model"], ended["provider"]) == (provider.model_name, profile)
    assert (ended["thread_id"], ended["output_tokens"]) == (
        "t",
        metered.usage_metadata["output_tokens"],
    )


async def test_a_template_that_wants_roles_to_alternate(serve):
    def reply(messages):
        repeats = any(a.type == b.type for a, b in pairwise(messages))
        return Failure(500, "Conversation roles must alternate") if repeats else obey(messages)

    chat = Chat(serve(reply, profile="qwen").model(), Settings())
    assert (await chat.reply([HumanMessage("a"), HumanMessage("b")], {})).text == "echo: b"


def test_azure_outlives_its_loops(serve, till, caplog):
    endpoint = serve().url.removesuffix("/v1")
    model = AzureChatOpenAI(azure_endpoint=endpoint, api_key=KEY, api_version="1", model="gpt-4o")
    graph = till.agent(model)
    assert [asyncio.run(talk(graph, "!pay")) for _ in range(2)] == ["results: paid 1"] * 2
    assert not caplog.records


def test_a_users_model_is_unchanged_and_outlives_its_loops(serve, till, caplog):
    provider = serve()
    model = provider.model(temperature=0.3)
    before = (type(model), dict(vars(model)), model.root_async_client.max_retries)
    graph = till.agent(model.bind(seed=7))
    assert asyncio.run(talk(graph, "one")) == "echo: one"
    assert asyncio.run(talk(graph, "two", stream=True)) == "echo: two"
    assert answer(graph.invoke(say("!look"), on())) == "results: saw gnihton"
    assert asyncio.run(talk(graph, "four")) == "echo: four"
    assert (type(model), vars(model), model.root_async_client.max_retries) == before
    assert {(r["temperature"], r["seed"]) for r in provider.requests} == {(0.3, 7)}
    assert not caplog.records  # such as of a retry on a dead connection


async def test_internal_calls_reach_no_stream(serve, till):
    provider = serve(lambda m: "SUMMARY" if "Summarize" in m[0].text else obey(m))
    graph = till.agent(provider.model().with_config(tags=["mine"]), summarize_at=2)
    await talk(graph, "one")
    events = [e async for e in graph.astream_events(say("two"), on(), version="v2")]
    assert "Summarize" in last_request(provider)
    assert [e["event"] for e in events].count("on_chat_model_start") == 1
