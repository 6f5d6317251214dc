"""With SQL down a turn fails fast, whatever Redis holds."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from agent import Settings, StorageError, build_agent, build_saver
from tests.checkpoint.graphs import chat, seen
from tests.support.models import FunctionModel
from tests.support.servers import Postgres
from tests.support.talk import answer, on, say


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


async def test_turns_fail_in_time_start_no_tool_and_carry_on_when_postgres_is_back(redis_server):
    started = []

    def mail():
        """Send a mail."""
        started.append("mail")
        return "sent"

    assert Settings().database_timeout_seconds < 10
    with Postgres() as server:
        urls = {"database_url": server.url(), "redis_url": redis_server.url}
        await seen(chat(build_saver(Settings(**urls))))  # with time to make the tables
        settings = Settings(**urls, database_timeout_seconds=1, lease_seconds=1, on_busy="wait")
        ours, stock = (
            build_agent(FunctionModel(), [mail], settings=settings),
            chat(build_saver(settings)),
        )
        await ours.ainvoke(say("hi"), on("ours"))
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


async def test_a_freeze_in_mid_turn_costs_one_timeout_and_not_one_for_each_write():
    with Postgres() as server, ExitStack() as outage:

        def reply(messages):
            if messages[-1].text == "freeze":
                outage.enter_context(server.frozen())
            return "ok"

        await seen(chat(build_saver(Settings(database_url=server.url()))), thread_id="tables")
        settings = Settings(database_url=server.url(), database_timeout_seconds=2)
        graph = build_agent(FunctionModel(reply), [], settings=settings)
        await graph.ainvoke(say("hi"), on())
        began = time.monotonic()
        with pytest.raises(StorageError):
            await graph.ainvoke(say("freeze"), on(), durability="async")
        assert time.monotonic() - began < 2 * settings.database_timeout_seconds
