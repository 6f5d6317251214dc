"""The checkpointer as one run sees it.

The journal decides where a run starts, so LangGraph's own resuming is not used: each run begins
at the gate, from a checkpoint that is made from the journal and has a stored one as its parent.
That is why the promises hold with any checkpointer and any durability.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from agent.checkpoint import THREAD_KEY
from agent.graph.state import view_of
from agent.journal.state import ThreadState
from agent.journal.turn import Turn
from agent.langgraph_internals import TRIGGER_CHANNEL, empty_checkpoint

Saver = BaseCheckpointSaver[Any]


@dataclass(frozen=True)
class Parent:
    """All that a run needs of the checkpoint before it."""

    id: str
    step: int
    version: Any
    """Its highest channel version, which the next ones must exceed."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, metadata: CheckpointMetadata) -> "Parent":
        version = max(checkpoint["channel_versions"].values(), default=None)
        return cls(checkpoint["id"], metadata.get("step", -1), version)


class RunSaver(BaseCheckpointSaver[Any]):
    def __init__(
        self,
        inner: Saver,
        turn: Turn,
        shown: ThreadState,
        parent: Parent | None,
        start_at: str | None = None,
    ) -> None:
        """The run starts with the state of `shown`; at the gate, or else at node `start_at`."""
        self.serde = inner.serde
        self.latest = parent
        self._inner = inner
        self._turn = turn
        self._values = view_of(shown)
        if start_at:
            self._values[TRIGGER_CHANNEL.format(start_at)] = None
        version: Any = inner.get_next_version(parent and parent.version, None)
        self._unstored: ChannelVersions = dict.fromkeys(self._values, version)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> Saver:
        self._inner = self._inner.with_allowlist(extra_allowlist)  # for a graph that a tool invokes
        return self

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        given = config["configurable"]
        if given.get("checkpoint_ns"):  # of a graph that a tool invokes
            return await self._inner.aget_tuple(config)
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = dict(self._values)
        checkpoint["channel_versions"] = dict(self._unstored)
        at = {"thread_id": given["thread_id"], "checkpoint_ns": ""}
        if self.latest:
            at["checkpoint_id"] = checkpoint["id"] = self.latest.id
        step = self.latest.step if self.latest else -2
        return CheckpointTuple({"configurable": at}, checkpoint, {"step": step}, None, [])

    def alist(
        self, config: RunnableConfig | None, **filters: Any
    ) -> AsyncIterator[CheckpointTuple]:
        return self._inner.alist(config, **filters)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if self._turn.is_lost:
            return config
        if not config["configurable"].get("checkpoint_ns"):
            new_versions, self._unstored = self._unstored | new_versions, {}
            self.latest = Parent.of(checkpoint, metadata)
        return await self._inner.aput(self._fenced(config), checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if not self._turn.is_lost:
            await self._inner.aput_writes(self._fenced(config), writes, task_id, task_path)

    def _fenced(self, config: RunnableConfig) -> RunnableConfig:
        keyed = {**config["configurable"], THREAD_KEY: self._turn.state.key}
        return {**config, "configurable": keyed}
