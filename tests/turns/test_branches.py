import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from agent import NotFound, Outcome, TurnLost, build_agent
from tests.support.talk import answer, decide, eventually, on, say, statuses, transcript


async def here(graph, thread_id="t"):
    return (await graph.aget_state(on(thread_id))).config


async def before_node(graph, node):
    """The latest checkpoint from which `node` was next."""
    return await anext(s.config async for s in graph.aget_state_history(on()) if s.next == (node,))


async def test_naming_the_latest_checkpoint_is_not_a_fork(world, graph):
    await graph.ainvoke(say("one"), on())
    await graph.ainvoke(say("two"), await here(graph))
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    await graph.ainvoke(say("four"), await here(graph))
    assert (await transcript(graph))[:5] == ["one", "echo: one", "two", "echo: two", "!mail"]


async def test_an_edit_starts_a_branch_and_the_old_one_can_be_taken_up_again(world, any_graph):
    await any_graph.ainvoke(say("one"), on())
    after_one = await here(any_graph)
    await any_graph.ainvoke(say("two", "m2"), on())
    after_two = await here(any_graph)
    edited = await any_graph.ainvoke(say("dos", "m2"), after_one)
    assert [m.text for m in edited["messages"]] == ["one", "echo: one", "dos", "echo: dos"]
    assert [m.text for m in world.model.requests[-1]][-3:] == ["one", "echo: one", "dos"]
    assert (await transcript(any_graph))[::2] == ["one", "dos"]
    assert answer((await any_graph.aget_state(after_two)).values) == "echo: two"
    await any_graph.ainvoke(say("three"), after_two)
    assert (await transcript(any_graph))[::2] == ["one", "two", "three"]


async def test_a_message_can_be_edited_in_place_at_an_older_checkpoint(graph):
    await graph.ainvoke(say("one", "m1"), on(), durability="sync")
    config = await graph.aupdate_state(await before_node(graph, "call_model"), say("uno", "m1"))
    await graph.ainvoke(None, config)
    assert await transcript(graph) == ["uno", "echo: uno"]


@pytest.mark.parametrize("node", ["__start__", "gate", "call_model", "persist_pending_calls"])
async def test_regenerating_does_not_repeat_an_effect(world, sqlite_url, node):
    graph = world.agent(sqlite_url)
    await graph.ainvoke(say("!mail"), on(), durability="async")
    state = await world.agent(sqlite_url).ainvoke(None, await before_node(graph, node))
    [request] = state["__interrupt__"][0].value["action_requests"]
    assert (request["approver"], world.count("mail")) == ("operator", 1)
    assert "mail 0" in request["description"]
    assert "really ran" in world.model.requests[-1][0].text
    assert {call.status for call in await graph.calls.list()} == {"done", "awaiting_approval"}


@pytest.mark.parametrize("node", ["execute_tools", "append_function_call_outputs", "resume_model"])
async def test_going_back_into_a_batch_reuses_its_results(world, graph, node):
    await graph.ainvoke(say("!mail & !look"), on(), durability="async")
    said = await transcript(graph)
    assert answer(await graph.ainvoke(None, await before_node(graph, node))) == said[-1]
    assert (await transcript(graph), world.count("mail")) == (said, 1)
    assert len(world.model.requests) == 3


async def test_an_edit_cancels_a_pending_approval(world, graph):
    await graph.ainvoke(say("one"), on())
    after_one = await here(graph)
    await graph.ainvoke(say("!refund"), on())
    assert answer(await graph.ainvoke(say("never mind"), after_one)) == "echo: never mind"
    assert [call.status for call in await graph.calls.list()] == ["cancelled"]


async def test_an_unknown_checkpoint_is_named(graph):
    await graph.ainvoke(say("one"), on())
    with pytest.raises(NotFound, match="nope"):
        await graph.ainvoke(say("two"), on(checkpoint_id="nope"))


