"""A checkpoint as SQL holds it, and the way back to LangGraph's form."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from ormsgpack import packb, unpackb

from agent.checkpoint.compression import compress, decompress
from agent.checkpoint.values import Decoder, Node

Typed = tuple[str, bytes]


class Body(NamedTuple):
    """The data of a checkpoint's row."""

    parent_id: str | None
    bookkeeping: Typed
    """The checkpoint without its id and its values."""
    metadata: Typed
    channels: dict[str, Node]
    delta_channels: list[str]
    """Those that have been written, and that the metadata says are rebuilt from ancestors."""
    root_id: str | None
    """For a subgraph, the checkpoint of the outermost graph that it runs under."""


class Write(NamedTuple):
    """The data of a pending write's row."""

    task_path: str
    channel: str
    node: Node


def to_data(content: Body | Write) -> bytes:
    return compress(packb(tuple(content)))


def from_data(data: bytes) -> Any:
    return unpackb(decompress(data))


def slot_of(task_id: str, index: int) -> str:
    return f"{index} {task_id}"


def config_of(thread_id: Any, ns: str, checkpoint_id: str) -> RunnableConfig:
    at = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    return {"configurable": at}


@dataclass(slots=True)
class Stored:
    """A checkpoint with its pending writes, short of the values that they refer to."""

    thread_id: str
    thread: int
    ns: str
    id: str
    body: Body
    writes: dict[str, Write] = field(default_factory=dict)
    """By slot."""

    def nodes(self) -> Iterator[Node]:
        yield from self.body.channels.values()
        yield from (write.node for write in self.writes.values())

    def metadata(self, serde: SerializerProtocol) -> CheckpointMetadata:
        metadata: CheckpointMetadata = serde.loads_typed(_typed(self.body.metadata))
        return metadata

    def pending_writes(self, decoder: Decoder) -> list[PendingWrite]:
        keyed = {}
        for slot, (task_path, channel, node) in self.writes.items():
            index, _, task_id = slot.partition(" ")
            key = writes_sort_key(task_path, task_id, int(index))
            keyed[key] = (task_id, channel, decoder.decode(node))
        return [keyed[key] for key in sorted(keyed)]

    def to_tuple(self, decoder: Decoder) -> CheckpointTuple:
        body = self.body
        checkpoint = decoder.serde.loads_typed(_typed(body.bookkeeping))
        checkpoint["id"] = self.id
        checkpoint["channel_values"] = {
            channel: decoder.decode(node) for channel, node in body.channels.items()
        }
        return CheckpointTuple(
            config_of(self.thread_id, self.ns, self.id),
            checkpoint,
            self.metadata(decoder.serde),
            config_of(self.thread_id, self.ns, body.parent_id) if body.parent_id else None,
            self.pending_writes(decoder),
        )


def _typed(pair: Typed) -> Typed:
    return pair[0], pair[1]  # msgpack brings a tuple back as a list
