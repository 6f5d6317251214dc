"""The config that a tool runs under, which lets it call `interrupt()` for itself alone."""

import dataclasses
import itertools
from typing import Any

from langchain_core.runnables import RunnableConfig

from agent.journal.calls import Call
from agent.langgraph_internals import CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND
from agent.tools.effects import CALL_IN_CONFIG, CallInfo


def tool_config(node_config: RunnableConfig, call: Call, info: CallInfo) -> RunnableConfig:
    """LangGraph hands out answers by their position in a node. Ours come from the call's entry."""
    unread = list(call.answers[-1:])

    def newest_answer(consume: bool = False) -> Any:
        # A graph that the tool invokes asks for this, having stored the earlier ones itself.
        return (unread.pop() if consume else unread[0]) if unread else None

    configurable = node_config["configurable"]
    scratchpad = dataclasses.replace(
        configurable[CONFIG_KEY_SCRATCHPAD],
        resume=list(call.answers[:-1]),
        get_null_resume=newest_answer,
        interrupt_counter=itertools.count().__next__,
        subgraph_counter=itertools.count().__next__,
    )
    own = {
        CONFIG_KEY_SCRATCHPAD: scratchpad,
        CONFIG_KEY_SEND: lambda writes: None,
        CONFIG_KEY_RESUMING: bool(call.answers),
        # The same in every run, so that such a graph finds its checkpoints again.
        "checkpoint_ns": f"execute_tools:{call.key}",
        CALL_IN_CONFIG: info,
        "idempotency_key": info.idempotency_key,
        "user_id": info.user_id,
    }
    return {**node_config, "configurable": configurable | own}
