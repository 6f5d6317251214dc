"""The graph's state: a view of the journal, which holds only what is already durable."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.types import Overwrite
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from agent.journal.messages import JournalMessages, Stored
from agent.journal.state import ThreadState


def append(left: list[Any], right: list[Any]) -> list[Any]:
    """All the reducing that messages need: the gate has given ids and dropped repeats."""
    if isinstance(right, JournalMessages) and (isinstance(left, JournalMessages) or not left):
        seqs = getattr(left, "seqs", ()) + right.seqs
        return JournalMessages([*left, *right], right.thread, seqs)
    return [*left, *right]


class Input(TypedDict):
    messages: Annotated[list[AnyMessage], append]


class Output(Input):
    summary: NotRequired[str]


class State(Output):
    cursor: NotRequired[str]
    """Where in the journal the messages end. A fork from this checkpoint goes back to there."""


def cursor_of(state: ThreadState) -> str:
    return f"{state.lineage:x}:{state.tip}"


def position_in(state: ThreadState, cursor: str | None) -> int | None:
    """The record that a cursor names, or None if it is not one of this thread's."""
    lineage, _, seq = (cursor or "").partition(":")
    if seq == "0":
        return 0
    return int(seq) if lineage == f"{state.lineage:x}" and int(seq) <= state.seq else None


def view_of(state: ThreadState) -> dict[str, Any]:
    view = {"messages": _handed_out(state, state.window), "cursor": cursor_of(state)}
    return view | {"summary": state.summary} if state.summary else view


def changes(shown: ThreadState, state: ThreadState) -> dict[str, Any]:
    """The update that turns the view of `shown` into that of `state`."""
    update: dict[str, Any] = {}
    known = len(shown.window)
    if [s.seq for s in state.window[:known]] != [s.seq for s in shown.window]:
        update["messages"] = Overwrite(_handed_out(state, state.window))
    elif len(state.window) > known:
        update["messages"] = _handed_out(state, state.window[known:])
    if state.summary != shown.summary:
        update["summary"] = state.summary
    if state.tip != shown.tip:
        update["cursor"] = cursor_of(state)
    return update


def _handed_out(state: ThreadState, window: Sequence[Stored]) -> JournalMessages:
    # Copies, so that a caller who edits a message does not edit what the model will see.
    messages = (copy.copy(stored.message) for stored in window)
    return JournalMessages(messages, state.key, (stored.seq for stored in window))
