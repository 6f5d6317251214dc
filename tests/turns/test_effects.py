"""The effects table, and what the model hears of a call that goes wrong."""

import asyncio
import threading

import httpx
import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from pydantic import BaseModel, field_validator

from agent import (
    ConfigurationError,
    Outcome,
    OutcomeUnknown,
    StaleDecision,
    ThreadBusy,
    TurnLost,
    TurnTimeout,
    build_agent,
    current_call,
    effect,
)
from tests.support.models import FunctionModel, obey
from tests.support.talk import answer, decide, eventually, on, say, statuses, transcript


@pytest.mark.parametrize("name", ["look", "ticket"])
async def test_a_repeatable_call_runs_again_with_the_same_key(world, graph, name):
    await world.abandon(graph.ainvoke(say(f"!{name}"), on()), inside=name)
    assert answer(await graph.ainvoke(None, on())) == f"results: {name} 0"
    first, second = world.runs[name]
    assert first == second
    assert (await graph.calls.list())[0].attempts == 2


async def test_a_tool_is_once_unless_it_says_otherwise(world, sqlite_url):
    @tool
    async def plain():
        """No effect is declared."""
        world.stalled.set()
        await asyncio.sleep(60)

    graph = world.agent(sqlite_url, extra_tools=[plain])
    await world.abandon(graph.ainvoke(say("!plain"), on()), inside="plain")
    assert "outcome is unknown" in answer(await graph.ainvoke(None, on()))
    assert await statuses(graph) == ["in_doubt"]


@pytest.mark.parametrize(
    ("finding", "status"),
    [
        (Outcome.happened("receipt 7"), "done"),
        (Outcome.did_not_happen(), "in_doubt"),
        (Outcome.unknown(), "in_doubt"),
        (True, "in_doubt"),
    ],
)
@pytest.mark.parametrize("then", [None, say("next")])
async def test_only_happened_settles_a_call(world, graph, finding, status, then):
    world.finding = finding
    await world.abandon(graph.ainvoke(say("!charge"), on()), inside="charge")
    await graph.ainvoke(then, on())
    assert await statuses(graph) == [status]
    assert ("receipt 7" in await transcript(graph)) == (status == "done")
    assert world.count("charge") == 1


async def test_repeating_an_unresolved_call_needs_an_operator(world, any_graph):
    await world.abandon(any_graph.ainvoke(say('!mail {"n": 1}'), on()), inside="mail")
    state = await any_graph.ainvoke(say('!mail {"n": "1"}'), on())
    [request] = state["__interrupt__"][0].value["action_requests"]
    assert request["approver"] == "operator"
    assert "in_doubt" in request["description"]
    assert world.count("mail") == 1
    await any_graph.ainvoke(decide("approve"), on())
    await any_graph.ainvoke(say('!mail {"n": 2}'), on())
    assert await statuses(any_graph) == ["in_doubt", "done", "done"]


async def test_the_guard_outlives_the_window_and_the_process(world, sqlite_url):
    graph = world.agent(sqlite_url, summarize_at=6, keep_messages=2)
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    for i in range(10):
        await graph.ainvoke(say(f"chat {i}"), on())
    assert "__interrupt__" in await world.agent(sqlite_url).ainvoke(say("!mail"), on())
    assert world.count("mail") == 1


async def test_a_twin_in_the_same_batch_is_guarded_too(world, graph):
    await world.abandon(graph.ainvoke(say("!mail & !mail"), on()), inside="mail")
    assert "__interrupt__" in await graph.ainvoke(None, on())
    assert world.count("mail") == 1


async def test_the_models_repeat_of_an_idempotent_call_inherits_its_key(world, graph):
    await world.abandon(graph.ainvoke(say("!ticket"), on()), inside="ticket")
    await graph.ainvoke(say("!ticket"), on())
    await graph.ainvoke(say("!ticket"), on())
    first, repeat, fresh = world.runs["ticket"]
    assert first == repeat != fresh
    assert await statuses(graph) == ["done", "done", "done"]


async def test_an_operator_resolves_a_call_and_the_model_is_told(world, any_graph):
    await world.abandon(any_graph.ainvoke(say("!mail"), on()), inside="mail")
    await any_graph.ainvoke(None, on())
    [doubted] = await any_graph.calls.list(needs_attention=True)
    running = await world.start(any_graph.ainvoke(say("!look"), on()), stall="look")
    resolved = await any_graph.calls.resolve(doubted.call_key[:8], happened=True, note="Id 77.")
    world.go_on()
    assert answer(await running) == "results: look 0"  # the live holder was not displaced
    assert (resolved.status, resolved.decided_by) == ("done", "local")
    assert "Id 77." in world.model.requests[-1][0].text
    assert await any_graph.calls.list(needs_attention=True) == []
    with pytest.raises(StaleDecision):
        await any_graph.calls.resolve(doubted.call_key, happened=False)


