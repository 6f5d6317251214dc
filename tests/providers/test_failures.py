import email.utils
import json
import threading
import time
import traceback
from dataclasses import replace
from types import SimpleNamespace

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage

from agent import ModelError, Settings
from agent.errors import ContextTooLong
from agent.providers import Chat, filtered_ids, openai_caller
from agent.providers.streams import BREAK_NOTICE
from tests.providers.kit import first, last_request, stored, streamed, talk
from tests.support.mock_provider import Failure, Reply
from tests.support.models import FunctionModel, obey
from tests.support.servers import free_port
from tests.support.talk import answer, say

HELLO = [HumanMessage("hi")]
BOTH_APIS = pytest.mark.parametrize("profile", ["openai", "responses"])


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits between attempts, which take no time here."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    stand_in = SimpleNamespace(sleep=sleep, timeout=openai_caller.asyncio.timeout)
    monkeypatch.setattr(openai_caller, "asyncio", stand_in)
    return asked


@BOTH_APIS
async def test_passing_faults_are_retried(profile, stream, serve, till, pauses):
    faults = [Failure(429, headers={"Retry-After": "7"}), Failure(503), Reply("x", drop_after=1)]
    provider = serve(first(*faults), profile=profile)
    assert await talk(till.agent(provider.model()), "hi", stream) == "echo: hi"
    assert provider.count == 4
    assert pauses[0] == 7 and len(pauses) == 3


async def test_retry_after_may_be_a_date(serve, pauses):
    date = email.utils.formatdate(time.time() + 50, usegmt=True)
    provider = serve(first(Failure(503, headers={"Retry-After": date})))
    await Chat(provider.model(), Settings()).ask(HELLO)
    assert 20 < pauses[0] <= 50


@pytest.mark.parametrize(("options", "count"), [({}, 4), ({"max_retries": 1}, 2)])
async def test_one_layer_retries_and_the_turn_is_kept(options, count, serve, till):
    provider = serve(lambda messages: Failure(500))
    graph = till.agent(provider.model(**options))
    with pytest.raises(ModelError, match="HTTP 500"):
        await talk(graph, "hi")
    assert provider.count == count
    provider.reply = obey
    assert await talk(graph, None) == "echo: hi"


@pytest.mark.parametrize(
    ("options", "reply", "words"),
    [
        ({"api_key": "a-wrong-secret"}, None, "refused the API key"),
        ({"model": "no-such-model"}, None, "no model named 'no-such-model'"),
        ({}, Failure(429, "You exceeded your quota.", "insufficient_quota"), "no credit left"),
        ({}, Failure(429, headers={"Retry-After": "3600"}), "a wait of 3600 s"),
        ({}, Failure(400, "No.\x1b[2J"), r"HTTP 400.*No\.\\x1b"),
        ({}, Reply(reasoning="Hm.", finish="length"), "before its first word"),
    ],
)
async def test_lasting_faults_fail_at_once_in_plain_words(
    options, reply, words, stream, serve, till
):
    provider = serve(lambda messages: reply)
    with pytest.raises(ModelError, match=words) as caught:
        await talk(till.agent(provider.model(**options)), "hi", stream)
    assert provider.count == 1
    assert "wrong-secret" not in "".join(traceback.format_exception(caught.value))


async def test_an_unreachable_server_is_named_without_its_password(serve):
    port = free_port()
    model = serve().model(base_url=f"http://ann:hunter2@127.0.0.1:{port}/v1")
    with pytest.raises(ModelError, match=rf"^The connection to 127\.0\.0\.1:{port} failed"):
        await Chat(model, Settings()).ask(HELLO)


async def test_a_silent_server_meets_the_deadline(serve):
    done = threading.Event()
    provider = serve(lambda messages: str(done.wait(30)))
    with pytest.raises(ModelError, match="model_timeout_seconds"):
        await Chat(provider.model(), Settings(model_timeout_seconds=0.1)).ask(HELLO)
    done.set()


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "Too much.", "context_length_exceeded"),
        Failure(400, "This model's maximum context length is 65536 tokens."),
        Failure(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        Failure(400, "Range of input length should be [1, 30720]"),
        Failure(413),
    ],
)
async def test_too_long_is_told_apart(failure, serve):
    provider = serve(lambda messages: failure)
    with pytest.raises(ContextTooLong):
        await Chat(provider.model(), Settings()).ask(HELLO)
    assert provider.count == 1


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyError("x"), KeyError), (ContextOverflowError(), ContextTooLong)]
)
async def test_errors_of_other_models(error, raised):
    def fail(messages):
        raise error

    model = FunctionModel(fail)
    with pytest.raises(raised):
        await Chat(model, Settings()).ask(HELLO)
    assert len(model.requests) == 1


