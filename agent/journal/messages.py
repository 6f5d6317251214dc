"""Messages as the journal keeps them: text in a column that SQL can read, the rest packed."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    InvalidToolCall,
    SystemMessage,
    ToolCall,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from agent.errors import InvalidInput
from agent.journal.vocabulary import Kind
from agent.text import storable

_CLASSES: dict[Kind, type[BaseMessage]] = {
    Kind.USER: HumanMessage,
    Kind.ASSISTANT: AIMessage,
    Kind.SYSTEM: SystemMessage,
    Kind.TOOL: ToolMessage,
}
_IN_COLUMNS = ("id", "type", "content")
_CONTENT_IS_JSON = "blocks"
# Builds only LangGraph's list of harmless classes; others come back as their data.
_serde = JsonPlusSerializer(allowed_msgpack_modules=None)


class Stored(NamedTuple):
    """A message and the position of the record that holds it."""

    seq: int
    message: BaseMessage


class JournalMessages(list[BaseMessage]):
    """Messages that know where the journal holds them, so that a checkpoint can just point."""

    def __init__(
        self, messages: Iterable[BaseMessage] = (), thread: int = 0, seqs: Iterable[int] = ()
    ) -> None:
        super().__init__(messages)
        self.thread = thread
        self.seqs = tuple(seqs)


def pack(fields: dict[str, Any]) -> bytes | None:
    return _serde.dumps_typed(fields)[1] if fields else None


def unpack(data: bytes | None) -> dict[str, Any]:
    return _serde.loads_typed(("msgpack", data)) if data else {}


def kind_of(message: BaseMessage) -> Kind:
    for kind, message_class in _CLASSES.items():
        if isinstance(message, message_class):
            return kind
    raise InvalidInput(
        f"A {type(message).__name__} cannot be stored: a thread holds user, assistant, system and "
        "tool messages, and only grows. To take one back, run from an earlier checkpoint."
    )


def calls_of(message: BaseMessage) -> list[ToolCall | InvalidToolCall]:
    """All that a reply asks for. A call that did not parse needs its result like any other."""
    if not isinstance(message, AIMessage):
        return []
    return [*message.tool_calls, *message.invalid_tool_calls]


def _given_fields(message: BaseMessage) -> dict[str, Any]:
    """The fields, other than those with a column, that differ from their default."""
    return {
        name: value
        for name, value in vars(message).items()
        if name not in _IN_COLUMNS
        and (value is not None if name == "artifact" else value)
        and (name, value) != ("status", "success")
    }


def fit_to_store(message: BaseMessage, message_id: str) -> BaseMessage:
    """Our own copy of a message from outside, which any database and provider can take."""
    message_class = _CLASSES[kind_of(message)]
    known = message_class.model_fields
    fields = {name: value for name, value in _given_fields(message).items() if name in known}
    if isinstance(message, ToolMessage):
        fields["tool_call_id"] = message.tool_call_id
    return message_class(storable(message.content), id=storable(message_id), **storable(fields))


def unvalidated(
    message_class: type[BaseMessage], fields: dict[str, Any], fields_set: Iterable[str]
) -> BaseMessage:
    """A message from all the fields of a valid one, far faster than pydantic would make it."""
    message = object.__new__(message_class)
    message.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": set(fields_set),
            "__pydantic_extra__": {},
            "__pydantic_private__": None,
        }
    )
    return message


def message_columns(message: BaseMessage) -> dict[str, Any]:
    extras = _given_fields(message)
    content = message.content
    if not isinstance(content, str):
        content = json.dumps(content, ensure_ascii=False, default=str)
        extras[_CONTENT_IS_JSON] = True
    return {"message_id": message.id, "content": content, "extras": pack(extras)}


def message_from(row: Any) -> BaseMessage:
    """The message in a row of the journal, be it a message's own record or a call's."""
    extras = unpack(row.extras)
    content = json.loads(row.content) if extras.pop(_CONTENT_IS_JSON, False) else row.content
    return _CLASSES.get(row.kind, ToolMessage)(content, id=row.message_id, **extras)
