"""Records that are about to be committed together, and the thread as they would leave it."""

import secrets
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from agent.journal.calls import Call
from agent.journal.messages import kind_of
from agent.journal.records import Record
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Kind, Phase


def new_token() -> int:
    return secrets.randbits(63)


class Draft:
    """Each method adds records. Where one takes a `phase`, None leaves the phase as it is."""

    def __init__(
        self,
        state: ThreadState,
        writer: int | None = None,
        lease_seconds: float | None = None,
        run_id: str | None = None,
    ) -> None:
        self.before = state
        self.state = state.copy()
        self.records: list[Record] = []
        self.writer = writer or new_token()
        self._lease_seconds = lease_seconds
        self._run_id = run_id

    def add_message(
        self, message: BaseMessage, phase: Phase | None = None, revision: int = 0
    ) -> None:
        kind = kind_of(message)
        counted = revision if kind is Kind.USER else None
        self.state.apply(self._record(kind, phase, message=message, revision=counted))

    def put_call(self, call: Call, decision: str | None = None) -> None:
        """Record a ledger entry as it now stands."""
        known = self.state.find_call(call.key)
        if known and known.is_open and call.is_open and known.seq > self.before.seq:
            # Nobody has seen the version in this draft, so one record serves for both.
            rewritten = self.records[known.seq - self.before.seq - 1]
            rewritten.call = self.state.batch[call.key] = replace(call, seq=known.seq)
            return
        ends_now = not call.is_open and (known is None or known.is_open)
        record = self._record(
            Kind.RESULT if ends_now else Kind.CALL,
            None,
            call=replace(call, seq=self.state.seq + 1),
            message=call.result,
            details={"decision": decision} if decision else {},
        )
        self.state.apply(record)

    def mark(self, phase: Phase, paused_at: str | None = None) -> None:
        self.state.apply(self._record(Kind.MARK, phase, text=paused_at))

    def close_calls(self, cause: str) -> None:
        for call in self.state.open_calls:
            self.put_call(call.closed(cause))

    def close_turn(self, cause: str) -> None:
        """End an unfinished turn truthfully: results are kept, and nothing runs."""
        if self.state.phase is not Phase.IDLE:
            self.close_calls(cause)
            self.state.apply(self._record(Kind.MARK, Phase.IDLE, details={"unanswered": True}))

    def summarize(self, summary: str, count: int) -> None:
        """Replace the first `count` messages of the window, and the old summary, by `summary`."""
        state = self.state
        state.summary, state.summary_seq = summary, state.seq + 1
        state.window = state.window[count:]
        # News of a call is needed for as long as the window holds its outdated result.
        oldest = state.window[0].seq if state.window else state.seq
        state.watched = {
            key: call
            for key, call in state.watched.items()
            if call.seq >= oldest or state.could_be_repeated(call)
        }
        self._snapshot(Kind.SUMMARY, None)

    def branch(self, phase: Phase) -> None:
        """Record `state`, which the caller has rewound, as the live branch."""
        self.state.tip = self.state.seq + 1
        self._snapshot(Kind.BRANCH, phase)

    def _snapshot(self, kind: Kind, phase: Phase | None) -> None:
        record = self._record(kind, phase, text=self.state.summary)
        record.base = record.seq
        self.state.apply(record)
        record.details = self.state.snapshot()

    def _record(self, kind: Kind, phase: Phase | None, **content: Any) -> Record:
        state = self.state
        phase = phase or state.phase
        opens_turn = state.phase is Phase.IDLE and phase is not Phase.IDLE
        record = Record(
            kind,
            state.seq + 1,
            phase,
            state.turn + opens_turn,
            self.writer,
            self._lease_seconds if phase is Phase.RUNNING else None,
            # On the first record, for a rollback; on the claim, to know a retried run.
            self._run_id if state.holder != self.writer else None,
            base=state.base,
            **content,
        )
        self.records.append(record)
        return record
