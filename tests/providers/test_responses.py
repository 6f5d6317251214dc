import pytest

from tests.providers.kit import first, last_request, talk
from tests.support.mock_provider import Reply
from tests.support.talk import answer, on, say


@pytest.fixture
def provider(serve):
    return serve(profile="responses")


def kinds(request):
    return [item.get("role", item["type"]) for item in request["input"]]


@pytest.mark.parametrize("options", [{}, {"store": True}, {"output_version": "v1"}])
async def test_history_is_replayed_with_its_reasoning(options, provider, stream, till):
    await talk(till.agent(provider.model(**options)), "!look", stream)
    await talk(till.agent(provider.model(**options)), "next", stream)
    request = provider.requests[-1]
    assert kinds(request) == [
        *("system", "user", "reasoning", "function_call", "function_call_output"),
        *("reasoning", "assistant", "user"),
    ]
    assert request["store"] is ("store" in options) and "previous_response_id" not in request
    assert provider.rejections == []


async def test_reasoning_with_no_successor_is_not_replayed(provider, stream, till):
    provider.reply = first(Reply(""))
    graph = till.agent(provider.model())
    await talk(graph, "one", stream)
    assert await talk(graph, "two", stream) == "echo: two"
    assert provider.rejections == []


async def test_reasoning_that_can_no_longer_be_read_is_left_out(provider, till):
    graph = till.agent(provider.model())
    await talk(graph, "!look")
    provider.responses.secret = "another organisation's"
    assert await talk(graph, "two") == "echo: two"
    assert await talk(graph, "three") == "echo: three"
    assert len(provider.rejections) == 1
    assert kinds(provider.requests[-1]).count("reasoning") == 1


@pytest.mark.parametrize(
    ("options", "settings"),
    [({}, {"chain_responses": True}), ({"use_previous_response_id": True}, {})],
)
async def test_a_chain_sends_only_what_is_new(options, settings, provider, stream, till):
    await talk(till.agent(provider.model(**options), **settings), "!look", stream)
    await talk(till.agent(provider.model(**options), **settings), "next", stream)
    assert [kinds(r) for r in provider.requests] == [["user"], ["function_call_output"], ["user"]]
    assert {request["instructions"] for request in provider.requests} == {"Be brief."}
    assert provider.rejections == []


async def test_a_chain_that_the_provider_forgot_is_replayed(provider, stream, till):
    graph = till.agent(provider.model(), chain_responses=True)
    await talk(graph, '!look {"what": "x"}', stream)
    provider.responses.stored.clear()
    assert await talk(graph, "two", stream) == "echo: two"
    assert "saw x" in last_request(provider) and len(provider.rejections) == 1
    await talk(graph, "three", stream)
    assert kinds(provider.requests[-1]) == ["user"]


async def test_a_compaction_breaks_the_chain(provider, till):
    graph = till.agent(provider.model(), chain_responses=True, summarize_at=4)
    for text in ("one", "two", "three"):
        await talk(graph, text)
    request = provider.requests[-1 if "instructions" in provider.requests[-1] else -2]
    assert kinds(request) == ["user", "reasoning", "assistant", "user"]
    assert "Summary" in request["instructions"] and "previous_response_id" not in request
    assert provider.rejections == []


async def test_a_fork_breaks_the_chain(provider, till):
    graph = till.agent(provider.model(), chain_responses=True)
    await talk(graph, "one")
    earlier = (await graph.aget_state(on())).config
    await talk(graph, "two")
    assert answer(await graph.ainvoke(say("other"), earlier)) == "echo: other"
    assert "previous_response_id" not in provider.requests[-1]
    assert "two" not in last_request(provider) and provider.rejections == []


async def test_a_chain_survives_calls_that_had_to_be_mended(provider, till):
    repeated = Reply(calls=[("same", "look", "{}"), ("same", "look", "{}")])
    provider.reply = first(repeated, Reply(calls=[("c", "look", '{"what"')]))
    assert "invalid" in await talk(till.agent(provider.model(), chain_responses=True), "go")
    assert provider.rejections == []
