"""What a waiting thread asks of people, and how their decisions reach its ledger entries."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langgraph.types import Interrupt

from agent.errors import InvalidInput, NotAllowed, StaleDecision
from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.messages import pack
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Status
from agent.text import shortened, storable
from agent.tools.arguments import BadArguments, hash_of
from agent.tools.toolbox import Toolbox

_DECISIONS = ["approve", "edit", "reject"]
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_SHAPE = '{"decisions": [{"type": "approve" | "edit" | "reject", ...}]}'


@dataclass(frozen=True)
class Caller:
    """Who is behind a request. A local caller is both the thread's user and an operator."""

    name: str = "local"
    is_signed_in: bool = False
    is_operator: bool = True


def pending_interrupts(state: ThreadState) -> list[Interrupt]:
    return [_interrupt(key, calls, state) for key, calls in _requests(state).items()]


def _requests(state: ThreadState) -> dict[str, list[Call]]:
    """By interrupt id: one request for all approvals, and one for each tool's own question.

    An id follows from what is asked, so it is the same after a restart and never means another
    call.
    """
    waiting = state.calls_with(Status.AWAITING_APPROVAL)
    groups = [[call] for call in waiting if call.question]
    if approvals := [call for call in waiting if not call.question]:
        groups.insert(0, approvals)
    return {
        hash_of([[c.key, c.arguments_hash, c.repeats, len(c.answers)] for c in calls]): calls
        for calls in groups
    }


def _interrupt(key: str, calls: list[Call], state: ThreadState) -> Interrupt:
    if question := calls[0].question:
        return Interrupt(question["value"], key, response_schema=question["schema"])
    value = {
        "action_requests": [action_request(call, state) for call in calls],
        "review_configs": [{"action_name": c.tool, "allowed_decisions": _DECISIONS} for c in calls],
    }
    return Interrupt(value, key)


def action_request(call: Call, state: ThreadState) -> dict[str, Any]:
    """A waiting call, in the form of LangChain's human-in-the-loop middleware and a little more."""
    description = f"{call.tool} needs {'an operator' if call.approver == 'operator' else 'you'}"
    description += " to answer its question." if call.question else " to approve it."
    if earlier := state.find_call(call.repeats or ""):
        outcome = shortened(earlier.result.text, 500) if earlier.result else ""
        description += f" It repeats an earlier call, which is {earlier.status}: {outcome}"
    return {
        "name": call.tool,
        "args": storable(call.arguments),
        "description": description,
        "call": call.key,
        "arguments_hash": call.arguments_hash,
        "approver": call.approver,
        "expires_at": call.expires_at,
    }


def expire(draft: Draft) -> None:
    for call in draft.state.open_calls:
        if call.has_expired:
            draft.put_call(call.closed("the time to approve it ran out"))