async def test_a_rollback_fences_the_run_and_keeps_the_record_of_its_effect(world, any_graph):
    await any_graph.ainvoke(say("one"), on(run_id="r1"))
    running = await world.start(any_graph.ainvoke(say("!mail"), on(run_id="r2")), stall="mail")
    await any_graph.checkpointer.adelete_for_runs(["r2"])
    world.go_on()
    with pytest.raises(TurnLost):
        await running
    await eventually(lambda: any_graph.calls.list(status="done"))
    await any_graph.ainvoke(say("three"), on(run_id="r3"))
    await any_graph.checkpointer.adelete_for_runs(["r2"])
    assert (await transcript(any_graph))[::2] == ["one", "three"]
    assert "__interrupt__" in await any_graph.ainvoke(say("!mail"), on())
    assert world.count("mail") == 1


async def test_a_rolled_back_message_can_be_sent_again(world, graph):
    await world.abandon(graph.ainvoke(say("one", "m1"), on(run_id="r1")), inside="model")
    await graph.checkpointer.adelete_for_runs(["r1"])
    assert answer(await graph.ainvoke(say("one", "m1"), on())) == "echo: one"
    assert await transcript(graph) == ["one", "echo: one"]


async def test_deleting_an_old_run_leaves_the_later_turns(world, graph):
    for run, text in enumerate(["one", "!mail", "three"]):
        await graph.ainvoke(say(text), on(run_id=f"r{run}"))
    await graph.checkpointer.adelete_for_runs(["r1"])
    state = await graph.ainvoke(say("four"), on())
    assert [m.text for m in state["messages"]] == await transcript(graph)
    assert (await transcript(graph))[::2] == ["one", "three", "four"]


async def test_a_copy_goes_its_own_way_and_runs_no_inherited_call(world, any_graph):
    await any_graph.ainvoke(say("one"), on(user_id="ann"))
    after_one = await here(any_graph)
    await any_graph.ainvoke(say("!refund"), on())
    await any_graph.threads.copy("t", "copy")
    assert "__interrupt__" not in await any_graph.ainvoke(None, on("copy"))
    again = await any_graph.ainvoke(say("!refund"), on("copy"))
    assert again["__interrupt__"][0].value["action_requests"][0]["approver"] == "operator"
    await any_graph.ainvoke(decide("approve"), on())
    await any_graph.threads.delete("t")
    await any_graph.ainvoke(
        say("two"), {"configurable": after_one["configurable"] | {"thread_id": "copy"}}
    )
    assert (await transcript(any_graph, "copy"))[::2] == ["one", "two"]
    assert ((await any_graph.threads.get("copy")).user_id, world.count("refund")) == ("ann", 1)


@pytest.mark.parametrize("durability", ["exit", "async"])
async def test_erasure_fences_a_running_turn(world, any_graph, durability):
    run = any_graph.ainvoke(say("!look then !mail"), on(), durability=durability)
    running = await world.start(run, stall="look")
    await any_graph.threads.delete("t")
    world.go_on()
    with pytest.raises(TurnLost):
        await running
    assert (await any_graph.threads.list(), await any_graph.calls.list()) == ([], [])
    assert (await any_graph.aget_state(on())).values == {}
    assert world.count("mail") == 0


async def test_a_thread_erased_elsewhere_starts_afresh_here(world, database_url):
    graph = world.agent(database_url)
    await graph.ainvoke(say("secret", "m1"), on(user_id="ann"))
    await world.agent(database_url).threads.delete("t")
    state = await graph.ainvoke(say("new", "m1"), on())
    assert [m.text for m in state["messages"]] == ["new", "echo: new"]
    assert (await graph.threads.get("t")).user_id is None


async def test_the_promises_need_no_checkpoint(world, settings):
    def restarted():
        tools = world.agent(settings.database_url).parts.toolbox.tools
        return build_agent(world.model, tools, settings=settings, checkpointer=InMemorySaver())

    await restarted().ainvoke(say("!mail then !refund"), on())
    state = await restarted().aget_state(on())
    assert (len(state.values["messages"]), len(state.interrupts)) == (4, 1)
    await restarted().ainvoke(decide("approve"), on())
    assert (await statuses(restarted()), world.count("mail")) == (["done", "done"], 1)