async def test_a_call_is_resolved_only_once_its_run_is_gone(world, any_graph):
    running = await world.start(any_graph.ainvoke(say("!mail"), on()), stall="mail")
    [call] = await any_graph.calls.list()
    assert await any_graph.calls.list(needs_attention=True) == []
    with pytest.raises(ThreadBusy):
        await any_graph.calls.resolve(call.call_key, happened=True)
    running.cancel()
    await asyncio.wait([running])
    assert await any_graph.calls.list(needs_attention=True) == [call]
    await any_graph.calls.resolve(call.call_key, happened=False)
    assert "did not take effect" in answer(await any_graph.ainvoke(None, on()))


async def test_reads_run_side_by_side_and_the_others_in_order(settings):
    together, order = asyncio.Barrier(3), []

    @effect("read", timeout=10)
    async def read(n: int):
        """Returns only when all three are running."""
        await together.wait()
        await asyncio.sleep(0.03 - n / 100)
        return n

    async def write(n: int):
        """Notes when it starts and ends."""
        order.append(n)
        await asyncio.sleep(0.01)
        order.append(n)
        return n

    graph = build_agent(FunctionModel(), [read, write], settings=settings)
    batch = " & ".join(f'!{"read" if n < 3 else "write"} {{"n": {n}}}' for n in range(5))
    assert answer(await graph.ainvoke(say(batch), on())) == "results: 0 | 1 | 2 | 3 | 4"
    assert order == [3, 3, 4, 4]
    assert (await transcript(graph))[2:7] == list("01234")


async def test_a_timed_out_sync_tool_has_its_late_result_recorded(settings):
    may_finish = threading.Event()

    @effect("once", timeout=0.05)
    def slow():
        """Outlasts its timeout."""
        may_finish.wait(30)
        return "receipt 9"

    model = FunctionModel()
    graph = build_agent(model, [slow], settings=settings)
    assert "timed out" in answer(await graph.ainvoke(say("!slow"), on()))
    assert await statuses(graph) == ["in_doubt"]
    may_finish.set()
    await eventually(lambda: graph.calls.list(status="done"))
    await graph.ainvoke(say("and?"), on())
    assert "receipt 9" in model.requests[-1][0].text


@pytest.mark.parametrize(("name", "status"), [("look", "failed"), ("ticket", "in_doubt")])
async def test_attempts_at_a_tool_that_always_times_out_are_bounded(
    world, sqlite_url, name, status
):
    graph = world.agent(sqlite_url, tool_timeout_seconds=0.2, tool_attempts=2)
    world.stalls = {name}
    assert "timed out" in answer(await graph.ainvoke(say(f"!{name}"), on()))
    assert (await statuses(graph), world.count(name)) == ([status], 2)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("no such order"), "failed"),
        (SystemExit("no such order"), "failed"),
        (ConnectionRefusedError("no such order"), "failed"),
        (httpx.ReadTimeout("no such order"), "in_doubt"),
        (OutcomeUnknown("no such order"), "in_doubt"),
    ],
)
async def test_an_exception_becomes_a_result(settings, error, status):
    def fail():
        """Raises."""
        raise error

    graph = build_agent(FunctionModel(), [fail], settings=settings)
    assert "no such order" in answer(await graph.ainvoke(say("!fail"), on()))
    assert await statuses(graph) == [status]


async def test_bad_calls_never_run_and_say_what_is_wrong(world, sqlite_url):
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    ran = []
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [
        StructuredTool(name=name, description=name, args_schema=s, func=lambda n: ran.append(n))
        for name, s in (("even", Even), ("raw", schema))
    ]
    graph = world.agent(sqlite_url, extra_tools=tools)
    batch = '!refund {"n": "x"} & !nope & !even {"n": 1} & !raw {"n": "x"} & !look'
    results = answer(await graph.ainvoke(say(batch), on())).split(" | ")
    hints = ["valid integer", "no tool named 'nope'", "must be even", "not of type", "look 0"]
    assert [hint in result for hint, result in zip(hints, results, strict=True)] == [True] * 5
    assert (ran, world.count("refund")) == ([], 0)


async def test_missing_repeated_and_unparsed_calls_each_get_their_own_result(world, graph):
    ids = [None, "", "same", "same", "x" * 500]
    reply = AIMessage(
        "",
        id="same-every-time",
        tool_calls=[{"name": "mail", "args": {"n": n}, "id": id} for n, id in enumerate(ids)],
        invalid_tool_calls=[{"name": "mail", "args": '{"n": 1', "id": "same", "error": None}],
    )
    world.model.function = lambda m: "done" if isinstance(m[-1], ToolMessage) else reply
    for _ in range(2):
        state = await graph.ainvoke(say("go"), on())
        assert [m.text for m in state["messages"][-7:-2]] == [f"mail {n}" for n in range(5)]
        assert "not a whole JSON object" in state["messages"][-2].text
    assert len(set(world.runs["mail"])) == world.count("mail") == 10
    assert len({message.id for message in state["messages"]}) == len(state["messages"])


