"""Ordinary LangGraph graphs, which know nothing of our agent."""

import operator
import sqlite3
from contextlib import closing
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from tests.support.talk import on, say


def one_node(state_schema, node, saver=None):
    builder = StateGraph(state_schema).add_node("node", node)
    return builder.set_entry_point("node").compile(saver)


def chat(saver):
    """Answers with the number of messages that it was given, so stale state shows."""
    return one_node(
        MessagesState, lambda s: {"messages": AIMessage(str(len(s["messages"])))}, saver
    )


async def seen(graph, text="hi", thread_id="t"):
    return int((await graph.ainvoke(say(text), on(thread_id)))["messages"][-1].text)


class Anything(TypedDict):
    value: Any


def keeper(saver):
    return one_node(Anything, lambda state: {}, saver)


class Log(TypedDict):
    log: Annotated[list, operator.add]


def asker(saver=None):
    return one_node(Log, lambda state: {"log": [interrupt("well?")]}, saver)


def delta_log(saver, snapshot_frequency=1000):
    def extend(log, writes):
        return [*(log or []), *(entry for write in writes for entry in write)]

    class DeltaLog(TypedDict):
        log: Annotated[list, DeltaChannel(extend, snapshot_frequency=snapshot_frequency)]

    return one_node(DeltaLog, lambda state: {"log": [len(state["log"])]}, saver)


def sql(settings, statement):
    path = settings.database_url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def stored_bytes(settings):
    return sql(settings, "SELECT coalesce(sum(length(data)), 0) FROM turnkeep_checkpoints")[0][0]
