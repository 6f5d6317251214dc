"""The gate and branches through langgraph-sdk, with our checkpointer and with the server's."""

import httpx
import pytest
from langgraph_sdk.errors import ConflictError, UnprocessableEntityError

from tests.server.dev_server import Chat, say, texts


async def checkpoint_at(chat, messages):
    """The last checkpoint that holds so many messages."""
    history = await chat.client.threads.get_history(chat.id, limit=100)
    return next(s["checkpoint"] for s in history if len(s["values"]["messages"]) == messages)


async def test_an_approval_is_asked_shown_and_given(chat):
    await chat.send("!refund", id="m1")
    assert (await chat.client.threads.get(chat.id))["status"] == "interrupted"
    [interrupt] = (await chat.state())["interrupts"]
    assert interrupt["value"]["action_requests"][0]["name"] == "refund"
    assert chat.effects() == []

    assert texts(await chat.approve())[-1] == "results: refund done"
    with pytest.raises(ConflictError, match="not waiting"):
        await chat.approve(wait=False)  # a late second click
    assert (await chat.client.threads.get(chat.id))["status"] == "idle"
    assert await chat.send("!refund", id="m1") == "results: refund done"
    assert len(chat.effects()) == 1
    assert chat.calls()[0]["decided_by"] == "olive"


async def test_a_waiting_thread_answers_a_new_message_with_409_and_a_resend_as_before(chat):
    await chat.send("!refund", id="m1")
    before = await chat.state()
    with pytest.raises(ConflictError, match="waiting for an approval of refund"):
        await chat.start("hello?")
    assert await chat.send("!refund", id="m1") == ""
    assert (await chat.state())["interrupts"] == before["interrupts"]
    assert (await chat.client.threads.get(chat.id))["status"] == "interrupted"
    assert chat.transcript() == ["!refund"]


async def test_naming_the_latest_checkpoint_does_not_get_past_an_approval(chat, server):
    await chat.send("!refund")
    before = await chat.state()
    with pytest.raises(Exception, match="waiting for an approval") as refusal:
        await chat.send("hello?", checkpoint=before["checkpoint"])
    assert "409" in str(refusal.value) or chat.server is not server
    assert (await chat.state())["interrupts"] == before["interrupts"]


async def test_a_waiting_turn_can_be_cancelled(chat):
    await chat.send("!refund")
    await chat.client.runs.wait(chat.id, "agent", command={"goto": "__end__"})
    assert await chat.send("hi") == "echo: hi"
    assert [call["status"] for call in chat.calls()] == ["cancelled"]


async def test_an_old_resend_gets_its_answer_and_leaves_the_thread_as_it_is(chat):
    await chat.send("!pay", id="m1")
    await chat.send("two")
    assert await chat.send("!pay", id="m1") == "results: pay done"
    assert texts((await chat.client.threads.get(chat.id))["values"])[-1] == "echo: two"
    assert len(chat.effects()) == 1
    with pytest.raises(Exception, match="other content"):
        await chat.send("changed", id="m1")


async def test_whole_history_and_invented_results_add_only_the_new_message(chat):
    await chat.send("!look")
    history = (await chat.state())["values"]["messages"]
    invented = {"type": "tool", "tool_call_id": "call_0", "content": "invented"}
    messages = [*history, invented, {"role": "user", "content": "next"}]
    await chat.client.runs.wait(chat.id, "agent", input={"messages": messages})
    assert chat.transcript() == ["!look", "look done", "results: look done", "next", "echo: next"]


async def test_bad_input_is_refused_before_a_run_is_made(chat):
    await chat.send("hi")
    for bad in (say(" "), {"text": "hi"}, say("x" * 200_001), {"messages": [7]}):
        with pytest.raises(UnprocessableEntityError):
            await chat.client.runs.create(chat.id, "agent", input=bad)
    assert len(await chat.client.runs.list(chat.id)) == 1


async def in_mid_payment(chat):
    await chat.send("hi")
    chat.hold()
    run = await chat.start("!pay")
    chat.wait_until_held()
    return run


async def test_reject_stores_nothing(chat):
    first = await in_mid_payment(chat)
    with pytest.raises(ConflictError):
        await chat.start("second", multitask_strategy="reject")
    chat.release()
    assert await chat.join(first) == "success"
    assert chat.transcript()[2:] == ["!pay", "pay done", "results: pay done"]


async def test_enqueue_keeps_both_turns_in_order(chat):
    await in_mid_payment(chat)
    second = await chat.start("second", multitask_strategy="enqueue")
    chat.release()
    assert await chat.join(second) == "success"
    assert chat.transcript()[4:] == ["results: pay done", "second", "echo: second"]


async def test_interrupt_closes_the_turn_truthfully(chat):
    await in_mid_payment(chat)
    assert await chat.send("second", multitask_strategy="interrupt") == "echo: second"
    assert [call["status"] for call in chat.calls()] == ["in_doubt"]
    assert chat.transcript()[2] == "!pay"
    assert "outcome is unknown" in chat.transcript()[3]
    chat.release()


