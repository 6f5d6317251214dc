import asyncio
import itertools
import threading

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from agent import Settings, build_agent, effect
from agent.errors import ContextTooLong, OutcomeUnknown
from agent.memory.tokens import count_tokens, message_tokens
from tests.support.models import FunctionModel, calls
from tests.support.talk import answer, on, say, transcript


def small(url, utility, model=None, tools=(), **settings):
    settings = Settings(database_url=url, **{"summarize_at": 8, "keep_messages": 4} | settings)
    return build_agent(model or FunctionModel(), tools, settings=settings, utility_model=utility)


async def talk(graph, turns):
    for turn in turns:
        state = await graph.ainvoke(say(f"message {turn}"), on())
    return state


def held_until(event):
    async def write(_):
        while not event.is_set():
            await asyncio.sleep(0.005)
        return "a late summary"

    return FunctionModel(write)


async def test_by_default_forty_messages_become_a_summary_and_twenty(database_url):
    model, utility = FunctionModel(), FunctionModel(lambda _: "the gist")
    settings = Settings(database_url=database_url)
    graph = build_agent(model, settings=settings, utility_model=utility)
    assert len((await talk(graph, range(19)))["messages"]) == 38 and not utility.requests

    state = await talk(graph, [19])
    assert (len(state["messages"]), state["summary"]) == (20, "the gist")
    asked = utility.requests[0][-1].text
    assert "message 9" in asked and "message 10" not in asked
    # A small model answers a request that ends with the conversation, and summarises nothing.
    assert asked.splitlines()[-1].startswith("Summarize")

    await talk(build_agent(model, settings=settings, utility_model=utility), range(20, 30))
    assert "the gist" in model.requests[20][0].text
    assert "the gist" in utility.requests[1][-1].text
    assert len(await transcript(graph)) == 60


async def test_between_compactions_each_request_starts_with_the_one_before(sqlite_url):
    model, numbers = FunctionModel(), itertools.count()
    utility = FunctionModel(lambda _: f"summary {next(numbers)}")
    await talk(small(sqlite_url, utility, model, summarize_at=12), range(17))
    changes = sum(b[: len(a)] != a for a, b in itertools.pairwise(model.requests))
    assert changes == len(utility.requests) == 3


def fail(_):
    raise RuntimeError("down")


@pytest.mark.parametrize(
    "broken",
    [
        fail,
        lambda _: " \n",
        lambda _: "{}",
        lambda _: "<think>First I should",
        lambda _: calls("recall"),
        lambda _: AIMessage("The user wan", response_metadata={"finish_reason": "length"}),
        lambda _: AIMessage("The user wan", response_metadata={"stop_reason": "max_tokens"}),
    ],
)
async def test_a_bad_summary_changes_nothing_and_is_tried_again(sqlite_url, broken, caplog):
    utility = FunctionModel(broken)
    graph = small(sqlite_url, utility)
    state = await talk(graph, range(4))
    assert len(state["messages"]) == 8 and "summary" not in state
    assert "summary.failed" in caplog.text

    utility.function = lambda _: "the gist"
    assert (await talk(graph, [4]))["summary"] == "the gist"


async def test_a_model_that_keeps_failing_is_not_asked_on_every_turn(sqlite_url):
    model, utility = FunctionModel(), FunctionModel(fail)
    await talk(small(sqlite_url, utility, model, context_tokens=500), range(30))
    assert len(utility.requests) < 15
    assert sum(map(message_tokens, model.requests[-1])) <= 500
    assert "left out" in model.requests[-1][0].text


async def test_a_wordy_summary_is_rewritten_and_then_bounded(sqlite_url):
    utility = FunctionModel(lambda _: "wordy " * 5000)
    state = await talk(small(sqlite_url, utility, summary_tokens=100), range(4))
    assert len(utility.requests) == 2
    assert count_tokens(state["summary"]) <= 100 and "left out" in state["summary"]


