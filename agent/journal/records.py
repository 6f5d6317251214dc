"""A record of the journal, and its row."""

import json
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, cast

from langchain_core.messages import BaseMessage, ToolMessage

from agent.journal.calls import Call
from agent.journal.messages import message_columns, message_from, pack, unpack
from agent.journal.vocabulary import MESSAGE_KINDS, Effect, Kind, Phase, Status

_CALL_COLUMNS = (
    "call_id",
    "tool",
    "arguments_hash",
    "attempts",
    "started_at",
    "finished_at",
    "decided_by",
)
# The rest of an entry is packed, and only where it differs from these defaults.
_CALL_DETAILS = {
    f.name: f.default
    for f in fields(Call)
    if f.default is not MISSING and f.name not in (*_CALL_COLUMNS, "status", "result", "seq")
}


@dataclass(slots=True)
class Record:
    kind: Kind
    seq: int
    phase: Phase
    turn: int
    writer: int
    lease_seconds: float | None = None
    """Set when the writer holds the thread."""
    run_id: str | None = None
    """Set on the first record of a server's run."""
    message: BaseMessage | None = None
    revision: int | None = None
    """How many earlier user messages of this thread had this id."""
    call: Call | None = None
    text: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    base: int = 0
    """The latest snapshot: loading the thread starts there."""

    @property
    def is_answer(self) -> bool:
        """For a record that closes a turn: whether the turn came to its proper end."""
        return not self.details.get("unanswered")

    @property
    def settles_a_call(self) -> bool:
        """Whether this changes the outcome of a call that already has its result."""
        return self.kind is Kind.CALL and self.call is not None and not self.call.is_open

    def to_row(self, thread: int) -> dict[str, Any]:
        row: dict[str, Any] = {
            "thread": thread,
            "seq": self.seq,
            "kind": self.kind.value,
            "phase": self.phase.value,
            "turn": self.turn,
            "base": self.base,
            "writer": self.writer,
            "lease_seconds": self.lease_seconds,
            "run_id": self.run_id,
            "revision": self.revision,
            "content": self.text,
        }
        details = self.details
        if self.message is not None:
            row |= message_columns(self.message)
        if call := self.call:
            row |= {name: getattr(call, name) for name in _CALL_COLUMNS}
            row["call_key"], row["arguments"] = call.key, call.arguments_json
            row["effect"], row["status"] = call.effect.value, call.status.value
            details = details | {
                name: value
                for name, default in _CALL_DETAILS.items()
                if (value := getattr(call, name)) != default
            }
        row["details"] = pack(details)
        return {name: value for name, value in row.items() if value is not None}

    @classmethod
    def from_row(cls, row: Any) -> "Record":
        record = cls(
            Kind(row.kind),
            row.seq,
            Phase(row.phase),
            row.turn,
            row.writer,
            row.lease_seconds,
            row.run_id,
            revision=row.revision,
            details=unpack(row.details),
            base=row.base,
        )
        if record.kind in MESSAGE_KINDS or (row.call_key and row.content is not None):
            record.message = message_from(row)
        else:
            record.text = row.content
        if row.call_key:
            packed = {n: record.details.pop(n) for n in _CALL_DETAILS if n in record.details}
            packed["answers"] = tuple(packed.get("answers", ()))
            record.call = Call(
                key=row.call_key,
                effect=Effect(row.effect),
                arguments=json.loads(row.arguments),
                status=Status(row.status),
                result=cast(ToolMessage | None, record.message),
                seq=row.seq,
                **{name: getattr(row, name) for name in _CALL_COLUMNS},
                **packed,
            )
        return record
