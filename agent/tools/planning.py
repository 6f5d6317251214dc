"""From a reply to ledger entries, and from entries to what may start next.

These functions only write to a draft. After a collision they are simply run again.
"""

import hashlib
import time
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.messages import calls_of
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Effect, Phase, Status
from agent.text import shortened, well_formed
from agent.tools.arguments import BadArguments, hash_of
from agent.tools.toolbox import Toolbox


def extract_calls(reply: BaseMessage, toolbox: Toolbox) -> list[Call]:
    """An entry for each call of a reply; one that cannot run has its result already."""
    calls = []
    for asked in calls_of(reply):
        arguments: Any = asked["args"]
        parsed = asked.get("type") != "invalid_tool_call"
        call = Call(
            key="",
            call_id=asked["id"] or "",
            tool=asked["name"] or "",
            effect=Effect.READ,
            arguments=arguments if parsed else {},
            arguments_hash=hash_of(arguments),
        )
        fault = None if parsed else f"not a whole JSON object: {shortened(str(arguments), 200)}"
        calls.append(checked(call, toolbox, fault))
    return calls


def checked(call: Call, toolbox: Toolbox, fault: str | None = None) -> Call:
    """The call as today's tools see it: with its effect and hash, or failed with the reason."""
    known = toolbox.get(call.tool)
    if known is None:
        names = ", ".join(tool.name for tool in toolbox.tools) or "none"
        text = f"Error: there is no tool named {call.tool!r}. The tools are: {names}."
        return call.ended(Status.FAILED, text)
    call = replace(call, effect=known.policy.effect)
    if fault is None:
        try:
            return replace(call, arguments_hash=known.checked_hash(call.arguments))
        except BadArguments as error:
            fault = str(error)
    text = f"Error: invalid arguments ({fault}). Nothing ran. Correct them and call again."
    return call.ended(Status.FAILED, well_formed(text))


def add_reply(draft: Draft, reply: BaseMessage, calls: list[Call]) -> None:
    """Record a reply that has calls, with their entries."""
    draft.add_message(reply)
    state = draft.state
    reply_seq = state.seq
    for position, call in enumerate(calls):
        identity = f"{state.thread_id}\0{state.lineage}\0{reply_seq}\0{reply.id}\0{position}"
        key = hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()
        result = call.result and call.result.model_copy(update={"id": key})
        draft.put_call(replace(call, key=key, reply_seq=reply_seq, result=result))


def schedule(draft: Draft, toolbox: Toolbox, approval_ttl: float) -> None:
    """Ask for the approvals that are due, then start what is next or let the thread wait."""
    state = draft.state
    if state.calls_with(Status.RUNNING):
        return
    for call in state.calls_with(Status.PENDING):
        reviewed = _reviewed(call, state, toolbox, approval_ttl)
        if reviewed is not call:
            draft.put_call(reviewed)
    if starting := _next_to_start(state.open_calls):
        for call in starting:
            draft.put_call(call.started())
    elif state.open_calls:
        draft.mark(Phase.WAITING)


def _next_to_start(open_calls: list[Call]) -> list[Call]:
    """Reads that stand together run side by side. Any other call runs alone, in its turn."""
    group = open_calls[:1]
    if group and group[0].effect is Effect.READ:
        effects = (i for i, call in enumerate(open_calls) if call.effect is not Effect.READ)
        group = open_calls[: next(effects, None)]
    return [call for call in group if call.status is Status.PENDING]


def _reviewed(call: Call, state: ThreadState, toolbox: Toolbox, approval_ttl: float) -> Call:
    known = toolbox.get(call.tool)
    approver = None if call.approved or known is None else known.policy.approval
    earlier = _earlier_attempt(call, state)
    if earlier and earlier.key != call.repeats:
        call = replace(call, repeats=earlier.key)
        is_live = state.is_live(earlier.reply_seq)
        was_in_doubt = earlier.status is Status.IN_DOUBT or (
            is_live and earlier.status is Status.DONE
        )
        shares_key = earlier.effect is Effect.IDEMPOTENT and was_in_doubt
        if shares_key:
            call = replace(call, inherited_key=earlier.idempotency_key)
        if not (shares_key and is_live):
            approver = "operator"
    if approver is None:
        return call
    return replace(
        call,
        status=Status.AWAITING_APPROVAL,
        approver=approver,
        approved=False,
        expires_at=time.time() + approval_ttl,
    )


def _earlier_attempt(call: Call, state: ThreadState) -> Call | None:
    """The latest call like this one whose effect the model cannot know of."""
    alike = [
        earlier
        for earlier in state.watched.values()
        if (earlier.tool, earlier.arguments_hash) == (call.tool, call.arguments_hash)
        and earlier.key != call.key
        and (state.could_be_repeated(earlier) or state.was_settled_in_this_turn(earlier))
    ]
    return max(alike, key=lambda earlier: earlier.reply_seq, default=None)
