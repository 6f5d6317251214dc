"""Redis changes speed, never answers."""

import asyncio
import os
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import fakeredis
import pytest
import redis
from langgraph.checkpoint.memory import InMemorySaver

from agent import ConfigurationError, Settings, build_agent, build_saver, telemetry
from tests.checkpoint.graphs import asker, chat, keeper, seen
from tests.support.models import FunctionModel
from tests.support.processes import Child
from tests.support.servers import Redis, free_port, program, wait_until
from tests.support.talk import on, say

# A loaded machine must not turn an expected hit into a timeout.
PATIENT = {"redis_timeout_seconds": 5}


@pytest.fixture
def cached(sqlite_url, redis_server):
    return Settings(database_url=sqlite_url, redis_url=redis_server.url, **PATIENT)


async def talked(settings, **options):
    saver = build_saver(settings, **options)
    await seen(chat(saver), "hello " * 50)
    await saver.flush()
    return saver


async def test_another_process_reads_from_redis_and_puts_back_what_is_missing(
    cached, redis_server, events
):
    await talked(cached)
    expected = await build_saver(cached).aget_tuple(on())
    redis_server.client().flushall()
    for _ in range(2):
        assert await build_saver(cached).aget_tuple(on()) == expected
    assert events == ["redis.hit", "redis.miss", "redis.hit"]


async def test_our_agents_messages_come_from_redis_too(cached, events):
    graph = build_agent(FunctionModel(), [], settings=cached)
    state = await graph.ainvoke(say("hi"), on())
    await graph.checkpointer.flush()
    found = await build_saver(cached).aget_tuple(on())
    assert found.checkpoint["channel_values"]["messages"] == state["messages"]
    assert events == ["redis.hit"]


async def test_a_key_has_the_prefix_and_a_ttl_that_reading_renews(cached, redis_server):
    saver, client = await talked(cached), redis_server.client()
    [key] = client.keys()
    assert key.startswith(b"turnkeep:") and 86_000 < client.ttl(key) <= 86_400
    client.expire(key, 100)
    await saver.aget_tuple(on())
    assert client.ttl(key) > 86_000
    assert client.info("commandstats")["cmdstat_expire"]["calls"] == 1  # so SET brought the TTL


async def test_a_write_that_redis_missed_is_not_missed(cached, events):
    graph = asker(build_saver(cached))
    await graph.ainvoke({"log": []}, on())
    await graph.checkpointer.flush()
    without_redis = build_saver(Settings(database_url=cached.database_url))
    latest = await without_redis.aget_tuple(on())
    await without_redis.aput_writes(latest.config, [("log", ["late " * 100])], "task")
    assert await graph.checkpointer.aget_tuple(on()) == await without_redis.aget_tuple(on())
    assert events == ["redis.miss"]


async def test_two_databases_on_one_redis_keep_apart(cached, redis_server, tmp_path, events):
    other = cached.model_copy(update={"database_url": f"sqlite:///{tmp_path}/other.db"})
    await talked(cached)
    await (await talked(other)).adelete_thread("t")
    assert await build_saver(other).aget_tuple(on()) is None
    assert await seen(chat(build_saver(cached))) == 3
    assert events == ["redis.hit"]


async def test_a_thread_deleted_while_redis_was_down_stays_deleted(sqlite_url, redis_server):
    url, client = redis_server.url, redis_server.client()
    saver = await talked(Settings(database_url=sqlite_url, redis_url=url, redis_breaker_failures=9))
    [old_key] = client.keys()
    client.save()
    redis_server.stop()
    await saver.adelete_thread("t")
    await saver.flush()
    redis_server.start()
    assert client.keys() == [old_key] and await saver.aget_tuple(on()) is None
    assert await seen(chat(saver)) == 1
    await saver.flush()
    assert old_key not in client.keys()  # noqa: SIM118
    await saver.adelete_thread("t")
    await saver.flush()
    assert client.keys() == []


async def test_an_open_breaker_leaves_a_frozen_redis_alone(sqlite_url, redis_server):
    saver = await talked(Settings(database_url=sqlite_url, redis_url=redis_server.url))
    reasons = []
    stop = telemetry.subscribe(
        lambda e: e.name == "redis.fallback" and reasons.append(e.fields["reason"])
    )
    with redis_server.frozen():
        for _ in range(3):
            await saver.aget_tuple(on())
            await saver.flush()
        assert saver.breaker.state == "open"
        reasons.clear()
        assert await seen(chat(saver)) == 3
    stop()
    assert reasons == ["breaker_open"]


async def talk_when_asked(settings, folder, parity, turns):
    """Takes every second turn on the thread, with both kinds of graph."""
    stock, ours = chat(build_saver(settings)), build_agent(FunctionModel(), [], settings=settings)
    events = set()
    telemetry.subscribe(lambda event: events.add(event.name))
    for turn in range(parity, turns, 2):
        await asyncio.to_thread(wait_until, (folder / f"go{turn}").exists, 60)
        try:
            assert await seen(stock, f"turn {turn} " * 30) == 2 * turn + 1
            history = [state async for state in ours.aget_state_history(on("ours"), limit=1)]
            before = await ours.checkpointer.aget_tuple(on("ours"))
            assert not turn or before.config == history[0].config
            assert not turn or len(before.checkpoint["channel_values"]["messages"]) == 2 * turn
            state = await ours.ainvoke(say(f"turn {turn}"), on("ours"))
            assert len(state["messages"]) == 2 * turn + 2
            await asyncio.gather(stock.checkpointer.flush(), ours.checkpointer.flush())
        finally:
            (folder / f"done{turn}").touch()
    return events


