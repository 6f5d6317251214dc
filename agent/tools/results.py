"""What an attempt at a call came to, and whether the ledger accepts it."""

import json
import logging
import time
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import ToolException
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from agent import telemetry
from agent.errors import InvalidInput, OutcomeUnknown
from agent.journal.calls import Call
from agent.journal.draft import Draft
from agent.journal.messages import pack, unpack
from agent.journal.vocabulary import Effect, Status
from agent.settings import Settings
from agent.text import shortened, storable, well_formed
from agent.tools.toolbox import Running

_ERROR_CHARS = 2000
_DEEPEST_CAUSE = 20
# A request that ended in one of these may have been served. Matched by name, because each HTTP
# client has its own classes, and few derive from the built-in ones.
_LOST_REPLY = (
    "Timeout",
    "ReadError",
    "WriteError",
    "ProtocolError",
    "ConnectionError",
    "Disconnected",
    "IncompleteRead",
    "ChunkedEncodingError",
)
_NEVER_SENT = ("ConnectionRefusedError", "ConnectTimeout", "PoolTimeout")


class CutShort(Exception):
    """An attempt ended with no word of what it did. The text says how."""


def after_attempt(call: Call, finished: Running, settings: Settings) -> Call:
    """The entry after an attempt that has finished, or `CutShort`."""
    if finished.cancelled():
        raise CutShort("it was cancelled")
    error = finished.exception()
    if error is None:
        return _with_output(call, finished.result(), settings.max_result_chars)
    if isinstance(error, GraphInterrupt) and error.args[0]:
        return _with_question(call, error.args[0][0], settings.approval_ttl_seconds)
    described = well_formed(shortened(f"{type(error).__name__}: {error}", _ERROR_CHARS))
    # A repeat that breaks down says nothing of what the attempt before it did.
    leaves_doubt = call.attempts > 1 and not isinstance(error, ToolException)
    if call.effect is not Effect.READ and (leaves_doubt or _may_have_been_served(error)):
        raise CutShort(f"it ended in {described}")
    return call.ended(Status.FAILED, f"Error: {described}")


def _may_have_been_served(error: BaseException, depth: int = 0) -> bool:
    names = [base.__name__ for base in type(error).__mro__]
    if any(name in _NEVER_SENT for name in names):
        return False
    if isinstance(error, OutcomeUnknown) or any(p in name for name in names for p in _LOST_REPLY):
        return True
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [cause] if cause else []
    return depth < _DEEPEST_CAUSE and any(_may_have_been_served(e, depth + 1) for e in inner)


def _with_question(call: Call, interrupt: Any, ttl: float) -> Call:
    # As the journal will give it back, so that a restart changes nothing: objects become data.
    question = {"value": _packable(interrupt.value), "schema": interrupt.response_schema}
    return replace(
        call.unstarted(),
        status=Status.AWAITING_APPROVAL,
        approver="user",
        expires_at=time.time() + ttl,
        question=unpack(pack(question)),
    )


def _with_output(call: Call, output: Any, limit: int) -> Call:
    message = _message_in(output)
    content: Any = message.content
    if not isinstance(content, str):
        content = _packable(content)
        as_text = json.dumps(content, ensure_ascii=False, default=str)
        content = content if len(as_text) <= limit else as_text
    if isinstance(content, str):
        if len(content) > limit:
            content = f"{content[:limit]}\n[Cut: the result had {len(content):,} characters.]"
        content = well_formed(content)
        if call.edited:
            content = f"A person changed the arguments to {call.arguments_json}.\n{content}"
    status = Status.FAILED if message.status == "error" else Status.DONE
    return call.ended(status, content, _packable(message.artifact))


def _message_in(output: Any) -> ToolMessage:
    """A tool answers with a message, or with a `Command` whose update holds one."""
    for item in output if isinstance(output, list) else [output]:
        update = item.update if isinstance(item, Command) else {"messages": [item]}
        given = update.get("messages", []) if isinstance(update, dict) else []
        for message in given if isinstance(given, list) else [given]:
            if isinstance(message, dict) and "tool_call_id" in message:
                [message] = convert_to_messages([{"role": "tool", **message}])
            if isinstance(message, ToolMessage):
                return message
    return ToolMessage("The tool ran and gave no result.", tool_call_id="")


def _packable(value: Any) -> Any:
    """The value, or a description of it: an effect's record must not fail on its by-products."""
    try:
        clean = storable(value)
        pack({"value": clean})
    except (InvalidInput, TypeError):
        return f"[A {type(value).__name__} that could not be stored.]"
    return clean


def accept(draft: Draft, attempt: Call, outcome: Call, *, late: bool = False) -> None:
    """Record the outcome of `attempt`, if its entry exists, is still open and is the same call.

    A late outcome may also settle an entry that has been given up as in doubt.
    """
    entry = draft.state.find_call(attempt.key)
    if entry is None:
        fault = "unknown entry"
    elif not (entry.status is Status.RUNNING or (late and entry.status is Status.IN_DOUBT)):
        fault = "entry closed"
    elif (entry.tool, entry.arguments_hash) != (attempt.tool, attempt.arguments_hash):
        fault = "other tool or arguments"
    elif entry.attempts != attempt.attempts and outcome.status is not Status.DONE:
        fault = "a later attempt may have acted"
    else:
        draft.put_call(replace(outcome, attempts=entry.attempts) if late else outcome)
        _settle_earlier(draft, outcome)
        return
    thread_id = draft.state.thread_id
    telemetry.emit(
        "result.refused", logging.WARNING, thread_id=thread_id, call_key=attempt.key, reason=fault
    )


def _settle_earlier(draft: Draft, call: Call) -> None:
    """A success under an inherited key is the outcome of every call that had the key."""
    if call.inherited_key and call.result and call.status is Status.DONE:
        for earlier in list(draft.state.watched.values()):
            if earlier.status is Status.IN_DOUBT and earlier.idempotency_key == call.inherited_key:
                draft.put_call(earlier.ended(Status.DONE, call.result.content))
