"""The console, our routes and `gc` on a small database and on one ten times its size.

Requests go to the application in this process, so the figures leave out the server's own work.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
import uuid
from functools import partial

import httpx
from click.testing import CliRunner
from langchain_core.messages import AIMessage, HumanMessage

from agent import Settings, build_agent
from agent.cli import main as turnkeep
from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.state import ThreadState
from agent.journal.store import write_draft
from agent.journal.vocabulary import Effect, Phase, Status
from agent.server import serve
from benchmarks.workload import InstantModel
from tests.support.servers import Postgres

PAGES = [
    "console",
    "console/threads",
    "console/thread?thread_id=long",
    "console/tools",
    "threads/long/transcript",
    "calls?user_id=user-7",
    "calls",
]


def fill(connection, thread_id, user_id, turns):
    """One call a turn, and one call in a thousand left in doubt."""
    draft = Draft(ThreadState(thread_id, user_id))
    for _ in range(turns):
        key = uuid.uuid4().hex
        draft.add_message(HumanMessage("问" * 200, id=key), Phase.RUNNING)
        draft.add_message(AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "c"}]))
        call = Call(key, "c", "pay", Effect.ONCE, {}, key, reply_seq=draft.state.seq).started()
        draft.put_call(call)
        is_lost = int(key, 16) % 1000 == 0
        draft.put_call(call.in_doubt("lost") if is_lost else call.ended(Status.DONE, "r" * 1500))
        draft.add_message(AIMessage("a" * 600), Phase.IDLE)
        if len(draft.state.window) >= 40:
            draft.summarize("s" * 1000, 20)
    write_draft(connection, draft)


async def measure(url, threads):
    agent = build_agent(InstantModel(), settings=Settings(database_url=url))
    database = agent.parts.journal.database

    def fill_all(connection):
        fill(connection, "long", "user-0", threads // 2)
        for number in range(threads):
            fill(connection, f"thread-{number}", f"user-{number // 10}", 5)
        if not database.is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by now

    await database.write(fill_all, slow=True)
    figures = {}
    transport = httpx.ASGITransport(serve(agent).app)
    async with httpx.AsyncClient(transport=transport, base_url="http://server/turnkeep/") as client:
        for page in PAGES:
            times = []
            for _ in range(5):
                started = time.perf_counter()
                (await client.get(page)).raise_for_status()
                times.append(time.perf_counter() - started)
            figures[f"GET {page}"] = statistics.median(times)
    run = partial(CliRunner().invoke, turnkeep, env={"TURNKEEP_DATABASE_URL": url})
    started = time.perf_counter()
    result = await asyncio.to_thread(run, ["gc", "--erase-threads-after=0", "--dry-run"])
    assert result.exit_code == 0, result.output
    return figures | {"gc --erase-threads-after=0 --dry-run": time.perf_counter() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes = (100, 1000) if parser.parse_args().quick else (1000, 10_000)
    os.environ["LANGSMITH_LANGGRAPH_API_VARIANT"] = "local_dev"  # so that SQLite is allowed
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        columns = {}
        for size in sizes:
            columns[f"SQLite {size:,}"] = asyncio.run(measure(f"sqlite:///{folder}/{size}", size))
        for size in sizes:
            columns[f"Postgres {size:,}"] = asyncio.run(measure(postgres.new_database(), size))
    print("Median ms, by threads of 5 turns. The thread `long` has half as many turns as that.")
    print(f"{'':40}" + "".join(f"{name:>17}" for name in columns))
    for row in next(iter(columns.values())):
        print(f"{row:40}" + "".join(f"{column[row] * 1000:17.1f}" for column in columns.values()))


if __name__ == "__main__":
    main()
