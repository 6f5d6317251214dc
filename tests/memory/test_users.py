"""The transcript of a long thread, erasure, and the `users` command."""

import json

import pytest
from click.testing import CliRunner
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import MetaData, func, select

from agent import Settings, build_agent
from agent.cli import main
from tests.support.models import FunctionModel
from tests.support.talk import on, say


def clerk(messages):
    return '{"name": "Ann"}' if "JSON" in messages[0].text else "Ann said hello."


def ping():
    """Ping."""
    return "pong"


def agent_on(url, checkpointer=None, **settings):
    return build_agent(
        FunctionModel(),
        [ping],
        settings=Settings(database_url=url, **{"summarize_at": 4} | settings),
        utility_model=FunctionModel(clerk),
        checkpointer=checkpointer,
    )


async def talk(graph, thread, user):
    for text in ("I am Ann", "!ping", '!recall {"query": "Ann"}'):
        await graph.ainvoke(say(text), on(thread, user_id=user))
    await graph.memory.catch_up(user)
    await graph.parts.saver.flush()


def row_counts(connection):
    tables = MetaData()
    tables.reflect(connection)
    return {
        name: count
        for name, table in tables.tables.items()
        if (count := connection.scalar(select(func.count()).select_from(table)))
    }


@pytest.mark.parametrize("what", ["user", "threads"])
async def test_erasure_leaves_no_row_and_no_redis_key(database_url, redis_server, what):
    graph = agent_on(database_url, redis_url=redis_server.url)
    database, redis = graph.parts.journal.database, redis_server.client()
    await talk(graph, "other", "bob")
    rows, keys = await database.read(row_counts), set(redis.keys())

    await talk(graph, "one", "ann")
    await talk(graph, "two", "ann")
    grown = await database.read(row_counts)
    assert all(grown[name] > rows[name] for name in ("turnkeep_facts", "turnkeep_index_blocks"))
    assert set(redis.keys()) > keys
    if what == "user":
        await graph.memory.correct_profile("ann", {"city": "Oslo"})
        assert await graph.memory.erase_user("ann") == 2
    else:
        await graph.threads.delete("one")
        await graph.threads.delete("two")
    assert (await database.read(row_counts), set(redis.keys())) == (rows, keys)
    assert await graph.memory.profile("bob") == {"name": "Ann"}


async def test_erasing_a_user_reaches_a_checkpointer_of_ones_own(sqlite_url):
    saver = InMemorySaver()
    graph = agent_on(sqlite_url, saver)
    await talk(graph, "t", "ann")
    await graph.memory.erase_user("ann")
    assert not list(saver.list(None))


def turnkeep(*words, exit_code=0):
    ended = CliRunner().invoke(main, words, catch_exceptions=False)
    assert ended.exit_code == exit_code, ended.output
    return ended.output


def test_the_users_command_needs_no_working_model(sqlite_url, monkeypatch):
    graph = agent_on(sqlite_url, summary_wait_seconds=30)
    for text in ("I am Ann", "my locker is \x1b[31m4471"):
        graph.invoke(say(text), on(user_id="ann"))
    monkeypatch.setenv("TURNKEEP_TOOLS", "no.such:module")

    turnkeep("users", "set", "ann", "Home city", "奥斯陆")
    facts = json.loads(turnkeep("users", "show", "ann", "--json"))
    assert [(f["field"], f["value"], f["thread_id"]) for f in facts] == [
        ("home_city", "奥斯陆", None),
        ("name", "Ann", "t"),
    ]
    turnkeep("users", "unset", "ann", "name")
    assert "Ann" not in turnkeep("users", "show", "ann")
    assert "no field" in turnkeep("users", "unset", "ann", "name", exit_code=1)
    assert "\\u001b[31m4471" in turnkeep("users", "recall", "ann", "locker")
    assert json.loads(turnkeep("users", "recall", "ann", "locker", "--json"))["passages"]
    assert "1 thread" in turnkeep("users", "delete", "ann")
    assert "Nothing is stored" in turnkeep("users", "delete", "ann", exit_code=1)


def test_show_and_export_give_all_of_a_long_thread(sqlite_url):
    graph = agent_on(sqlite_url, summarize_at=40, summary_wait_seconds=30)
    history = [kind(f"第 {n} 句") for n in range(600) for kind in (HumanMessage, AIMessage)]
    graph.invoke({"messages": [*history, HumanMessage("hi")]}, on())
    assert len(graph.invoke(say("!ping"), on())["messages"]) < 40
    said = [*(m.text for m in history), "hi", "echo: hi", "!ping", "", "pong", "results: pong"]

    paged, after = [], 0
    while after is not None:
        words = ("threads", "show", "t", "--json", "--limit", "500", "--after", str(after))
        page = json.loads(turnkeep(*words))
        paged, after = paged + page["messages"], page["next"]
    exported = [json.loads(line) for line in turnkeep("threads", "export", "t").splitlines()]
    assert [m["content"] for m in paged] == [m["content"] for m in exported] == said
    assert turnkeep("threads", "export", "t", "--format", "markdown").count(" 句") == 1200