class Decider:
    """Writes one caller's `Command(resume=...)` into a draft, or refuses all of it."""

    def __init__(self, draft: Draft, caller: Caller, toolbox: Toolbox) -> None:
        self._draft = draft
        self._caller = caller
        self._toolbox = toolbox
        self._requests = _requests(draft.state)
        self._decided_before = set(draft.state.decided)

    def apply(self, resume: Any, seen: frozenset[str]) -> None:
        """`seen` holds the interrupts of the checkpoint that the caller named, if any."""
        if not self._requests:
            raise StaleDecision("The thread is not waiting for a decision.")
        if _is_by_interrupt(resume):
            for key, answer in resume.items():
                self._answer(self._request(key), answer, is_bound=True)
        elif (decisions := _decisions_in(resume)) and all("call" in d for d in decisions):
            for decision in decisions:
                self._decide(self._waiting_call(decision["call"]), decision)
        elif len(self._requests) > 1:
            raise InvalidInput(
                "Several interrupts are pending. Resume with {interrupt id: answer}; the ids are "
                + ", ".join(self._requests)
            )
        else:
            [key] = self._requests
            if seen and key not in seen:
                raise StaleDecision(
                    "That checkpoint asked about another call than the waiting one."
                )
            self._answer(self._requests[key], resume, is_bound=bool(seen))

    def _request(self, key: str) -> list[Call]:
        if key not in self._requests:
            raise StaleDecision(f"Interrupt {key} is not pending; it may be decided already.")
        return self._requests[key]

    def _waiting_call(self, key: Any) -> Call:
        call = self._draft.state.batch.get(str(key))
        if call is None or call.status is not Status.AWAITING_APPROVAL:
            raise StaleDecision(f"Call {key!r} is not waiting for a decision.")
        return call

    def _answer(self, calls: list[Call], answer: Any, is_bound: bool) -> None:
        if calls[0].question:
            self._answer_question(calls[0], _checked_answer(answer), is_bound)
            return
        decisions = _decisions_in(answer)
        if len(decisions) != len(calls):
            raise InvalidInput(f"Resume with {_SHAPE}: {len(calls)} needed, one for each action.")
        grants = {str(decision.get("type")) for decision in decisions} & {"approve", "edit"}
        if not is_bound and grants & self._decided_before:
            raise self._could_be_a_repeat()
        for call, decision in zip(calls, decisions, strict=True):
            self._decide(call, decision)

    def _answer_question(self, call: Call, answer: Any, is_bound: bool) -> None:
        self._check_may_decide(call)
        given = f"answer {hash_of(answer)} to "
        to_others = (d for d in self._decided_before if d != given + call.key)
        if not is_bound and any(decision.startswith(given) for decision in to_others):
            raise self._could_be_a_repeat()
        answered = replace(
            call, status=Status.PENDING, question=None, answers=(*call.answers, answer)
        )
        self._draft.put_call(answered, decision=given + call.key)

    def _could_be_a_repeat(self) -> StaleDecision:
        return StaleDecision(
            "This could be a repeat of what was sent earlier in this turn, so it must say what it "
            f'is for: Command(resume={{"{next(iter(self._requests))}": ...}}).'
        )

    def _decide(self, call: Call, decision: Mapping[str, Any]) -> None:
        kind = decision.get("type")
        if kind not in _DECISIONS:
            raise InvalidInput(f"A decision is approve, edit or reject, not {kind!r}.")
        named = (
            decision.get("call", call.key),
            decision.get("arguments_hash", call.arguments_hash),
        )
        if named != (call.key, call.arguments_hash):
            raise StaleDecision("The decision is for another call, or for other arguments.")
        if kind == "reject":
            reason = shortened(storable(str(decision.get("message") or "none given")), 2000)
            text = f"A person rejected this call, so it did not run. Reason: {reason}"
            call = call.ended(Status.REJECTED, text)
        elif call.question:
            raise InvalidInput(
                f"{call.tool} asked a question: resume with the answer, or reject it."
            )
        else:
            self._check_may_decide(call)
            call = self._edited(call, decision) if kind == "edit" else call
            call = replace(call, status=Status.PENDING, approved=True)
        self._draft.put_call(replace(call, decided_by=self._caller.name), decision=kind)

    def _check_may_decide(self, call: Call) -> None:
        if call.has_expired:
            raise StaleDecision(f"The time to approve {call.tool} ran out. Send a new message.")
        caller = self._caller
        if call.approver == "operator" and not caller.is_operator:
            raise NotAllowed(f"Only an operator can approve this call of {call.tool}.")
        is_the_user = not caller.is_signed_in or caller.name == self._draft.state.user_id
        if call.approver == "user" and not is_the_user:
            raise NotAllowed(f"Only the thread's user can approve this call of {call.tool}.")

    def _edited(self, call: Call, decision: Mapping[str, Any]) -> Call:
        action = decision.get("edited_action")
        if not isinstance(action, Mapping) or not isinstance(action.get("args"), dict):
            raise InvalidInput('An edit needs "edited_action": {"name": ..., "args": {...}}.')
        known = self._toolbox.get(call.tool)
        if known is None or action.get("name", call.tool) != call.tool:
            raise InvalidInput(f"An edit can change only the arguments of {call.tool}.")
        arguments = json.loads(json.dumps(storable(action["args"]), default=str))
        try:
            arguments_hash = known.checked_hash(arguments)
        except BadArguments as error:
            raise InvalidInput(f"The edited arguments are invalid ({error}).") from None
        if arguments_hash == call.arguments_hash:
            return call
        return replace(
            call,
            arguments=arguments,
            arguments_hash=arguments_hash,
            edited=True,
            inherited_key=None,
        )


def repeats_a_decision(resume: Any, state: ThreadState) -> bool:
    """Whether `resume` only says again what was decided in a turn that then stopped."""
    answers = resume.values() if _is_by_interrupt(resume) else [resume]
    kinds = {str(d.get("type")) for answer in answers for d in _decisions_in(answer)}
    if kinds:
        return kinds <= set(state.decided)
    given = [call.answers[-1] for call in state.batch.values() if call.answers]
    return all(answer in given for answer in answers)


def _is_by_interrupt(resume: Any) -> bool:
    if not (isinstance(resume, dict) and resume):
        return False
    return all(isinstance(key, str) and _INTERRUPT_ID.fullmatch(key) for key in resume)


def _decisions_in(answer: Any) -> list[Mapping[str, Any]]:
    decisions = answer.get("decisions") if isinstance(answer, Mapping) else None
    if isinstance(decisions, list) and all(isinstance(d, Mapping) for d in decisions):
        return decisions
    return []


def _checked_answer(answer: Any) -> Any:
    if answer is None:
        raise InvalidInput("An answer cannot be None.")
    answer = storable(answer)
    try:
        pack({"answer": answer})
    except TypeError as error:
        raise InvalidInput(f"The answer cannot be stored: {error}") from None
    return answer