@BOTH_APIS
@pytest.mark.parametrize("cleanly", [False, True])
@pytest.mark.parametrize("second", ["The order has shipped today.", "It left today."])
async def test_a_dropped_stream_leaves_no_garbled_answer(profile, cleanly, second, serve, till):
    dropped = Reply("The order has shipped today.", drop_after=6, drop_cleanly=cleanly)
    provider = serve(first(dropped, second), profile=profile)
    chunks, state = await streamed(till.agent(provider.model()), say("hi"))
    assert answer(state) == second
    assert "".join(c.text for c in chunks if c.id == state["messages"][-1].id) == second
    read, notice, after = "".join(chunk.text for chunk in chunks).partition(BREAK_NOTICE)
    assert (after if notice else read) == second
    assert bool(notice) == (second != dropped.text)


@BOTH_APIS
async def test_a_call_in_a_dropped_stream_never_runs(profile, serve, till):
    call = [("c", "pay", '{"cents": 1250}')]
    replies = first(Reply(calls=call, drop_after=5, drop_cleanly=True), Reply(calls=call))
    await talk(till.agent(serve(replies, profile=profile).model()), "go", stream=True)
    assert till.paid == [1250]


@pytest.mark.parametrize("events", [0, 2])
async def test_a_server_whose_streams_never_finish_is_asked_unstreamed(events, serve, till):
    def reply(messages):
        is_stream = provider.requests[-1]["stream"]
        whole = Reply.of(obey(messages))
        return replace(whole, drop_after=events, drop_cleanly=True) if is_stream else whole

    provider = serve(reply)
    chunks, _ = await streamed(till.agent(provider.model()), say("!pay"))
    assert "".join(chunk.text for chunk in chunks) == "results: paid 1"
    assert till.paid == [1]


def censor(messages):
    is_risky = any("forbidden" in message.text for message in messages)
    return Failure(400, "Content Exists Risk") if is_risky else obey(messages)


async def test_a_filtered_result_does_not_ruin_the_thread(stream, serve, till):
    provider = serve(censor, profile="deepseek")
    graph = till.agent(provider.model())
    await talk(graph, '!look {"what": "enif"}', stream)
    assert "withheld" in await talk(graph, '!look {"what": "neddibrof"}', stream)

    count = provider.count
    assert await talk(till.agent(provider.model()), "next", stream) == "echo: next"
    assert provider.count == count + 1 and "saw fine" in last_request(provider)
    messages = await stored(graph)
    assert [m.text for m in messages if m.id in filtered_ids(messages)] == ["saw forbidden"]

    other = serve()
    await talk(till.agent(other.model()), "and you?")
    assert "saw forbidden" in last_request(other)


async def test_an_old_result_that_a_new_provider_filters(serve, till):
    await talk(till.agent(serve().model()), '!look {"what": "neddibrof"}')
    provider = serve(lambda m: censor([x for x in m if x.type != "ai"]), profile="deepseek")
    assert await talk(till.agent(provider.model()), "next") == "echo: next"


async def test_a_filtered_user_message_fails_its_own_turn_alone(serve, till):
    graph = till.agent(serve(censor, profile="deepseek").model())
    with pytest.raises(ModelError, match="content filter"):
        await talk(graph, "forbidden")
    assert await talk(graph, "sorry") == "echo: sorry"


async def test_a_refused_image_fails_its_own_turn_alone(serve, till):
    provider = serve(profile="deepseek")
    graph = till.agent(provider.model())
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(ModelError, match="image_url"):
        await talk(graph, [{"type": "text", "text": "see this"}, image])
    assert await talk(graph, "sorry") == "echo: sorry"
    assert "see this" in json.dumps(provider.requests[-1])


async def test_a_filtered_result_does_not_stop_summaries(serve, till):
    provider = serve(censor, profile="deepseek")
    graph = till.agent(provider.model(), summarize_at=4, keep_messages=2, summary_wait_seconds=30)
    for text in ('!look {"what": "neddibrof"}', "two", "three"):
        await talk(graph, text)
    assert "Summary of this conversation" in json.dumps(provider.requests)
