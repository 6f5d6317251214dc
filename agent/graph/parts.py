"""What all the runs of one agent share."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from agent import telemetry
from agent.background import call_hook
from agent.graph.snapshots import Saver
from agent.journal.draft import Draft
from agent.journal.store import Journal
from agent.journal.vocabulary import Status
from agent.memory import Memory
from agent.providers import Chat
from agent.settings import Settings
from agent.tools.toolbox import Toolbox

_HOOK_SECONDS = 5


class Attention(NamedTuple):
    """A call that needs a person."""

    thread_id: str
    user_id: str | None
    call_key: str
    tool: str
    arguments: dict[str, Any]
    status: str
    """`awaiting_approval` or `in_doubt`."""


AttentionHook = Callable[[Attention], Awaitable[object] | object]


class Recipe(NamedTuple):
    """What `build_agent` was given, so that the same agent can be built on other storage."""

    model: BaseChatModel
    tools: Sequence[BaseTool]
    system_prompt: str | None
    utility_model: BaseChatModel | None
    embeddings: Embeddings | None


@dataclass(frozen=True)
class Parts:
    settings: Settings
    journal: Journal
    saver: Saver
    chat: Chat
    toolbox: Toolbox
    memory: Memory
    on_attention: AttentionHook | None
    recipe: Recipe

    async def call_for_attention(self, committed: Draft) -> None:
        state = committed.state
        for record in committed.records:
            call = record.call
            if call is None or call.status not in (Status.AWAITING_APPROVAL, Status.IN_DOUBT):
                continue
            ids = {"thread_id": state.thread_id, "call_key": call.key, "tool": call.tool}
            telemetry.emit("call.needs_attention", logging.INFO, **ids, status=call.status.value)
            if self.on_attention is None:
                continue
            needed = Attention(
                **ids, user_id=state.user_id, arguments=call.arguments, status=call.status.value
            )
            try:
                await call_hook(self.on_attention, needed, timeout=_HOOK_SECONDS)
            except Exception as error:  # the ledger has the call, whether or not the word got out
                failure = type(error).__name__
                telemetry.emit("attention_hook.failed", logging.ERROR, **ids, error=failure)
