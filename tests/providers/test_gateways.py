"""What gateways and local servers put on the wire, byte for byte."""

import json

import httpx2
import pytest
from langchain_openai import ChatOpenAI

from agent import ModelError
from tests.providers.kit import stored, talk
from tests.support.talk import on, say


def choice(finish=None, **fields):
    return {"id": "r", "model": "m", "choices": [{"index": 0, "finish_reason": finish, **fields}]}


def delta(finish=None, **fields):
    return choice(finish, delta={"role": "assistant", **fields})


def pay(arguments, call_id="c"):
    function = {"name": "pay", "arguments": arguments}
    return delta(tool_calls=[{"index": 0, "id": call_id, "type": "function", "function": function}])


def gateway(*replies, **options):
    """Each reply is a status and a body, or a stream's events. After them, it says "done"."""
    waiting = list(replies)

    def respond(request):
        done = (200, choice("stop", message={"role": "assistant", "content": "done"}))
        if json.loads(request.content).get("stream"):
            done = [delta("stop", content="done")]
        reply = waiting.pop(0) if waiting else done
        if isinstance(reply, tuple):
            return httpx2.Response(reply[0], json=reply[1])
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in reply)
        return httpx2.Response(200, text=events, headers={"Content-Type": "text/event-stream"})

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
    return ChatOpenAI(
        model="m", api_key="k", base_url="http://127.0.0.1/v1", http_async_client=client, **options
    )


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("agent.providers.openai_caller._FIRST_PAUSE_SECONDS", 0.001)


@pytest.mark.parametrize("labels", [("length", "length"), ("length", "stop"), ("stop", "length")])
async def test_a_call_at_the_limit_never_runs_when_the_finish_comes_twice(labels, till):
    graph = till.agent(gateway([pay('{"cents": 12}'), *map(delta, labels)]))
    await talk(graph, "go", stream=True)
    assert till.paid == []
    assert (await stored(graph))[0].response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize("opening", [pay("{}"), pay('{"cents": 7}'), pay("", "another id")])
async def test_a_call_that_is_streamed_afresh_runs_once(opening, till):
    model = gateway([opening, pay('{"cents": 7}'), delta("tool_calls")])
    await talk(till.agent(model), "go", stream=True)
    assert till.paid == [7]


async def test_running_totals_of_usage_are_not_added_up(till):
    totals = [{"prompt_tokens": 90, "completion_tokens": n, "total_tokens": 90 + n} for n in (1, 2)]
    events = [delta(content="a"), delta("stop", content="b")]
    graph = till.agent(gateway([e | {"usage": u} for e, u in zip(events, totals, strict=True)]))
    await talk(graph, "go", stream=True)
    assert (await stored(graph))[0].usage_metadata["total_tokens"] == 92


@pytest.mark.parametrize(
    "fault",
    [
        (200, {"error": {"message": "Provider returned error", "code": 502}}),
        (200, {"choices": []}),
        (200, choice("tool_calls", message={"role": "assistant", "content": None})),
        (429, {"error": {"message": "Too many tokens, please wait before trying again."}}),
        [{"error": {"message": "Overloaded", "type": "overloaded_error"}}],
        [delta("error", content="You owe 12"), delta("error")],
    ],
    ids=["error in a 200", "no choice", "lost calls", "token rate", "overloaded", "error twice"],
)
async def test_passing_faults_in_disguise_are_retried(fault, till):
    is_stream = isinstance(fault, list)
    model = gateway(fault) if is_stream else gateway(fault, fault)
    assert await talk(till.agent(model), "go", is_stream) == "done"


@pytest.mark.filterwarnings("ignore:.*v3")
async def test_an_empty_stream_is_retried_in_a_stream_of_events(till):
    graph = till.agent(gateway([]))
    async for _ in await graph.astream_events(say("go"), on(), version="v3"):
        pass
    assert (await stored(graph))[-1].text == "done"


def response(status, *parts, **fields):
    output = [{"type": "message", "id": "m", "role": "assistant", "content": parts}]
    return 200, {"id": "r", "model": "m", "status": status, "output": output, **fields}


async def test_a_rate_limit_within_a_responses_stream_is_retried(till):
    limit = [{"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}]
    wrong_key = (401, {"error": {"message": "The second request."}})
    with pytest.raises(ModelError, match="second request"):
        await talk(till.agent(gateway(limit, wrong_key, use_responses_api=True)), "go", stream=True)


@pytest.mark.parametrize("output_version", ["responses/v1", "v1"])
async def test_failed_responses_are_retried_and_a_refusal_is_the_answer(output_version, till):
    model = gateway(
        response("failed", error={"code": "server_error", "message": "Try again."}),
        response("cancelled", {"type": "output_text", "text": "You owe 12", "annotations": []}),
        response("completed", {"type": "refusal", "refusal": "I cannot help with that."}),
        use_responses_api=True,
        output_version=output_version,
    )
    assert await talk(till.agent(model), "go") == "I cannot help with that."