async def test_a_slow_summary_holds_up_nobody_and_lands_later(database_url):
    release = threading.Event()
    utility = held_until(release)
    graph = small(database_url, utility, summary_wait_seconds=0.01)
    assert len((await talk(graph, range(6)))["messages"]) == 12
    release.set()
    await graph.memory.settle()

    values = (await graph.aget_state(on())).values
    assert (values["summary"], len(utility.requests)) == ("a late summary", 1)
    assert [m.text for m in values["messages"][::2]] == [f"message {n}" for n in range(2, 6)]


async def test_a_summary_that_lands_inside_a_turn_does_not_disturb_it(sqlite_url):
    release = threading.Event()

    @effect("read")
    async def wait():
        """Let the summary land."""
        release.set()
        await graph.memory.settle()
        return "waited"

    graph = small(sqlite_url, held_until(release), tools=[wait], summary_wait_seconds=0)
    await talk(graph, range(4))
    state = await graph.ainvoke(say("!wait"), on())
    assert (answer(state), state["summary"]) == ("results: waited", "a late summary")


async def test_a_summary_of_a_discarded_branch_is_dropped(sqlite_url):
    release = threading.Event()
    graph = small(sqlite_url, held_until(release), summary_wait_seconds=0)
    await talk(graph, [0])
    early = (await graph.aget_state(on())).config
    await talk(graph, range(1, 4))
    await graph.ainvoke(say("another way"), early)
    release.set()
    await graph.memory.settle()

    values = (await graph.aget_state(on())).values
    assert "summary" not in values and len(values["messages"]) == 4


async def test_of_two_summaries_of_one_range_only_the_first_counts(sqlite_url):
    release = threading.Event()
    slow = small(sqlite_url, held_until(release), summary_wait_seconds=0)
    await talk(slow, range(4))
    state = await talk(small(sqlite_url, FunctionModel(lambda _: "first")), [4])
    release.set()
    await slow.memory.settle()
    assert (await slow.aget_state(on())).values == state


async def test_no_internal_call_reaches_the_stream(sqlite_url):
    graph = small(sqlite_url, FunctionModel(lambda _: "INTERNAL"), summarize_at=5)
    await talk(graph, range(2))
    streamed = [m.text async for m, _ in graph.astream(say("hi"), on(), stream_mode="messages")]
    assert streamed == ["echo: hi"]
    assert (await graph.aget_state(on())).values["summary"] == "INTERNAL"


@pytest.mark.parametrize("budget, provider_limit", [(2000, 2000), (64_000, 1000)])
async def test_a_backlog_is_summarised_in_steps_that_miss_nothing(
    sqlite_url, budget, provider_limit
):
    read = []

    def write(messages):
        if sum(map(message_tokens, messages)) > provider_limit:
            raise ContextTooLong("too long")
        read.append(messages[-1].text)
        return "the gist"

    graph = small(sqlite_url, FunctionModel(write), context_tokens=budget)
    history = [
        kind(f"note {n}. " + "filler " * 30)
        for n in range(50)
        for kind in (HumanMessage, AIMessage)
    ]
    await graph.ainvoke({"messages": [*history, HumanMessage("hi")]}, on())
    await graph.memory.settle()
    assert len((await graph.aget_state(on())).values["messages"]) == 4
    assert all(f"user: note {n}." in "".join(read) for n in range(49))


async def test_a_clients_instructions_and_a_call_in_doubt_outlive_summaries(sqlite_url):
    def pay():
        """Pay."""
        raise OutcomeUnknown("no reply")

    model = FunctionModel()
    graph = small(sqlite_url, FunctionModel(lambda _: "the gist"), model, [pay])
    await graph.ainvoke({"messages": [SystemMessage("Speak French."), HumanMessage("!pay")]}, on())
    await talk(graph, range(9))
    system = model.requests[-1][0].text
    assert "Speak French." in system and "pay({}) was started earlier" in system


async def test_a_keyless_stand_in_is_never_asked_for_a_summary(sqlite_url):
    class StandIn(FunctionModel):
        is_language_model: bool = False

    model = StandIn()
    state = await talk(small(sqlite_url, None, model), range(4))
    assert len(model.requests) == 4
    assert state["summary"].startswith("[Not a summary") and "message 1" in state["summary"]
