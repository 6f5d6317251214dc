import json

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from agent import ConfigurationError, Settings, build_agent, effect
from agent.errors import ContextTooLong
from agent.journal.messages import Stored
from agent.journal.state import ThreadState
from agent.memory.notes import Notes
from agent.memory.prompts import Prompts
from agent.memory.tokens import count_tokens, message_tokens
from agent.memory.window import grouped, outgrown
from tests.support.models import FunctionModel, calls, check_history, obey
from tests.support.talk import answer, on, say, transcript

texts = st.builds(
    str.__mul__,
    st.sampled_from(["word ", "订单退款", '{"k": "1\\n"}', "😀", " ", "A1-"]),
    st.sampled_from([0, 1, 5, 40, 300, 5000]),
)


@st.composite
def histories(draw):
    """Whole turns, and one that waits for the model."""
    messages = []
    for turn in reversed(range(draw(st.integers(1, 5)))):
        if draw(st.integers(0, 4)) == 0:
            messages.append(SystemMessage(draw(texts)))
        messages.append(HumanMessage(f"q{turn} " + draw(texts), id=f"q{turn}"))
        for _ in range(draw(st.sampled_from([0, 1, 2, 9]))):
            reply = calls(*[("f", {"a": draw(texts)})] * draw(st.sampled_from([1, 1, 3, 12])))
            result = draw(texts)
            messages += [
                reply,
                *(ToolMessage(result, tool_call_id=c["id"]) for c in reply.tool_calls),
            ]
        if turn:
            messages.append(AIMessage(draw(texts)))
    return [Stored(seq, message) for seq, message in enumerate(messages, 1)]


def size(request):
    return sum(map(message_tokens, request))


@examples(max_examples=200)
@given(histories(), texts, texts, st.sampled_from([200, 333, 1000, 4000, 64_000]))
def test_every_request_is_valid_fits_and_holds_the_question(window, summary, profile, budget):
    state = ThreadState("t", window=window, summary=summary)
    request = Prompts("Be kind.", []).request(state, Notes(budget), profile)

    check_history(request)
    assert size(request) <= budget
    assert request[0].text.startswith("Be kind.")
    assert isinstance(request[1], HumanMessage)
    assert not any(isinstance(message, SystemMessage) for message in request[1:])
    question = next(stored.message for stored in window if stored.message.id == "q0")
    [shown] = [message for message in request if message.id == "q0"]
    assert shown.text.startswith("q0 ")
    if message_tokens(question) <= 37:
        assert shown == question


@given(histories(), st.integers(1, 30), st.sampled_from([10, 500, 50_000]))
def test_a_summary_leaves_a_valid_short_window_with_the_question(window, keep, keep_tokens):
    window = [*window, Stored(len(window) + 1, AIMessage("done"))]
    groups = grouped(window, [message_tokens(stored.message) for stored in window])
    gone = {stored.seq for group in outgrown(groups, keep, keep_tokens) for stored in group.members}
    kept = [m for seq, m in window if seq not in gone and not isinstance(m, SystemMessage)]

    check_history(kept)
    assert len(kept) <= max(keep, 2)
    assert isinstance(kept[0], HumanMessage)
    assert "q0" in [message.id for message in kept]


def test_chinese_costs_at_least_a_token_a_character():
    assert 100 <= count_tokens("请帮我退款" * 20) <= 150
    assert 20 <= count_tokens("please refund my order " * 5) <= 30


