"""kill -9 of the server, with a thread at each crash point."""

import asyncio

import pytest

from tests.server.dev_server import Chat

COMMITS = ["turn_opened", "calls_decided", "call_finished", "turn_closed"]
PLACES = [f"{when} {commit}" for commit in COMMITS for when in ("before", "after")]
CASES = [
    *(("pay", place) for place in PLACES),
    *((tool, "in the tool") for tool in ("look", "file", "pay", "refund")),
    *(("refund", f"{when} approval_decided") for when in ("before", "after")),
]


async def held_at(server, tool, place):
    chat = Chat(server)
    if tool == "refund":
        await chat.send("!refund", id="m1")
    chat.hold(place)
    if tool == "refund":
        chat.run = (await chat.approve(wait=False))["run_id"]
    else:
        chat.run = await chat.start(f"!{tool}", id="m1")
    await asyncio.to_thread(chat.wait_until_held)
    return chat


async def all_held(server):
    return await asyncio.gather(*(held_at(server, *case) for case in CASES))


def check_effects(chat, tool, place):
    effects = chat.effects()
    assert len(set(effects)) <= 1, f"two keys, {place}"
    assert len(effects) <= 1 or tool in ("look", "file"), f"{tool} ran twice, {place}"
    for call in chat.calls():
        assert call["status"] not in ("pending", "running"), (tool, place)
        if call["status"] in ("done", "cancelled") and tool != "look":
            assert bool(effects) == (call["status"] == "done"), (tool, place)


def check_finished(chat, tool, place):
    check_effects(chat, tool, place)
    asked, result, answer = chat.transcript()
    assert (asked, answer) == (f"!{tool}", f"results: {result}"), (tool, place)
    was_started = place in ("after calls_decided", "in the tool", "before call_finished")
    expected = "in_doubt" if tool == "pay" and was_started else "done"
    assert [call["status"] for call in chat.calls()] == [expected], (tool, place)


async def test_the_server_retries_its_runs_after_a_crash(any_server):
    chats = await all_held(any_server)
    any_server.crash_and_restart(forgetting=False)
    statuses = await asyncio.gather(*(chat.join(chat.run) for chat in chats))
    for chat, case, status in zip(chats, CASES, statuses, strict=True):
        assert status == "success", case
        check_finished(chat, *case)
        assert (await chat.state())["next"] == [], case


async def test_clients_carry_on_after_a_crash_that_lost_the_servers_threads(any_server):
    resending, moving_on = await asyncio.gather(all_held(any_server), all_held(any_server))
    any_server.crash_and_restart(forgetting=True)

    async def resend(chat, tool, place):
        await chat.send(f"!{tool}", id="m1")
        if place == "before approval_decided":
            await chat.approve()
        check_finished(chat, tool, place)

    async def move_on(chat, tool, place):
        if place == "before approval_decided":
            with pytest.raises(Exception, match="waiting for an approval"):
                await chat.send("next")
            return
        ran = chat.effects()
        assert await chat.send("next") == "echo: next"
        assert chat.effects() == ran, (tool, place)
        check_effects(chat, tool, place)
        assert (f"!{tool}" in chat.transcript()) == (place != "before turn_opened"), (tool, place)

    await asyncio.gather(
        *(resend(chat, *case) for chat, case in zip(resending, CASES, strict=True)),
        *(move_on(chat, *case) for chat, case in zip(moving_on, CASES, strict=True)),
    )
