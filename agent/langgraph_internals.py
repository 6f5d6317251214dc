"""The private names of LangGraph that we rest on. Check each when raising its version bound."""

from langgraph._internal._config import ensure_config
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
    PULL,
)
from langgraph.graph.state import _CHANNEL_BRANCH_TO as TRIGGER_CHANNEL
from langgraph.pregel._checkpoint import empty_checkpoint

__all__ = [
    "CONFIG_KEY_CHECKPOINTER",
    "CONFIG_KEY_RESUMING",
    "CONFIG_KEY_RUNTIME",
    "CONFIG_KEY_SCRATCHPAD",
    "CONFIG_KEY_SEND",
    "CONFIG_KEY_TASK_ID",
    "INTERRUPT",
    "PULL",
    "TRIGGER_CHANNEL",
    "empty_checkpoint",
    "ensure_config",
]
