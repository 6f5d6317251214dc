"""The limiter through the library. test_routes.py has it on the server."""

import asyncio

import pytest

from agent import RateLimited, Settings, build_agent
from tests.support.models import FunctionModel
from tests.support.talk import on, say, transcript


def worker(database_url, **settings):
    limits = {"rate_limit": True, "user_rate_limit": "3/hour", "thread_rate_limit": "2/hour"}
    limits["redis_timeout_seconds"] = 0.5  # the machine may be busy
    return build_agent(
        FunctionModel(), settings=Settings(database_url=database_url, **limits | settings)
    )


async def test_the_library_has_no_limit_unless_asked(sqlite_url):
    graph = worker(sqlite_url, rate_limit=None)
    for _ in range(4):
        await graph.ainvoke(say("hi"), on(user_id="u"))
    assert len(await transcript(graph)) == 8


async def test_a_thread_and_a_user_each_have_a_limit_and_a_refusal_stores_nothing(sqlite_url):
    graph = worker(sqlite_url)
    await graph.ainvoke(say("one"), on(user_id="u"))
    await graph.ainvoke(say("two"), on())  # the thread's user is counted
    with pytest.raises(RateLimited, match=r"This thread .* try again in 3\d{3} s"):
        await graph.ainvoke(say("three"), on())
    assert "three" not in await transcript(graph)
    await graph.ainvoke(say("hi"), on("second", user_id="u"))
    with pytest.raises(RateLimited, match="This user"):
        await graph.ainvoke(say("hi"), on("third", user_id="u"))
    await graph.ainvoke(say("hi"), on("fourth", user_id="another"))


async def test_a_retry_at_the_time_given_goes_through(sqlite_url):
    graph = worker(sqlite_url, thread_rate_limit="1/2 seconds")
    await graph.limiter.count_run(None, "t")
    with pytest.raises(RateLimited) as refusal:
        await graph.ainvoke(say("hi"), on())
    await asyncio.sleep(refusal.value.retry_after)
    await graph.ainvoke(say("hi"), on())


async def test_workers_share_a_count_in_redis_and_other_databases_do_not(sqlite_url, redis_server):
    for _ in range(2):
        await worker(sqlite_url, redis_url=redis_server.url).ainvoke(say("hi"), on())
    with pytest.raises(RateLimited):
        await worker(sqlite_url, redis_url=redis_server.url).ainvoke(say("hi"), on())
    await worker(f"{sqlite_url}2", redis_url=redis_server.url).ainvoke(say("hi"), on())
    client = redis_server.client()
    assert all(client.ttl(key) > 0 for key in client.scan_iter())


async def test_the_process_goes_on_counting_while_redis_is_down(sqlite_url, redis_server):
    graph = worker(sqlite_url, redis_url=redis_server.url)
    await graph.ainvoke(say("one"), on())
    with redis_server.frozen():
        await graph.ainvoke(say("two"), on())
        with pytest.raises(RateLimited):
            await graph.ainvoke(say("three"), on())