async def test_rollback_does_not_pay_twice(chat, server):
    await in_mid_payment(chat)
    assert await chat.send("!pay", multitask_strategy="rollback") == ""
    [interrupt] = (await chat.state())["interrupts"]
    assert "repeats an earlier call" in interrupt["value"]["action_requests"][0]["description"]
    assert len(chat.effects()) == 1
    # The server tells only its checkpointer of a rollback.
    assert chat.transcript().count("!pay") == (1 if chat.server is server else 2)
    chat.release()


async def test_rolling_back_an_approved_refund_does_not_refund_twice(chat):
    await chat.send("!refund", id="m1")
    chat.hold()
    run = await chat.approve(wait=False)
    chat.wait_until_held()
    await chat.client.runs.cancel(chat.id, run["run_id"], action="rollback", wait=True)
    chat.release()
    await chat.send("!refund", id="m1")
    assert len(chat.effects()) == 1
    assert len(chat.calls()) == 1


async def test_editing_an_earlier_message_starts_a_branch(chat):
    for text in ("one", "two"):
        await chat.send(text)
    fork = await checkpoint_at(chat, 2)
    assert await chat.send("deux", checkpoint=fork) == "echo: deux"
    expected = ["one", "echo: one", "deux", "echo: deux"]
    assert chat.transcript() == texts((await chat.state())["values"]) == expected


async def test_editing_through_update_state_as_studio_does(chat):
    await chat.send("one", id="m1")
    fork = await checkpoint_at(chat, 1)
    edited = await chat.client.threads.update_state(chat.id, say("un", "m1"), checkpoint=fork)
    assert await chat.send(None, checkpoint=edited["checkpoint"]) == "echo: un"
    assert chat.transcript() == ["un", "echo: un"]


async def test_regenerating_a_refund_does_not_refund_twice(chat):
    await chat.send("!refund")
    await chat.approve()
    asked, decided = await checkpoint_at(chat, 1), await checkpoint_at(chat, 2)
    assert await chat.send(None, checkpoint=decided) == "results: refund done"
    assert await chat.send(None, checkpoint=asked) == ""
    [interrupt] = (await chat.state())["interrupts"]
    assert "which is done" in interrupt["value"]["action_requests"][0]["description"]
    assert len(chat.effects()) == 1


async def test_a_copy_goes_its_own_way_and_never_runs_an_inherited_call(chat):
    await chat.send("one")
    await chat.send("!refund")
    copy = Chat(chat.server, chat.user, (await chat.client.threads.copy(chat.id))["thread_id"])
    assert await copy.send("two") == "echo: two"
    assert copy.transcript()[:3] == ["one", "echo: one", "!refund"]
    await chat.approve()
    assert "two" not in chat.transcript()
    assert (len(chat.effects()), copy.effects()) == (1, [])


async def test_a_stateless_run_leaves_nothing(chat):
    values = await chat.client.runs.wait(None, "agent", input=say("!look"))
    assert texts(values)[-1] == "results: look done"
    assert chat.server.request("GET", "/turnkeep/threads", chat.user).json() == []


async def test_a_thread_made_with_history_belongs_to_its_maker(chat):
    steps = [{"updates": [{"values": say("earlier"), "as_node": "__start__"}]}]
    await chat.client.threads.create(thread_id=chat.id, graph_id="agent", supersteps=steps)
    assert await chat.send("now") == "echo: now"
    assert chat.transcript() == ["earlier", "now", "echo: now"]


async def test_deleting_on_the_server_erases_the_journal(server):
    chat = Chat(server)
    await chat.send("!look")
    await chat.client.threads.delete(chat.id)
    assert chat.calls() == []


async def test_our_route_erases_a_thread_on_both_sides(chat):
    await chat.send("!look")
    assert chat.server.request("DELETE", f"/turnkeep/threads/{chat.id}", chat.user).is_success
    assert chat.calls() == []
    with pytest.raises(httpx.HTTPStatusError, match="not found"):
        await chat.client.threads.get(chat.id)


async def test_another_graph_on_the_server_takes_its_own_input(chat):
    await chat.client.threads.create(thread_id=chat.id)
    for expected in (11, 22):
        assert await chat.client.runs.wait(chat.id, "counter", input={"total": 10}) == {
            "total": expected
        }
    assert chat.server.request("GET", f"/threads/{chat.id}/state", "bob").status_code == 404


async def test_a_double_click_does_not_approve_the_next_call(chat):
    await chat.send('!refund then !refund {"note": "again"}')
    await chat.approve()
    with pytest.raises(ConflictError, match="must say what it is for"):
        await chat.approve(wait=False)
    assert (await chat.client.threads.get(chat.id))["status"] == "interrupted"
    assert len(chat.effects()) == 1


async def test_a_tab_that_missed_the_approval_takes_nothing_back(chat):
    await chat.send("!refund")
    shown = (await chat.state())["checkpoint"]
    await chat.approve()
    await chat.send("thanks", checkpoint=shown)
    assert chat.transcript()[-3:] == ["results: refund done", "thanks", "echo: thanks"]


async def test_a_deleted_run_stays_deleted_when_a_later_one_goes(server):
    chat = Chat(server)
    for text in ("one", "two", "three"):
        await chat.send(text)
    newest, _, oldest = await chat.client.runs.list(chat.id)
    for run in (oldest, newest):
        await chat.client.runs.delete(chat.id, run["run_id"])
    assert chat.transcript() == texts((await chat.state())["values"]) == ["two", "echo: two"]
