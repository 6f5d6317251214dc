"""With SQL down a turn fails fast, whatever Redis holds."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from agent import Settings, StorageError, build_agent, build_saver
from tests.checkpoint.graphs import chat, seen
from tests.support.models import FunctionModel
from tests.support.servers import Postgres
from tests.support.talk import answer, on, say


@pytest.fixture(scope="module")
def server():
    """Its tables are made here, where no short timeout applies."""
    with Postgres() as own:
        build_saver(Settings(database_url=own.url())).get_tuple(on())
        yield own


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


async def test_turns_fail_in_time_start_no_tool_and_carry_on_when_postgres_is_back(
    server, redis_server
):
    started = []

    def mail():
        """Send a mail."""
        started.append("mail")
        return "sent"

    assert Settings().database_timeout_seconds < 10
    urls = {"database_url": server.url(), "redis_url": redis_server.url}
    settings = Settings(**urls, database_timeout_seconds=1, lease_seconds=1, on_busy="wait")
    ours, stock = (
        build_agent(FunctionModel(), [mail], settings=settings),
        chat(build_saver(settings)),
    )
    await ours.ainvoke(say("hi"), on("ours"))
    await seen(stock)
    for earlier, outage in enumerate([server.frozen(), stopped(server)]):
        with outage:
            for graph, thread_id in ((ours, "ours"), (stock, "t")):
                began = time.monotonic()
                with pytest.raises(StorageError, match="database"):
                    await graph.ainvoke(say("!mail"), on(thread_id))
                assert time.monotonic() - began < 10
        assert len(started) == earlier
        assert answer(await ours.ainvoke(say("!mail"), on("ours"))) == "results: sent"
        assert await seen(stock) == 2 * earlier + 3


async def test_a_freeze_in_mid_turn_costs_one_timeout_and_not_one_for_each_write(server):
    with ExitStack() as outage:

        def reply(messages):
            if messages[-1].text == "freeze":
                outage.enter_context(server.frozen())
            return "ok"

        settings = Settings(database_url=server.url(), database_timeout_seconds=2)
        graph = build_agent(FunctionModel(reply), [], settings=settings)
        await graph.ainvoke(say("hi"), on("frozen"))
        began = time.monotonic()
        with pytest.raises(StorageError):
            await graph.ainvoke(say("freeze"), on("frozen"), durability="async")
        assert time.monotonic() - began < 2 * settings.database_timeout_seconds
