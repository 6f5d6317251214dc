"""Several processes on one thread, and holders that are slow, frozen or forgotten."""

import asyncio
import time

import pytest

from agent import ThreadBusy, TurnLost, effect
from tests.faults.worker import Worker
from tests.support.processes import Child
from tests.support.servers import wait_until
from tests.support.talk import answer, eventually, on, say, statuses, transcript
from tests.support.world import World


async def send_many(worker, name):
    graph, landed = worker.agent(), []
    for n in range(12):
        try:
            landed.append(await worker.talk(say(f"{name}{n}"), graph))
        except ThreadBusy:
            await asyncio.sleep(0.005)
    return landed


async def test_each_turn_lands_whole_or_is_told_busy(database_url, tmp_path):
    # They also migrate the empty database at the same moment.
    worker = Worker(database_url, tmp_path, lease_seconds=10)
    children = [Child(send_many, worker, name) for name in "abc"]
    answers = [child.result() for child in children]
    said = await transcript(worker.agent())
    assert said[1::2] == [f"echo: {text}" for text in said[::2]]
    for name, own in zip("abc", answers, strict=True):
        assert [text for text in said[1::2] if text.startswith(f"echo: {name}")] == own
    assert len(said) == 2 * sum(map(len, answers)) > 0


@pytest.mark.parametrize("tool", ["look", "mail"])
async def test_a_holder_that_thaws_after_its_lease_advances_nothing(database_url, tmp_path, tool):
    worker = Worker(database_url, tmp_path, lease_seconds=1)
    child = Child(worker.talk_slowly, say(f"!{tool} & !ticket"), tool)
    wait_until(lambda: worker.effects(tool))
    graph = worker.agent(on_busy="wait")
    with child.frozen(database_url):
        await graph.ainvoke(say("next"), on())
        said = await transcript(graph)
        (tmp_path / "go").touch()
    assert child.outcome()[0] == "TurnLost"
    assert await transcript(graph) == said
    assert answer((await graph.aget_state(on())).values) == "echo: next"
    assert (len(worker.effects(tool)), worker.effects("ticket")) == (1, [])


async def test_a_tool_slower_than_the_lease_keeps_it_even_by_blocking_the_loop(database_url):
    refusals = []
    other = World().agent(database_url)

    @effect("once")
    async def block():
        """Holds the event loop for three leases, and meanwhile tries the thread from elsewhere."""
        for _ in range(3):
            time.sleep(1)
            with pytest.raises(ThreadBusy) as refusal:
                other.invoke(say("me too"), on())
            refusals.append(refusal)
        return "done"

    graph = World().agent(database_url, extra_tools=[block], lease_seconds=1)
    assert answer(await graph.ainvoke(say("!block"), on())) == "results: done"
    assert len(refusals) == 3


async def test_a_stream_that_nobody_reads_lets_its_thread_go(sqlite_url):
    world = World()
    graph = world.agent(sqlite_url, lease_seconds=0.2, turn_timeout_seconds=1)
    stream = graph.astream(say("!mail"), on())
    while "persist_pending_calls" not in await anext(stream):
        pass
    assert answer(await graph.ainvoke(say("next"), on(on_busy="wait"))) == "echo: next"
    with pytest.raises(RuntimeError):
        await anext(stream)
    assert world.count("mail") == 0


async def test_a_stream_that_is_closed_early_leaves_nothing_in_doubt(sqlite_url):
    world = World()
    graph = world.agent(sqlite_url)
    for update in graph.stream(say("!mail"), on()):
        if "persist_pending_calls" in update:
            break
    assert answer(await graph.ainvoke(None, on())) == "results: mail 0"
    assert world.count("mail") == 1


async def test_a_cancelled_turns_effect_is_recorded_when_it_lands(database_url):
    world = World()
    graph = world.agent(database_url)
    running = await world.start(graph.ainvoke(say("!mail & !charge"), on()), stall="mail")
    await world.agent(database_url).threads.cancel("t")
    assert await statuses(graph) == ["in_doubt", "cancelled"]
    world.go_on()
    with pytest.raises(TurnLost):
        await running
    await eventually(lambda: graph.calls.list(status="done"))
    assert world.count("charge") == 0
