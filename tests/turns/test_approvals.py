import asyncio

import pytest
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agent import InvalidInput, StaleDecision, effect
from tests.support.talk import answer, decide, on, say, statuses

APPROVE = {"decisions": [{"type": "approve"}]}


def edit(**arguments):
    return {"type": "edit", "edited_action": {"name": "refund", "args": arguments}}


def answering(state, value):
    return Command(resume={state["__interrupt__"][0].id: value})


async def test_the_payload_is_the_one_that_existing_uis_read(graph):
    [asked] = (await graph.ainvoke(say('!refund {"n": 5}'), on()))["__interrupt__"]
    [request] = asked.value["action_requests"]
    assert (request["name"], request["args"]) == ("refund", {"n": 5})
    assert asked.value["review_configs"] == [
        {"action_name": "refund", "allowed_decisions": ["approve", "edit", "reject"]}
    ]


@pytest.mark.parametrize("durability", ["exit", "async", "sync"])
async def test_approve_edit_and_reject_after_a_restart(world, database_url, durability):
    batch = '!look & !refund {"n": 1} & !refund {"n": 2} & !refund {"n": 3} & !mail'
    await world.agent(database_url).ainvoke(say(batch), on(), durability=durability)
    assert (world.count("look"), world.count("refund"), world.count("mail")) == (1, 0, 0)
    graph = world.agent(database_url)
    decisions = decide("approve", edit(n=20), {"type": "reject", "message": "too much"})
    results = answer(await graph.ainvoke(decisions, on(), durability=durability)).split(" | ")
    assert results[1] == "refund 1"
    assert results[2] == 'A person changed the arguments to {"n": 20}.\nrefund 20'
    assert "too much" in results[3]
    assert await statuses(graph) == ["done", "done", "done", "rejected", "done"]
    assert (world.count("look"), world.count("refund")) == (1, 2)


@pytest.mark.parametrize(
    "resume",
    [
        "yes",
        {"decisions": []},
        {"decisions": [{"type": "approve"}] * 2},
        {"decisions": [{"type": "maybe"}]},
        {"decisions": [{"type": ["approve"]}]},
        {"decisions": [edit(n="x")]},
        {"decisions": [{"type": "edit", "edited_action": {"name": "mail", "args": {}}}]},
        {"decisions": [{"type": "approve", "arguments_hash": "of other arguments"}]},
        {"0" * 32: APPROVE},
    ],
)
async def test_a_bad_decision_is_refused_and_the_call_still_waits(world, graph, resume):
    await graph.ainvoke(say("!refund"), on())
    with pytest.raises(InvalidInput):
        await graph.ainvoke(Command(resume=resume), on())
    assert world.count("refund") == 0
    assert answer(await graph.ainvoke(decide("approve"), on())) == "results: refund 0"


@pytest.mark.parametrize("named", ["nothing", "interrupt", "checkpoint", "call"])
async def test_a_repeated_decision_does_not_approve_the_next_call(world, graph, named):
    async def decision_on(state):
        call = state["__interrupt__"][0].value["action_requests"][0]["call"]
        return {
            "nothing": (decide("approve"), on()),
            "interrupt": (answering(state, APPROVE), on()),
            "checkpoint": (decide("approve"), (await graph.aget_state(on())).config),
            "call": (decide({"type": "approve", "call": call}), on()),
        }[named]

    asked = await graph.ainvoke(say('!refund {"n": 1} then !refund {"n": 2}'), on())
    first = await decision_on(asked)
    asked = await graph.ainvoke(*first)
    with pytest.raises(StaleDecision):
        await graph.ainvoke(*first)
    assert world.count("refund") == 1
    second = (answering(asked, APPROVE), on()) if named == "nothing" else await decision_on(asked)
    assert answer(await graph.ainvoke(*second)) == "results: refund 2"
    with pytest.raises(StaleDecision):
        await graph.ainvoke(*second)


async def test_simultaneous_approvals_run_the_call_once(world, any_graph):
    await any_graph.ainvoke(say("!refund"), on())
    clicks = (any_graph.ainvoke(decide("approve"), on()) for _ in range(4))
    outcomes = await asyncio.gather(*clicks, return_exceptions=True)
    answers = {answer(o) for o in outcomes if not isinstance(o, StaleDecision)}
    assert (answers, world.count("refund")) == ({"results: refund 0"}, 1)


@pytest.mark.parametrize("then", [None, say("next")])
async def test_an_approval_expires(world, sqlite_url, then):
    graph = world.agent(sqlite_url, approval_ttl_seconds=0.01)
    await graph.ainvoke(say("!refund"), on())
    await asyncio.sleep(0.02)
    with pytest.raises(StaleDecision, match="ran out"):
        await graph.ainvoke(decide("approve"), on())
    assert "__interrupt__" not in await graph.ainvoke(then, on())
    assert (await statuses(graph), world.count("refund")) == (["cancelled"], 0)


