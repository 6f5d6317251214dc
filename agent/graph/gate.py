"""Admission: what a request may do to its thread, decided before LangGraph stores anything."""

import asyncio
import logging
import time
import uuid
from dataclasses import dataclass, replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from agent import telemetry
from agent.db import Conflict
from agent.errors import ApprovalPending, NotAllowed, NotFound, StaleDecision, ThreadBusy
from agent.graph.arrival import Arrival, Known, look_up, sort_out
from agent.graph.checkpoints import Named, adopt, named_checkpoint
from agent.graph.parts import Parts
from agent.graph.request import Request
from agent.graph.snapshots import Parent, Saver
from agent.journal.branches import rewind
from agent.journal.draft import Draft
from agent.journal.messages import Stored
from agent.journal.reading import end_of_turn
from agent.journal.records import Record
from agent.journal.state import ThreadState
from agent.journal.turn import Turn
from agent.journal.vocabulary import Effect, Phase, Status
from agent.tools import approvals
from agent.tools.batch import INTERRUPTED
from agent.tools.recovery import recovered

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2
_NO_ANSWER = "This message was accepted, but its turn was closed before it had an answer."


@dataclass
class Admission:
    """The run shows `before`, then what the gate added, and goes on from `turn.state`."""

    turn: Turn
    before: ThreadState
    parent: Parent | None = None
    """The checkpoint that the run's first one follows, where that is known without a read."""
    is_replay: bool = False
    """The run only tells a stored answer or a pending approval again, and writes nothing."""
    is_first: bool = False
    paused_at: str | None = None


class _Held(Exception):
    """The answer depends on a turn that is still running."""


def check_owner(request: Request, state: ThreadState) -> None:
    if not state.key or request.user_id in (None, state.user_id):
        return
    # An operator decides and resumes on anyone's thread, but does not speak in it.
    if not (request.caller.is_signed_in and request.caller.is_operator) or request.messages:
        raise NotAllowed(f"Thread {state.thread_id!r} belongs to another user.")


def refuse_while_waiting(state: ThreadState) -> None:
    """A new message must not sweep away an approval that can still be given."""
    waiting = state.calls_with(Status.AWAITING_APPROVAL)
    if state.phase is Phase.WAITING and not any(call.has_expired for call in waiting):
        named = ", ".join(f"{call.tool} (call {call.key})" for call in waiting)
        raise ApprovalPending(
            f"Thread {state.thread_id!r} is waiting for an approval of {named}. Decide it or "
            "cancel the turn; the new message was not stored.",
            [approvals.action_request(call, state) for call in waiting],
        )