@effect("read")
def dump(chars: int):
    """Return a long text."""
    return "START " + "lorem ipsum " * (chars // 12) + " END"


def agent_with(sqlite_url, model, utility=None, **settings):
    utility = utility or FunctionModel(lambda _: "a summary")
    settings = Settings(database_url=sqlite_url, **settings)
    return build_agent(model, [dump], settings=settings, utility_model=utility)


def dumps(*sizes):
    return " then ".join(f"!dump {json.dumps({'chars': chars})}" for chars in sizes)


@pytest.mark.parametrize("summarize_at, budget", [(2, 600), (7, 1500), (40, 3000), (12, 64_000)])
async def test_requests_fit_through_a_whole_conversation(sqlite_url, summarize_at, budget):
    model = FunctionModel(
        lambda m: calls(("dump", {"chars": 3000})) if m[-1].type == "human" else "ok"
    )
    utility = FunctionModel(lambda _: "a summary")
    graph = agent_with(sqlite_url, model, utility, summarize_at=summarize_at, context_tokens=budget)
    for turn in range(12):
        state = await graph.ainvoke(say(f"问题 {turn}"), on())
        assert f"问题 {turn}" in [message.text for message in model.requests[-1]]
        assert len(state["messages"]) <= summarize_at
    assert max(map(size, model.requests + utility.requests)) <= budget
    assert state["summary"] == "a summary"


async def test_a_result_past_the_budget_is_a_marked_excerpt_and_is_kept_whole(sqlite_url):
    model = FunctionModel()
    graph = agent_with(sqlite_url, model, context_tokens=2000)
    await graph.ainvoke(say(dumps(1_000_000)), on())

    seen = model.requests[-1][-1].text
    assert seen.startswith("START") and seen.endswith("END") and "characters left out" in seen
    assert 1000 < size(model.requests[-1]) <= 2000
    assert (await transcript(graph))[2] == dump.invoke({"chars": 1_000_000})


async def test_a_long_turn_keeps_its_calls_in_view_and_is_compacted_after(sqlite_url):
    model = FunctionModel()
    graph = agent_with(sqlite_url, model, context_tokens=6000)
    question = dumps(*[5000] * 30)
    state = await graph.ainvoke(say(question), on())

    assert len(model.requests) == 31  # the model counts its calls, so none was out of view
    assert max(map(size, model.requests)) <= 6000
    assert state["messages"][0].text == question and len(state["messages"]) <= 20
    check_history(state["messages"])


async def test_calls_that_must_be_left_out_are_named(sqlite_url):
    model = FunctionModel(
        lambda _: calls(("dump", {"chars": 500})) if len(model.requests) < 26 else "done"
    )
    await agent_with(sqlite_url, model, context_tokens=1000).ainvoke(say("go"), on())
    in_view = sum(isinstance(message, ToolMessage) for message in model.requests[-1])
    assert f"dump ({25 - in_view})" in model.requests[-1][0].text


async def test_a_refusal_for_size_is_retried_once_with_less_and_then_compacts(sqlite_url):
    def small_model(messages):
        if size(messages) > 2000:
            raise ContextTooLong("too long")
        return "ok"

    model = FunctionModel(small_model)
    graph = agent_with(sqlite_url, model)
    for turn in range(8):
        state = await graph.ainvoke(say(f"{turn} " + "words " * 200), on())
        assert answer(state) == "ok"
    assert len(model.requests) == 9
    assert state["summary"] == "a summary"


@pytest.mark.parametrize(
    "refusal",
    [
        "This model's maximum context length is 4096 tokens. However, you requested 50000 tokens",
        "request (50000 tokens) exceeds the available context size (4096 tokens)",
    ],
)
async def test_a_limit_that_the_provider_names_is_met_in_one_retry(sqlite_url, refusal):
    def small_model(messages):
        if size(messages) > 4096:
            raise ContextTooLong(refusal)
        return obey(messages)

    state = await agent_with(sqlite_url, FunctionModel(small_model)).ainvoke(
        say(dumps(200_000)), on()
    )
    assert answer(state).endswith("END")


def test_a_request_never_ends_with_the_assistant():
    window = [Stored(1, HumanMessage("pay")), Stored(2, AIMessage("I cannot tell if it worked."))]
    request = Prompts(None, []).request(ThreadState("t", window=window), Notes(1000), "")
    assert [message.type for message in request] == ["human", "ai", "human"]


async def test_a_refusal_of_a_short_thread_does_not_cut_later_messages(sqlite_url):
    def refuse_once(messages):
        if len(model.requests) == 1:
            raise ContextTooLong("too long")
        return obey(messages)

    model = FunctionModel(refuse_once)
    graph = agent_with(sqlite_url, model)
    await graph.ainvoke(say("hi"), on())
    assert answer(await graph.ainvoke(say("word " * 900), on())) == "echo: " + "word " * 900


async def test_a_second_refusal_is_the_callers_error(sqlite_url):
    def refuse(_):
        raise ContextTooLong("too long")

    model = FunctionModel(refuse)
    with pytest.raises(ContextTooLong):
        await agent_with(sqlite_url, model).ainvoke(say("hi"), on())
    assert len(model.requests) == 2


async def test_a_prompt_that_fills_the_budget_is_named_as_the_cause(sqlite_url):
    graph = agent_with(sqlite_url, FunctionModel(), context_tokens=500, system_prompt="rule " * 900)
    with pytest.raises(ConfigurationError, match="context_tokens=500"):
        await graph.ainvoke(say("hi"), on())


def test_keeping_more_than_the_window_holds_is_refused():
    with pytest.raises(ConfigurationError, match="less than summarize_at"):
        Settings(summarize_at=10, keep_messages=10)