async def test_two_processes_talk_on_while_redis_fails_in_every_way(database_url, tmp_path):
    with Redis() as server:
        settings = Settings(
            database_url=database_url,
            redis_url=server.url,
            redis_timeout_seconds=0.2,
            redis_breaker_seconds=0.01,
        )
        children = [Child(talk_when_asked, settings, tmp_path, parity, 16) for parity in (0, 1)]
        client, turns = server.client(), iter(range(16))

        def take_turns():
            for turn in (next(turns), next(turns)):
                (tmp_path / f"go{turn}").touch()
                wait_until((tmp_path / f"done{turn}").exists)

        take_turns()
        client.save()
        client.flushall()
        take_turns()
        first, second = client.keys()
        client.set(first, os.urandom(100))
        client.delete(second)
        client.lpush(second, "another type")
        take_turns()
        client.config_set("maxmemory", 1)
        take_turns()
        client.config_set("maxmemory", 0)
        with server.frozen():
            take_turns()
        server.stop()
        take_turns()
        server.start()  # from the dump of the first two turns
        assert client.dbsize() == 2
        take_turns()
        take_turns()
        events = set.union(*(child.result() for child in children))
    assert {"redis.hit", "redis.miss", "redis.fallback", "redis.write_failed"} <= events


class ClusterNode(Redis):
    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1"]
        command += ["--dir", self.folder, "--cluster-enabled", "yes"]
        command += ["--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.1"]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(self._answers, what="Redis")
        self.client().execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: self.client().cluster("info")["cluster_state"] == "ok")


async def test_a_cluster_serves(sqlite_url, events):
    with ClusterNode() as node:
        settings = Settings(
            database_url=sqlite_url, redis_url=node.url, redis_cluster=True, **PATIENT
        )
        saver = await talked(settings)
        await saver.aget_tuple(on())
        await saver.adelete_thread("t")
        assert events == ["redis.hit"] and node.client().dbsize() == 0


async def test_any_saver_can_be_the_cache(settings, events):
    cache = InMemorySaver()
    await talked(settings, cache=cache)
    saver = await talked(settings.model_copy(update=PATIENT), cache=cache)
    assert events == ["redis.hit"] and len(list(cache.list(None))) == 1
    await saver.adelete_thread("t")
    assert list(cache.list(None)) == []


async def test_a_cache_that_hangs_is_given_up_on(settings, events):
    class Hanging(InMemorySaver):
        async def aget_tuple(self, config):
            await asyncio.sleep(1000)

    saver = await talked(settings, cache=Hanging())
    assert await seen(chat(saver)) == 3
    assert events == ["redis.fallback"]


@pytest.mark.parametrize("url", ["localhost:6379", "http://:hunter2@x", "redis://:hunter2/@x"])
def test_a_wrong_url_is_refused_without_its_password(sqlite_url, url):
    with pytest.raises(ConfigurationError, match="redis_url") as refusal:
        build_saver(Settings(database_url=sqlite_url, redis_url=url))
    assert "hunter2" not in str(refusal.value)


@pytest.fixture(params=["fakeredis", "with modules"])
def official(request, sqlite_url, monkeypatch):
    """Settings that select langgraph-checkpoint-redis, and a client of its Redis."""
    if request.param == "fakeredis":
        url, client = f"redis://127.0.0.1:{free_port()}", fakeredis.FakeRedis()
        monkeypatch.setattr(redis.Redis, "from_url", lambda *_, **__: client)
    else:
        url = os.environ.get("TURNKEEP_TEST_REDIS_URL") or pytest.skip(
            "set TURNKEEP_TEST_REDIS_URL to a Redis that has RedisJSON"
        )
        client = redis.Redis.from_url(url)
    chosen = {"redis_saver": "official", "redis_prefix": f"test{os.urandom(4).hex()}"}
    return Settings(database_url=sqlite_url, redis_url=url, **chosen, **PATIENT), client


async def test_the_official_saver_returns_values_unaltered(official, events):
    settings, client = official
    value = [Decimal("12.50"), datetime.now(UTC), b"\xff", {1: {2}}, "long " * 100]
    graph = keeper(build_saver(settings))
    await graph.ainvoke({"value": value}, on())
    await graph.checkpointer.flush()
    [key] = client.keys(settings.redis_prefix + "*")
    assert client.type(key) == b"ReJSON-RL" and client.ttl(key) > 86_000
    client.expire(key, 100)
    assert (await keeper(build_saver(settings)).aget_state(on())).values == {"value": value}
    assert events == ["redis.hit"] and client.ttl(key) > 86_000
    client.set(key, "garbage")
    assert (await graph.aget_state(on())).values == {"value": value}
    await graph.checkpointer.flush()
    await graph.aget_state(on())
    assert events[-1] == "redis.hit"
    await graph.checkpointer.adelete_thread("t")
    assert client.keys(settings.redis_prefix + "*") == []


async def test_the_official_saver_says_when_the_module_is_missing(cached, redis_server, caplog):
    if redis_server.client().module_list():
        pytest.skip("this redis-server has modules")
    saver = await talked(cached.model_copy(update={"redis_saver": "official"}))
    assert await seen(chat(saver)) == 3
    assert caplog.text.count("needs the RedisJSON module") == 1
