"""The three checks on a result. Two of them cannot be provoked from outside, hence the drafts."""

from dataclasses import replace

import pytest

from agent.journal.draft import Draft
from agent.journal.vocabulary import Status
from agent.tools.results import accept
from tests.support.talk import on, say


@pytest.mark.parametrize(
    "difference", [{"key": "0" * 32}, {"tool": "look"}, {"arguments_hash": "other"}, {}]
)
async def test_a_result_needs_an_open_entry_of_the_same_call(world, graph, difference):
    await world.abandon(graph.ainvoke(say("!mail"), on()), inside="mail")
    draft = Draft(await graph.parts.journal.load("t"))
    attempt = replace(*draft.state.open_calls, **difference)
    for _ in range(2):  # the second time, the entry is no longer open
        accept(draft, attempt, attempt.ended(Status.DONE, "sent"))
        assert len(draft.records) == (0 if difference else 1)