async def test_a_long_result_is_cut_and_says_so(world, sqlite_url):
    graph = world.agent(
        sqlite_url,
        extra_tools=[tool("big", description="Big.")(lambda: "x" * 999)],
        max_result_chars=100,
    )
    assert answer(await graph.ainvoke(say("!big"), on())).endswith(
        "x" * 100 + "\n[Cut: the result had 999 characters.]"
    )


async def test_the_limit_on_rounds_ends_a_turn_cleanly(world, sqlite_url):
    graph = world.agent(sqlite_url, summarize_at=1000)
    endless = " then ".join(["!look"] * 60)
    assert "limit of 50" in answer(
        await graph.ainvoke(say(endless), on() | {"recursion_limit": 25})
    )
    assert world.count("look") == 50
    assert answer(await graph.ainvoke(say("!look"), on())) == "results: look 0"


async def test_a_turn_ends_at_its_deadline_and_can_be_resumed(world, sqlite_url):
    graph = world.agent(sqlite_url, turn_timeout_seconds=0.5)
    world.stalls = {"model"}
    with pytest.raises(TurnTimeout):
        await graph.ainvoke(say("hi"), on())
    world.go_on()
    assert answer(await world.agent(sqlite_url).ainvoke(None, on())) == "echo: hi"


async def test_a_result_is_not_taken_for_an_entry_that_has_been_closed(world, graph):
    running = await world.start(graph.ainvoke(say("!look"), on()), stall="look")
    assert await graph.threads.cancel("t")
    world.go_on()
    with pytest.raises(TurnLost):
        await running
    assert await statuses(graph) == ["cancelled"]
    assert len(world.model.requests) == 1


async def test_a_tool_knows_its_user_and_cannot_change_its_entry(settings):
    def who(tags: list[str]):
        """Says who is asking."""
        tags.append("changed")
        return current_call().user_id

    graph = build_agent(FunctionModel(), [who], settings=settings)
    await graph.ainvoke(say("hi"), on(user_id="ann"))
    assert answer(await graph.ainvoke(say('!who {"tags": []}'), on())) == "results: ann"
    assert (await graph.calls.list())[0].arguments == {"tags": []}


@pytest.mark.parametrize("metadata", [{"effect": "reed"}, {"approval": "boss"}, {"timeout": 0}])
def test_a_wrong_declaration_is_named_at_once(settings, metadata):
    wrong = StructuredTool.from_function(lambda: 1, name="w", description="W.", metadata=metadata)
    with pytest.raises(ConfigurationError, match="'w'"):
        build_agent(FunctionModel(), [wrong], settings=settings)


@pytest.mark.parametrize("kind", ["once", "idempotent"])
async def test_a_result_that_lands_while_the_model_thinks_does_not_lift_the_guard(settings, kind):
    may_finish, keys = threading.Event(), []

    @effect(kind, timeout=0.2)
    def pay():
        """Outlasts its first timeout."""
        keys.append(current_call().idempotency_key)
        may_finish.wait(30)

    async def reply(messages):
        if "unknown" in messages[-1].text:
            may_finish.set()
            await eventually(lambda: graph.calls.list(status="done"))
        return obey(messages)

    settings.tool_attempts = 1
    graph = build_agent(FunctionModel(reply), [pay], settings=settings)
    state = await graph.ainvoke(say("!pay then !pay"), on())
    assert ("__interrupt__" in state, len(keys)) == ((True, 1) if kind == "once" else (False, 2))
    assert len(set(keys)) == 1


async def test_a_repeat_that_breaks_down_leaves_the_first_attempt_in_doubt(settings):
    @effect("idempotent")
    def ticket():
        """Loses its first reply, and then cannot connect."""
        raise TimeoutError if current_call().attempt == 1 else ConnectionRefusedError

    graph = build_agent(FunctionModel(), [ticket], settings=settings)
    await graph.ainvoke(say("!ticket"), on())
    assert await statuses(graph) == ["in_doubt"]


async def test_a_timeout_inside_another_exception_is_still_a_lost_reply(settings):
    def pay():
        """Wraps its errors."""
        raise RuntimeError("payment failed") from ExceptionGroup("", [TimeoutError()])

    graph = build_agent(FunctionModel(), [pay], settings=settings)
    await graph.ainvoke(say("!pay"), on())
    assert await statuses(graph) == ["in_doubt"]


def test_a_tool_that_exits_does_not_stop_other_sync_callers(settings):
    async def leave():
        """As argparse does."""
        raise SystemExit(2)

    graph = build_agent(FunctionModel(), [leave], settings=settings)
    assert "SystemExit" in answer(graph.invoke(say("!leave"), on()))
    assert answer(graph.invoke(say("hi"), on("other"))) == "echo: hi"


async def test_a_run_that_is_cancelled_again_and_again_still_lets_go(world, sqlite_url):
    running = await world.start(
        world.agent(sqlite_url, lease_seconds=600).ainvoke(say("hi"), on()), stall="model"
    )
    while running.cancel():
        await asyncio.sleep(0)
    await eventually(lambda: world.agent(sqlite_url).threads.list(status="abandoned"))
