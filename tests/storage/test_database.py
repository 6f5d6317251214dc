import asyncio
import importlib
import pkgutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Engine, event, text

from agent import ConfigurationError, Settings, StorageError, ThreadBusy
from agent.db import Database, schema
from agent.db.migrate import VERSION_TABLE
from tests.support.servers import free_port
from tests.support.talk import answer, on, say, transcript
from tests.support.world import World


@pytest.mark.parametrize(
    "url",
    [
        "chat.db",
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@127.0.0.1:port/db",
        "postgresql://me:x@hunter2@127.0.0.1/db",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite://chat.db",
    ],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigurationError, match="database_url") as refusal:
        World().agent(url)
    assert "hunter2" not in str(refusal.value)


async def test_an_unreachable_server_is_named_without_its_password():
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    with pytest.raises(StorageError, match=r"127\.0\.0\.1") as failure:
        await World().agent(url).ainvoke(say("hi"), on())
    assert "hunter2" not in f"{failure.value} {Settings(database_url=url)!r}"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("corrupt.db", "not a database"),
        ("no/such/folder.db", "unable to open"),
        (".", "unable to open"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named_and_left_alone(tmp_path, name, cause):
    (tmp_path / "corrupt.db").write_text("not SQLite " * 100)
    world = World()
    with pytest.raises(StorageError, match=cause):
        await world.agent(f"sqlite:///{name}").ainvoke(say("hi"), on())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["not SQLite " * 100]
    assert world.model.requests == []


async def test_a_url_may_name_an_async_driver(tmp_path):
    graph = World().agent("sqlite+aiosqlite:///chat.db")
    assert list(tmp_path.iterdir()) == []  # building does no I/O
    assert answer(await graph.ainvoke(say("hi"), on())) == "echo: hi"
    assert (tmp_path / "chat.db").exists()


async def test_a_database_from_a_newer_version_is_refused_by_name(database_url):
    database = Database(Settings(database_url=database_url))
    await database.write(
        lambda c: c.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    )
    with pytest.raises(ConfigurationError, match=r"'9999'.*newer turnkeep"):
        await World().agent(database_url).ainvoke(say("hi"), on())


async def test_the_migrations_make_the_schema_that_the_code_expects(database_url):
    for module in pkgutil.iter_modules(schema.__path__):
        importlib.import_module(f"{schema.__name__}.{module.name}")

    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, schema.metadata)

    assert await Database(Settings(database_url=database_url)).read(differences) == []


async def test_commits_are_synced_to_disk(database_url):
    is_sqlite = database_url.startswith("sqlite")
    query = text("PRAGMA synchronous" if is_sqlite else "SHOW synchronous_commit")
    found = await Database(Settings(database_url=database_url)).write(lambda c: c.scalar(query))
    assert found == (2 if is_sqlite else "on")


async def test_the_ledger_can_be_queried_in_plain_sql(sqlite_url):
    await World().agent(sqlite_url).ainvoke(say('!mail {"n": 3} & !nope'), on(user_id="ann"))
    with closing(sqlite3.connect("turnkeep.db")) as connection:
        rows = connection.execute(
            "SELECT thread_id, user_id, turn, call_id, tool, arguments, status, attempts, result,"
            " error IS NULL, finished_at >= started_at FROM tool_call_ledger ORDER BY tool"
        ).fetchall()
    assert rows == [
        ("t", "ann", 1, "call_0", "mail", '{"n": 3}', "done", 1, "mail 3", 1, 1),
        ("t", "ann", 1, "call_1", "nope", "{}", "failed", 0, None, 0, None),
    ]


async def test_in_a_shared_commit_a_collision_fails_only_its_own_thread(database_url):
    world, threads = World(), [f"t{n}" for n in range(20)]
    graph, other = world.agent(database_url), World()
    await asyncio.gather(*(graph.ainvoke(say("one"), on(thread)) for thread in threads))
    held = await other.start(
        other.agent(database_url).ainvoke(say("mine"), on("t7")), stall="model"
    )
    outcomes = await asyncio.gather(
        *(graph.ainvoke(say("!mail"), on(thread)) for thread in threads), return_exceptions=True
    )
    other.go_on()
    await held
    assert isinstance(outcomes.pop(7), ThreadBusy)
    assert [answer(state) for state in outcomes] == ["results: mail 0"] * 19
    assert (await transcript(graph, "t7"))[::2] == ["one", "mine"]


def test_a_script_needs_no_loop_of_its_own_and_closes_nothing(sqlite_url):
    script = f"""
import asyncio, time
from agent import effect
from tests.support.talk import *
from tests.support.world import World

@effect("once", timeout=0.1)
def hang():
    "Never returns."
    time.sleep(600)

graph = World().agent({sqlite_url!r}, extra_tools=[hang])
asyncio.run(graph.ainvoke(say("!hang"), on()))
asyncio.run(graph.ainvoke(say("two"), on()))
unread = graph.stream(say("three"), on("other"))
next(unread)
print(answer(graph.invoke(say("four"), on())))
"""
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stdout) == (0, "echo: four\n")
    assert "Traceback" not in ended.stderr


async def test_a_long_queue_that_moves_is_no_timeout(database_url):
    settings = Settings(database_url=database_url, database_connections=1)
    await Database(settings).read(lambda c: None)  # the migration is not what is timed
    database = Database(settings.model_copy(update={"database_timeout_seconds": 1}))
    await asyncio.gather(*(database.read(lambda c: time.sleep(0.05)) for _ in range(30)))
    with pytest.raises(StorageError, match="no answer"):
        await database.read(lambda c: time.sleep(1.5))


async def test_a_first_turn_does_no_more_work_in_sql_on_a_long_thread(sqlite_url):
    graph = World().agent(sqlite_url)
    for thread, turns in {"short": 41, "long": 341}.items():
        for _ in range(turns):
            await graph.ainvoke(say("hi"), on(thread))
    await graph.memory.settle()
    steps = Counter()

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.update([thread]), 10)

    event.listen(Engine, "connect", count_steps)
    try:
        for thread in ("short", "long"):
            await World().agent(sqlite_url).ainvoke(say("hi"), on(thread))
    finally:
        event.remove(Engine, "connect", count_steps)
    assert 0 < steps["long"] < steps["short"] * 1.2
