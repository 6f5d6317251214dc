import asyncio
import json

import pytest
from click.testing import CliRunner

from agent import OutcomeUnknown, Settings, Web, build_agent, effect
from agent.cli import main
from agent.journal.store import Journal
from tests.support.models import FunctionModel
from tests.support.talk import answer, decide, on, say, transcript
from tests.web.internet import Internet
from tests.web.test_shelf import page


@effect("once")
def wire():
    """Ends in doubt."""
    raise OutcomeUnknown("the bank did not answer")


@effect("once", approval="operator")
def refund():
    """Waits for a person."""
    return "refunded"


@pytest.fixture
async def graph(database_url, monkeypatch):
    monkeypatch.setenv("TURNKEEP_DATABASE_URL", database_url)
    graph = build_agent(FunctionModel(), [wire, refund], settings=Settings())
    for text in ("one", "two", "three"):
        await graph.ainvoke(say(text), on())
    return graph


async def gc(*options):
    result = await asyncio.to_thread(CliRunner().invoke, main, ["gc", "--json", *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


async def checkpoints(graph):
    return len([state async for state in graph.aget_state_history(on())])


async def test_only_old_checkpoints_go_and_never_a_transcript(graph):
    before = await checkpoints(graph)
    assert await gc() == {"checkpoints": 0, "web_pages": 0, "threads": 0, "dry_run": False}
    assert (await gc("--checkpoint-days=0", "--dry-run"))["checkpoints"] == before - 1 > 0
    assert await checkpoints(graph) == before
    assert (await gc("--checkpoint-days=0"))["checkpoints"] == before - 1
    assert await checkpoints(graph) == 1
    assert len((await graph.ainvoke(say("four"), on()))["messages"]) == 8
    assert len(await transcript(graph)) == 8


async def test_threads_go_when_asked_unless_a_person_is_still_needed(graph):
    await graph.ainvoke(say("!wire"), on("in doubt"))
    await graph.ainvoke(say("!refund"), on("waiting"))
    assert (await gc("--erase-threads-after=1"))["threads"] == 0
    assert (await gc("--erase-threads-after=0", "--dry-run"))["threads"] == 1
    assert (await gc("--erase-threads-after=0", "--checkpoint-days=0"))["threads"] == 1
    assert {info.thread_id for info in await graph.threads.list()} == {"in doubt", "waiting"}
    assert answer(await graph.ainvoke(decide("approve"), on("waiting"))) == "results: refunded"


async def test_a_thread_that_gets_a_message_at_the_last_moment_stays(graph, monkeypatch):
    commit = Journal.commit

    async def commit_after_a_message(journal, draft, point):
        if point == "erasure_claimed":
            await graph.ainvoke(say("still here"), on())
        return await commit(journal, draft, point)

    monkeypatch.setattr(Journal, "commit", commit_after_a_message)
    assert (await gc("--erase-threads-after=0"))["threads"] == 0
    assert "still here" in await transcript(graph)


async def test_expired_web_pages_go(graph, monkeypatch):
    with Internet() as internet:
        web = Web(Settings(), resolver=internet.resolve, transport=internet.transport())
        await web.fetch(page(internet, "a"), thread_id="t")
    assert (await gc())["web_pages"] == 0
    monkeypatch.setenv("TURNKEEP_WEB_PAGE_TTL_SECONDS", "0.001")
    assert [(await gc(*options))["web_pages"] for options in (["--dry-run"], [], [])] == [1, 1, 0]
