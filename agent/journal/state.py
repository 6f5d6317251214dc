"""A thread as it stands: the fold of its records.

Summary and branch records hold a snapshot that points at the few earlier records still needed,
so loading costs the same however long the thread is.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent.journal.calls import Call
from agent.journal.messages import Stored, calls_of
from agent.journal.records import Record
from agent.journal.vocabulary import Kind, Phase, Status

Span = tuple[int, int]
_SNAPSHOT_SCALARS = ("tip", "rounds", "holder", "run_id", "paused_at", "decided", "summary_seq")


@dataclass
class ThreadState:
    """Shared between tasks, so never changed once committed: a `Draft` changes a copy."""

    thread_id: str
    user_id: str | None = None
    key: int = 0
    """The thread's row, or 0 while it has none."""
    lineage: int = 0
    seq: int = 0
    base: int = 0
    tip: int = 0
    """The last record that moved the conversation. Checkpoints remember this."""

    phase: Phase = Phase.IDLE
    turn: int = 0
    rounds: int = 0
    holder: int | None = None
    run_id: str | None = None
    paused_at: str | None = None
    """The node before which a breakpoint stopped the turn."""
    decided: list[str] = field(default_factory=list)
    """The types of decision that people have made in this turn."""

    summary: str = ""
    summary_seq: int = 0
    window: list[Stored] = field(default_factory=list)
    batch: dict[str, Call] = field(default_factory=dict)
    """The calls of the latest reply, in order, until another message follows."""
    results: dict[str, Stored] = field(default_factory=dict)
    """The batch's results, which enter the window together once all are in."""
    watched: dict[str, Call] = field(default_factory=dict)
    """Calls that the window does not tell truly: in doubt, settled late, or off the branch."""
    discarded: list[Span] = field(default_factory=list)
    last_checkpoint: Any = None
    """Not stored: what this process put last, noted so that its next run need not read it."""

    def copy(self) -> "ThreadState":
        twin = object.__new__(ThreadState)  # a tenth of the time of `copy.copy`
        twin.__dict__.update(self.__dict__)
        twin.window = self.window.copy()
        twin.batch = self.batch.copy()
        twin.results = self.results.copy()
        twin.watched = self.watched.copy()
        return twin

    @property
    def window_chars(self) -> int:
        return sum([len(str(stored.message.content)) for stored in self.window])

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.batch.values() if call.is_open]

    def calls_with(self, status: Status) -> list[Call]:
        return [call for call in self.batch.values() if call.status is status]

    def find_call(self, key: str) -> Call | None:
        return self.batch.get(key) or self.watched.get(key)

    def is_live(self, seq: int) -> bool:
        return not any(first <= seq <= last for first, last in self.discarded)

    def could_be_repeated(self, call: Call) -> bool:
        """Whether the model, not knowing that `call` may have acted, could ask for it again."""
        hidden = call.may_run_elsewhere or not self.is_live(call.reply_seq)
        return call.status is Status.IN_DOUBT or (hidden and call.may_have_acted)

    def was_settled_in_this_turn(self, call: Call) -> bool:
        """For a watched call: the model may then have written its reply without that news."""
        asked = (s.seq for s in reversed(self.window) if s.message.type == "human")
        return call.may_have_acted and call.seq > next(asked, 0)

    def apply(self, record: Record) -> None:
        moved = record.phase is Phase.IDLE and self.phase is not Phase.IDLE
        self._apply_header(record)
        if record.call:
            moved |= self._apply_call(record, record.call)
        elif record.message:
            self.window.append(Stored(record.seq, record.message))
            self.batch, self.results = {}, {}
            self.rounds += bool(calls_of(record.message))
            moved = True
        elif record.kind is Kind.MARK:
            self.paused_at = record.text
        if moved:
            self.tip, self.paused_at = record.seq, None

    def _apply_header(self, record: Record) -> None:
        if record.turn != self.turn:
            self.rounds, self.decided = 0, []
        self.seq, self.base = record.seq, record.base
        if record.kind is not Kind.SUMMARY:
            self.last_checkpoint = None
        self.phase, self.turn = record.phase, record.turn
        if record.run_id or (record.lease_seconds and record.writer != self.holder):
            self.run_id = record.run_id
        if record.lease_seconds:
            self.holder = record.writer
        elif record.phase is not Phase.RUNNING:
            self.holder = None

    def _apply_call(self, record: Record, call: Call) -> bool:
        if decision := record.details.get("decision"):
            self.decided = [*self.decided, decision]
        was_settled = record.settles_a_call
        if was_settled or self.could_be_repeated(call):
            self.watched[call.key] = call
        is_new = bool(self.window) and call.reply_seq == self.window[-1].seq
        if call.key not in self.batch and not is_new:
            return False
        self.batch[call.key] = call
        if record.kind is Kind.RESULT and record.message:
            self.take_result(call.key, Stored(record.seq, record.message))
        return not was_settled

    def take_result(self, key: str, result: Stored) -> None:
        # Invariant "no broken history": results follow their reply together and in its order.
        self.results[key] = result
        if len(self.results) == len(calls_of(self.window[-1].message)):
            self.window += [self.results[key] for key in self.batch]

    def snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SNAPSHOT_SCALARS} | {
            "window": [stored.seq for stored in self.window],
            "batch": [call.seq for call in self.batch.values()],
            "results": [stored.seq for stored in self.results.values()],
            "watched": [call.seq for call in self.watched.values()],
            "discarded": self.discarded,
        }

    def restore(self, record: Record, earlier: Mapping[int, Record]) -> None:
        """Become the snapshot in `record`, given the records that `snapshot_needs` names."""
        snapshot = record.details

        def stored(seq: int) -> Stored:
            message = earlier[seq].message
            assert message is not None
            return Stored(seq, message)

        def calls(seqs: Iterable[int]) -> dict[str, Call]:
            return {call.key: call for seq in seqs if (call := earlier[seq].call)}

        self._apply_header(record)
        for name in _SNAPSHOT_SCALARS:
            setattr(self, name, snapshot[name])
        self.summary = record.text or ""
        self.window = [stored(seq) for seq in snapshot["window"]]
        self.batch, self.watched = calls(snapshot["batch"]), calls(snapshot["watched"])
        self.results = {key: stored(call.seq) for key, call in calls(snapshot["results"]).items()}
        self.discarded = [(first, last) for first, last in snapshot["discarded"]]


def snapshot_needs(record: Record) -> set[int]:
    parts = ("window", "batch", "results", "watched")
    return {seq for part in parts for seq in record.details[part]}
