"""The graph's state: a view of the journal, which holds only what is already durable."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage, BaseMessage
from langgraph.types import Overwrite
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

from agent.journal.messages import JournalMessages, Stored, unvalidated
from agent.journal.state import ThreadState
from agent.text import storable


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


def lineage_in(cursor: str | None) -> int:
    return int(cursor.partition(":")[0], 16) if cursor else 0


def position_in(state: ThreadState, cursor: str | None) -> int | None:
    """The record that a cursor names, or None if it is not one of this thread's."""
    if cursor is None:
        return None
    seq = int(cursor.partition(":")[2])
    return seq if seq == 0 or (lineage_in(cursor) == state.lineage and seq <= state.seq) else None


def public_view(state: ThreadState) -> dict[str, Any]:
    view: dict[str, Any] = {"messages": _handed_out(state, state.window)}
    return view | {"summary": state.summary} if state.summary else view


def view_of(state: ThreadState) -> dict[str, Any]:
    return public_view(state) | {"cursor": cursor_of(state)}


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
    messages = [_own_copy(stored.message) for stored in window]
    return JournalMessages(messages, state.key, [stored.seq for stored in window])


def _own_copy(message: BaseMessage) -> BaseMessage:
    """So that a caller who edits a message does not edit what the model will see.

    Built by hand, as pydantic's deep copy of a window would take as long as the rest of a turn.
    """
    fields = message.__dict__.copy()
    for name in ("content", "tool_calls", "additional_kwargs"):
        if type(value := fields.get(name)) in (list, dict):
            fields[name] = storable(value) if value else type(value)()
    return unvalidated(type(message), fields, message.__pydantic_fields_set__)