async def test_editing_a_returned_message_does_not_edit_the_thread(world, graph):
    looked = await graph.ainvoke(say("!look"), on())
    looked["messages"][1].tool_calls[0]["args"]["n"] = "changed"
    state = await graph.ainvoke(say("one"), on())
    assert state["messages"][1].tool_calls[0]["args"] == {}
    state["messages"][-1].content = "changed"
    state["messages"].append(AIMessage("added"))
    await graph.ainvoke(say("two"), on())
    assert [m.text for m in world.model.requests[-1]][-3:] == ["one", "echo: one", "two"]


async def test_the_transcript_is_paged_both_ways(any_graph):
    for text in ("one", "!look & !mail", "three"):
        await any_graph.ainvoke(say(text), on())
    whole = await transcript(any_graph)
    first = await any_graph.threads.transcript("t", limit=4)
    rest = await any_graph.threads.transcript("t", after=first.next)
    assert ([m.text for m in first.messages + rest.messages], rest.next) == (whole, None)
    last = await any_graph.threads.transcript("t", before=10**6, limit=4)
    start = await any_graph.threads.transcript("t", before=last.next)
    assert [m.text for m in start.messages + last.messages] == whole


async def test_a_fork_to_before_a_resolution_still_hears_of_it(world, sqlite_url):
    graph = world.agent(sqlite_url, summarize_at=8, keep_messages=2)
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    await graph.ainvoke(None, on())
    in_doubt = await here(graph)
    await graph.calls.resolve((await graph.calls.list())[0].call_key, happened=True, note="Id 77.")
    for n in range(6):
        await graph.ainvoke(say(f"chat {n}"), on())
    await graph.ainvoke(say("and?"), in_doubt)
    assert "Id 77." in world.model.requests[-1][0].text


async def test_a_fork_into_an_abandoned_batch_keeps_what_reconcile_found(world, graph):
    world.finding = Outcome.happened("receipt 7")
    await world.abandon(
        graph.ainvoke(say("!look & !charge"), on(), durability="sync"), inside="charge"
    )
    await graph.aupdate_state(on(), None, as_node="gate")
    await graph.ainvoke(say("next"), await before_node(graph, "execute_tools"))
    assert await statuses(graph) == ["done", "done"]


async def test_a_discarded_message_never_gets_anothers_answer(world, graph):
    await graph.ainvoke(say("one"), on())
    after_one = await here(graph)
    await world.abandon(graph.ainvoke(say("two", "m2"), on(), durability="sync"), inside="model")
    for text in ("three", "four"):
        await graph.ainvoke(say(text), after_one)
    assert answer(await graph.ainvoke(say("two", "m2"), on())) == "echo: two"


async def test_going_back_to_a_finished_turn_returns_its_state(graph):
    first = await graph.ainvoke(say("one"), on())
    after_one = await here(graph)
    await graph.ainvoke(say("two"), on())
    assert await graph.ainvoke(None, after_one) == first
    assert (await graph.with_config(on()).aget_state({})).values == first


@pytest.mark.parametrize("erased_by", ["the same agent", "one that does not know the checkpointer"])
async def test_an_erased_thread_does_not_come_back_from_a_foreign_checkpointer(
    world, settings, erased_by
):
    graph = build_agent(world.model, settings=settings, checkpointer=InMemorySaver())
    await graph.ainvoke(say("secret"), on(user_id="ann"))
    if erased_by == "the same agent":
        await graph.threads.delete("t")
        assert (await graph.aget_state(on())).values == {}
    else:
        await build_agent(world.model, settings=settings).threads.delete("t")
    assert len((await graph.ainvoke(say("hi"), on(user_id="ann")))["messages"]) == 2


async def test_runs_rolled_back_one_after_another_take_their_summaries_along(world, sqlite_url):
    graph = world.agent(sqlite_url, summarize_at=4, keep_messages=2)
    first = await graph.ainvoke(say("one"), on())
    for run in ("two", "three"):
        await graph.ainvoke(say(run), on(run_id=run))
    for run in ("three", "two"):
        await graph.checkpointer.adelete_for_runs([run])
    assert (await graph.aget_state(on())).values == first
