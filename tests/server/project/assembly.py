"""A user's project, whose tools record their effects and whose turns a test can hold anywhere.

A turn stops at the place named in the file `holds/<thread id>`, for as long as that exists. One
kill -9 then finds many threads, each at a crash point of its own.
"""

import asyncio
import time
from pathlib import Path

from langchain_core.runnables import RunnableConfig
from langgraph_runtime_inmem import _persistence, ops

from agent import Outcome, OutcomeUnknown, build_agent, current_call, effect
from tests.support.models import FunctionModel, obey


def is_held(thread_id, place):
    try:
        if Path("holds", thread_id).read_text() != place:
            return False
    except FileNotFoundError:
        return False
    Path("reached", thread_id).touch()
    return True


def act():
    call = current_call()
    with Path("effects", call.thread_id).open("a") as log:
        log.write(f"{call.tool} {call.idempotency_key}\n")
    while is_held(call.thread_id, "in the tool"):
        time.sleep(0.02)
    return f"{call.tool} done"


@effect("read")
def look():
    """Changes nothing."""
    return act()


@effect("idempotent")
def file():
    """Its receiver honours the key."""
    return act()


@effect("once")
def pay():
    """Must not happen twice."""
    return act()


def find_refund(call):
    log = Path("effects", call.thread_id)
    was_paid = log.exists() and call.idempotency_key in log.read_text()
    return Outcome.happened("refund found") if was_paid else Outcome.unknown()


@effect("once", approval="operator", reconcile=find_refund)
def refund(note: str = ""):
    """Takes an operator."""
    return act()


@effect("once")
def wire(note: str = ""):
    """Never learns what came of it."""
    raise OutcomeUnknown("the bank did not answer")


@effect("read")
def whoami(config: RunnableConfig):
    """The user, as a tool can learn it in either way."""
    return f"{current_call().user_id} {config['configurable']['user_id']}"


def reply(messages):
    if messages[-1].text.startswith("[From the system"):
        return f"news: {messages[-1].text.splitlines()[-1]}"
    return obey(messages)


shop = build_agent(
    FunctionModel(reply),
    [look, file, pay, refund, wire, whoami],
    utility_model=FunctionModel(lambda messages: "They talked."),
)
_commit, _next_runs = shop.parts.journal.commit, ops.Runs.next


async def commit_between_holds(draft, point):
    while is_held(draft.state.thread_id, f"before {point}"):
        await asyncio.sleep(0.02)
    state = await _commit(draft, point)
    while is_held(draft.state.thread_id, f"after {point}"):
        await asyncio.sleep(0.02)
    return state


async def next_runs_sooner(wait, limit=1):
    await asyncio.sleep(0.02)
    async for run in _next_runs(False, limit):
        yield run


shop.parts.journal.commit = commit_between_holds
# Only to save time: the dev server looks for runs twice a second, and saves every ten seconds.
ops.Runs.next = next_runs_sooner
_persistence._flush_interval = 1