class Gate:
    """Admits one request. After a collision, or a wait, it judges the thread afresh."""

    def __init__(self, parts: Parts, request: Request, saver: Saver | None) -> None:
        self.turn = Turn(parts.journal, request.thread_id, request.run_id)
        self._parts = parts
        self._journal = parts.journal
        self._request = request
        self._saver = saver
        self._named = Named()
        self._arrived = time.monotonic()

    async def admit(self) -> Admission:
        if state := self._trusted_state():
            try:
                return await self._open(
                    state, sort_out(self._request, state, Known(), None), Known()
                )
            except Conflict:
                pass
        state = await self._journal.load(self._request.thread_id)
        check_owner(self._request, state)
        self._named = await named_checkpoint(self._saver, self._request, state)
        pause = _FIRST_PAUSE
        while True:
            try:
                return await self._judge(state)
            except Conflict:
                pass
            except _Held:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
            state = await self._journal.load(state.thread_id, state)
            check_owner(self._request, state)

    def _trusted_state(self) -> ThreadState | None:
        """The usual request needs no read: if the thread moved or the id is known, it collides."""
        request = self._request
        state = self._journal.last_seen(request.thread_id)
        is_usual = (
            state is not None
            and state.phase is Phase.IDLE
            and request.user_id in (None, state.user_id)
            and request.checkpoint_id is None
            and request.answers
            and [type(message) for message in request.messages] == [HumanMessage]
        )
        return state if is_usual else None

    async def _judge(self, state: ThreadState) -> Admission:
        request = self._request
        if not state.key:
            state = replace(state, user_id=request.user_id)
            self._named = Named()
            if await adopt(self._saver, self._journal, state):
                raise Conflict
        if request.cancels:
            return await self._cancel(state)
        is_held = await self._journal.leases.is_alive(state.key, state.holder)
        if request.messages:
            return await self._receive(state, is_held)
        if request.resume is not None and not request.retries(state):
            return await self._decide(state, is_held)
        return await self._carry_on(state, is_held, self._named.fork_at)

    async def _receive(self, state: ThreadState, is_held: bool) -> Admission:
        request = self._request
        known, fork = Known(), None
        if state.key:
            known = await self._journal.database.read(lambda c: look_up(c, state, request))
        if self._named.fork_at is not None:
            fork = await self._journal.load_at(state, self._named.fork_at)
        arrival = sort_out(request, state, known, fork)
        if arrival.resent:
            if admission := await self._resend(state, arrival.resent, is_held):
                return admission
            arrival = Arrival([m for m in [arrival.resent.message] if m])
        if is_held:
            self._wait_or_refuse()
        if not fork:
            refuse_while_waiting(state)
        return await self._open(state, arrival, known)

    def _wait_or_refuse(self) -> None:
        waited = time.monotonic() - self._arrived
        if self._request.waits_if_busy and waited < self._parts.settings.busy_wait_seconds:
            raise _Held
        thread_id = self._request.thread_id
        telemetry.emit("turn.busy", logging.INFO, thread_id=thread_id)
        raise ThreadBusy(f"Thread {thread_id!r} is running a turn. Nothing was stored; try again.")

    async def _open(self, state: ThreadState, arrival: Arrival, known: Known) -> Admission:
        draft = self.turn.draft(state)
        await self._recover_orphans(draft)
        fork_at = self._named.fork_at if arrival.revises is None else arrival.revises - 1
        await self._rewind(draft, fork_at)
        if arrival.new:
            draft.close_turn("a new message arrived")
        before = draft.state.copy()
        for message in arrival.new:
            phase = self._phase_after(message) if message is arrival.new[-1] else None
            draft.add_message(message, phase, revision=len(known.by_id.get(message.id, ())))
        return await self._claim(draft, "turn_opened", before)

    def _phase_after(self, last: BaseMessage) -> Phase | None:
        if self._request.answers:
            return None if isinstance(last, AIMessage) else Phase.RUNNING
        return Phase.ABANDONED if isinstance(last, HumanMessage) else None

    async def _recover_orphans(self, draft: Draft) -> None:
        """Ask `reconcile` about what an abandoned turn had started, before it is closed."""
        parts = self._parts
        for call in draft.state.calls_with(Status.RUNNING):
            if call.effect is not Effect.READ:
                draft.put_call(
                    await recovered(
                        call,
                        INTERRUPTED,
                        draft.state,
                        parts.toolbox,
                        parts.settings,
                        may_rerun=False,
                    )
                )

    async def _rewind(self, draft: Draft, seq: int | None) -> None:
        if seq is not None:
            await self._journal.database.read(lambda connection: rewind(connection, draft, seq))

    async def _resend(self, state: ThreadState, record: Record, is_held: bool) -> Admission | None:
        """None if the message was taken back before it had an answer, and so is new again."""
        is_live = state.is_live(record.seq)
        end = await self._journal.database.read(lambda c: end_of_turn(c, state, record.seq))
        if is_live and end is None:
            return await self._carry_on(state, is_held, None)
        if not is_live and (end is None or not end.is_answer):
            return None
        assert end is not None
        then = await self._journal.load_at(state, end.seq)
        if not end.is_answer:
            then.window.append(Stored(0, AIMessage(_NO_ANSWER, id=str(uuid.uuid4()))))
        telemetry.emit("turn.resent", logging.INFO, thread_id=state.thread_id)
        return self._replay(then, record.seq)

    async def _carry_on(self, state: ThreadState, is_held: bool, fork_at: int | None) -> Admission:
        if not state.key:
            raise NotFound(f"There is no thread {state.thread_id!r} to resume. Send a message.")
        if is_held:
            if fork_at is not None or not self._request.answers:
                self._wait_or_refuse()
            raise _Held  # at most until its deadline, or a lease after its death
        draft = self.turn.draft(state)
        await self._rewind(draft, fork_at)
        approvals.expire(draft)
        if not draft.records and (state.phase in (Phase.IDLE, Phase.WAITING)):
            return self._replay(state, state.seq)
        before = draft.state.copy()
        if before.phase is not Phase.IDLE and self._request.answers:
            telemetry.emit("turn.resumed", logging.INFO, thread_id=state.thread_id)
            draft.mark(Phase.RUNNING)
        return await self._claim(draft, "turn_resumed", before)

    async def _decide(self, state: ThreadState, is_held: bool) -> Admission:
        resume = self._request.resume
        is_waiting = bool(state.calls_with(Status.AWAITING_APPROVAL))
        has_stopped = state.phase is not Phase.IDLE and not is_waiting
        if has_stopped and approvals.repeats_a_decision(resume, state):
            return await self._carry_on(state, is_held, None)
        if is_held and is_waiting:
            raise _Held  # the calls before the waiting one are still running
        seen = self._named.interrupts
        if self._named.fork_at is not None and not seen:
            raise StaleDecision("The decision names a checkpoint that the thread has left behind.")
        draft = self.turn.draft(state)
        approvals.Decider(draft, self._request.caller, self._parts.toolbox).apply(resume, seen)
        draft.mark(Phase.RUNNING)
        self._named = Named()  # a decision never forks
        return await self._claim(draft, "approval_decided", state)

    async def _cancel(self, state: ThreadState) -> Admission:
        draft = self.turn.draft(state)
        draft.close_turn("the turn was cancelled")
        if not draft.records:
            return self._replay(state, state.seq)
        return await self._claim(draft, "turn_cancelled", state)

    async def _claim(self, draft: Draft, point: str, before: ThreadState) -> Admission:
        await self.turn.claim(draft, point)
        await self._parts.call_for_attention(draft)
        return Admission(
            self.turn,
            replace(before, key=draft.state.key, lineage=draft.state.lineage),
            self._named.fork_parent or draft.before.last_checkpoint,
            is_first=not draft.before.key,
            paused_at=before.paused_at if point == "turn_resumed" else None,
        )

    def _replay(self, state: ThreadState, seen_through: int) -> Admission:
        self.turn.state = state
        seen = [stored for stored in state.window if 0 < stored.seq <= seen_through]
        return Admission(self.turn, replace(state, window=seen), is_replay=True)
