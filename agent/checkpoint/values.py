"""Channel values as trees of nodes, so that what checkpoints have in common is stored once.

A node is either a digest, which stands for a node that has a row of its own, or a list that starts
with its `Form`. Content, never a version, says whether two values are the same.
"""

import copy
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Final

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Overwrite, Send
from ormsgpack import packb

from agent.journal.messages import JournalMessages

Node = bytes | list[Any]


class Form:
    DATA: Final = 0  # the serialiser's type and bytes
    POSITIONS: Final = 1  # messages in the journal: the gaps between their positions
    LIST: Final = 2  # items
    JOINED: Final = 3  # lists, to be joined
    DICT: Final = 4  # keys and values in turn
    OVERWRITE: Final = 5  # the value
    SEND: Final = 6  # the node and the argument


# A smaller node costs less in place than in a row of its own.
_SHARED_BYTES = 128
# A growing list shares its full groups with its past, so a checkpoint adds only the last.
_GROUP = 16
# With more items than this, a row for each would cost more than it saves, messages aside.
_FEW = 64


@dataclass(slots=True)
class Parts:
    """What nodes refer to."""

    values: dict[bytes, list[Any]] = field(default_factory=dict)
    messages: dict[int, BaseMessage] = field(default_factory=dict)


class Encoder:
    """Encodes the values of one put, and collects in `new` those that need a row."""

    def __init__(
        self, serde: SerializerProtocol, splits: bool, thread: int | None, stored: set[bytes]
    ) -> None:
        """Without `splits` lists stay whole. `thread` is the key of a journal to point into."""
        self.new: dict[bytes, bytes] = {}
        self.has_references = False
        self._dumps = serde.dumps_typed
        self._splits = splits
        self._thread = thread
        self.stored = stored

    def encode(self, value: Any) -> Node:
        if isinstance(value, list):
            if self._is_in_journal(value):
                gaps = (after - before for before, after in pairwise((0, *value.seqs)))  # type: ignore[attr-defined]
                return [Form.POSITIONS, *gaps]
            if self._is_worth_splitting(value):
                if len(value) > _FEW and not isinstance(value[-1], BaseMessage):
                    return self._sliced(value)
                return self._grouped([self.encode(item) for item in value])
        elif type(value) is dict and self._holds_a_list(value):
            return self._shared([Form.DICT, *(self.encode(x) for kv in value.items() for x in kv)])
        elif type(value) is Overwrite:
            return [Form.OVERWRITE, self.encode(value.value)]
        elif type(value) is Send and value.timeout is None:  # it often carries the whole state
            return [Form.SEND, self.encode(value.node), self.encode(value.arg)]
        return self._whole(value)

    def _whole(self, value: Any) -> Node:
        return self._shared([Form.DATA, *self._dumps(value)])

    def _is_in_journal(self, value: list[Any]) -> bool:
        return (
            isinstance(value, JournalMessages)
            and value.thread == self._thread
            and len(value.seqs) == len(value)
        )

    def _is_worth_splitting(self, value: list[Any]) -> bool:
        if not (self._splits and value and type(value) in (list, JournalMessages)):
            return False
        samples = (value[0], value[len(value) // 2], value[-1])
        return len(value) > _FEW or any(
            isinstance(item, BaseMessage | Send) or len(self._dumps(item)[1]) >= _SHARED_BYTES
            for item in samples
        )

    def _holds_a_list(self, value: dict[Any, Any]) -> bool:
        if len(value) > _FEW or any(type(key) is not str for key in value):
            return False  # on its own, a key that is a tuple would come back as a list
        return any(
            self._is_in_journal(item) or self._is_worth_splitting(item)
            if isinstance(item, list)
            else type(item) is dict and self._holds_a_list(item)
            for item in value.values()
        )

    def _sliced(self, value: list[Any]) -> Node:
        """At most `_FEW` slices, which stay the same until a growing list has doubled."""
        size = max(_FEW, 2 ** len(value).bit_length() // _FEW)
        full = len(value) - len(value) % size
        slices = [self._whole(value[at : at + size]) for at in range(0, full, size)]
        return [Form.JOINED, self._grouped(slices, Form.JOINED), self.encode(value[full:])]

    def _grouped(self, nodes: list[Node], form: int = Form.LIST) -> Node:
        full = len(nodes) - len(nodes) % _GROUP
        if len(nodes) <= _GROUP:
            return [form, *nodes]
        groups = [self._shared([form, *nodes[at : at + _GROUP]]) for at in range(0, full, _GROUP)]
        return [Form.JOINED, self._grouped(groups, Form.JOINED), [form, *nodes[full:]]]

    def _shared(self, node: list[Any]) -> Node:
        packed = packb(node)
        if len(packed) < _SHARED_BYTES:
            return node
        digest = hashlib.sha256(packed).digest()[:16]
        self.has_references = True
        if digest not in self.stored:
            self.new[digest] = packed
        return digest


def references(nodes: Iterable[Node]) -> tuple[set[bytes], set[int]]:
    """The digests and the journal positions that these nodes name themselves."""
    digests: set[bytes] = set()
    positions: set[int] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if isinstance(node, bytes):
            digests.add(node)
        elif node[0] == Form.POSITIONS:
            positions.update(accumulate(node[1:]))
        elif node[0] != Form.DATA:
            waiting += node[1:]
    return digests, positions


@dataclass(slots=True)
class Decoder:
    """Every value that it returns is new, so its caller may change it."""

    serde: SerializerProtocol
    parts: Parts
    thread: int

    def decode(self, node: Node) -> Any:
        form, *rest = self.parts.values[node] if isinstance(node, bytes) else node
        if form == Form.DATA:
            return self.serde.loads_typed((rest[0], rest[1]))
        if form == Form.POSITIONS:
            seqs = list(accumulate(rest))
            messages = (copy.copy(self.parts.messages[seq]) for seq in seqs)
            return JournalMessages(messages, self.thread, seqs)
        items = [self.decode(child) for child in rest]
        match form:
            case Form.JOINED:
                return [item for group in items for item in group]
            case Form.DICT:
                return dict(zip(items[::2], items[1::2], strict=True))
            case Form.OVERWRITE:
                return Overwrite(*items)
            case Form.SEND:
                return Send(*items)
        return items
