"""A real process is killed at each named point of a turn that uses every kind of tool."""

import asyncio
from collections import Counter

import pytest

from agent import ApprovalPending, NotFound, telemetry
from tests.faults.worker import Worker
from tests.support.models import check_history
from tests.support.processes import Child
from tests.support.talk import on, say

TURN = "!look & !ticket & !mail then !refund"
COMMITS = {
    "turn_opened": 1,
    "calls_decided": 2,  # the first also starts a call, the second asks for the approval
    "call_finished": 4,  # each also starts the next call
    "approval_decided": 1,
    "call_started": 1,
    "turn_closed": 1,
}
CRASH_POINTS = [
    *(f"inside:{tool}" for tool in ("look", "ticket", "mail", "refund")),
    *(
        f"{side}:{commit}:{n + 1}"
        for commit, count in COMMITS.items()
        for n in range(count)
        for side in ("before", "after")
    ),
]


async def test_the_crash_points_cover_every_commit(sqlite_url, tmp_path):
    seen = Counter()
    stop = telemetry.subscribe(
        lambda e: e.name == "commit.after" and seen.update([e.fields["point"]])
    )
    await Worker(sqlite_url, tmp_path).talk(say(TURN))
    stop()
    assert seen == COMMITS


@pytest.mark.parametrize("recovery", ["resume", "resend", "new message"])
async def test_a_killed_turn_loses_nothing_and_doubles_nothing(database_url, tmp_path, recovery):
    # Each kind of recovery meets another durability mode, as the journal makes them all alike.
    durability = {"resume": "async", "resend": "exit", "new message": "sync"}[recovery]
    workers = {}
    for point in CRASH_POINTS:
        folder = tmp_path / point.replace(":", "-")
        folder.mkdir()
        worker = workers[point] = Worker(database_url, folder)
        child = Child(worker.talk_until_killed, say(TURN, "m1"), point, point, durability)
        assert child.outcome() == ("killed", None), point
    outcomes = await asyncio.gather(
        *(recover(worker, point, recovery) for point, worker in workers.items()),
        return_exceptions=True,
    )
    assert {p: o for p, o in zip(workers, outcomes, strict=True) if o is not None} == {}


async def recover(worker, point, recovery):
    graph = worker.agent(on_busy="wait", lease_seconds=10)
    was_accepted = point != "before:turn_opened:1"
    before = {tool: worker.effects(tool) for tool in ("look", "ticket", "mail", "refund")}
    shown = (await graph.aget_state(on(point))).values.get("messages", [])
    assert [message.text for message in shown[:1]] == [TURN] * was_accepted

    if recovery == "new message":
        try:
            await graph.ainvoke(say("next"), on(point))
        except ApprovalPending:
            assert point in ("after:calls_decided:2", "before:approval_decided:1")
            await graph.threads.cancel(point)
            await graph.ainvoke(say("next"), on(point))
        assert {tool: worker.effects(tool) for tool in before} == before
    elif recovery == "resume" and not was_accepted:
        with pytest.raises(NotFound):
            await graph.ainvoke(None, on(point))
        return
    else:
        given = None if recovery == "resume" else say(TURN, "m1")
        assert (await worker.talk(given, graph, point)).startswith("results:")
        assert len(set(worker.effects("ticket"))) == 1

    messages = (await graph.threads.transcript(point)).messages
    check_history(messages)
    assert [m.text for m in messages].count(TURN) == (was_accepted or recovery == "resend")
    assert (await graph.threads.get(point)).status == "idle"
    for call in await graph.calls.list(thread_id=point):
        runs = len(worker.effects(call.tool))
        if call.effect == "once":
            assert runs in {"done": [1], "in_doubt": [0, 1], "cancelled": [0]}[call.status]
        elif recovery != "new message":
            assert call.status == "done"
        if point == f"inside:{call.tool}" and call.effect == "once":
            assert (call.status, runs) == ("in_doubt", 1)