@pytest.mark.parametrize("how", ["threads", "goto", "update"])
async def test_a_waiting_turn_can_be_cancelled(world, graph, how):
    await graph.ainvoke(say("!refund"), on())
    await {
        "threads": lambda: graph.threads.cancel("t"),
        "goto": lambda: graph.ainvoke(Command(goto=END), on()),
        "update": lambda: graph.aupdate_state(on(), None, as_node=END),
    }[how]()
    state = await graph.aget_state(on())
    assert (state.next, state.interrupts) == ((), ())
    with pytest.raises(StaleDecision):
        await graph.ainvoke(decide("approve"), on())
    assert answer(await graph.ainvoke(say("next"), on())) == "echo: next"
    assert (await statuses(graph), world.count("refund")) == (["cancelled"], 0)


async def test_the_hook_hears_of_each_call_that_needs_a_person(world, sqlite_url):
    heard = []

    def hook(attention):
        heard.append((attention.tool, attention.status))
        raise RuntimeError("The pager is down, which must not fail the turn.")

    graph = world.agent(sqlite_url, on_attention=hook)
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    for _ in range(2):
        await graph.ainvoke(say("!refund", "m2"), on())
    assert heard == [("mail", "in_doubt"), ("refund", "awaiting_approval")]


@pytest.mark.parametrize("kind", ["read", "once"])
async def test_tools_that_interrupt_get_their_own_answers(world, sqlite_url, kind):
    @effect(kind)
    def ask(about: str):
        """Asks twice."""
        return f"{about}={interrupt(f'{about}?')},{interrupt(f'{about}, sure?')}"

    batch = '!mail & !ask {"about": "a"} & !ask {"about": "b"} & !look'
    given, asked = say(batch), []
    while True:
        state = await world.agent(sqlite_url, extra_tools=[ask]).ainvoke(given, on())
        if "__interrupt__" not in state:
            break
        last = state["__interrupt__"][-1]
        asked.append(last.value)
        given = Command(resume={last.id: last.value.upper()})
    assert answer(state) == "results: mail 0 | a=A?,A, SURE? | b=B?,B, SURE? | look 0"
    assert (len(asked), world.count("mail"), world.count("look")) == (4, 1, 1)


async def test_a_graph_inside_a_tool_resumes_where_it_was_interrupted(world, sqlite_url):
    steps = []
    inner = StateGraph(MessagesState).add_sequence(
        [
            ("work", lambda state: steps.append("work")),
            ("ask", lambda state: say(f"{interrupt('first?')} {interrupt('second?')}")),
        ]
    )
    inner = inner.add_edge(START, "work").compile()

    @tool
    async def delegate():
        """Runs a graph."""
        return answer(await inner.ainvoke(say("go")))

    graph = world.agent(sqlite_url, extra_tools=[delegate])
    await graph.ainvoke(say("!delegate"), on())
    await graph.ainvoke(Command(resume="one"), on())
    assert answer(await graph.ainvoke(Command(resume="two"), on())) == "results: one two"
    assert steps == ["work"]


async def test_a_repeated_answer_does_not_answer_the_next_calls_question(world, sqlite_url):
    @tool
    def wire(cents: int):
        """Asks first."""
        return f"{cents}: {interrupt(f'Wire {cents}?')}"

    graph = world.agent(sqlite_url, extra_tools=[wire])
    await graph.ainvoke(say('!wire {"cents": 1} & !wire {"cents": 9999}'), on())
    second = await graph.ainvoke(Command(resume="yes"), on())
    with pytest.raises(StaleDecision):
        await graph.ainvoke(Command(resume="yes"), on())
    assert (
        answer(await graph.ainvoke(answering(second, "yes"), on())) == "results: 1: yes | 9999: yes"
    )


async def test_the_hook_hears_of_a_call_that_a_cancel_leaves_in_doubt(world, sqlite_url):
    heard = []
    graph = world.agent(sqlite_url, on_attention=heard.append)
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    await graph.threads.cancel("t")
    assert [attention.status for attention in heard] == ["in_doubt"]


async def test_a_run_id_in_metadata_makes_nothing_a_retry(world, graph):
    config = on() | {"metadata": {"run_id": "experiment-7"}}
    for _ in range(2):
        await graph.ainvoke(say("!refund"), config)
        await graph.ainvoke(decide("approve"), config)
    assert world.count("refund") == 2
