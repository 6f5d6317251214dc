"""A caller's input and config, checked and put in one form before anything is stored."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import (
    BaseMessage,
    ChatMessage,
    HumanMessage,
    convert_to_messages,
)
from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.types import Command

from agent.errors import ConfigurationError, InvalidInput
from agent.graph.callers import identify
from agent.journal.messages import fit_to_store, message_columns
from agent.journal.state import ThreadState
from agent.langgraph_internals import CONFIG_KEY_TASK_ID
from agent.settings import Settings
from agent.text import checked_id, shortened
from agent.tools.approvals import Caller
from agent.tools.arguments import hash_of

_SHAPE = '{"messages": [{"role": "user", "content": "..."}]}'


@dataclass
class Request:
    thread_id: str
    user_id: str | None
    caller: Caller
    run_id: str | None
    may_be_retried: bool
    """The server's run ids, in `configurable`, each name one request. One in metadata may not."""
    checkpoint_id: str | None
    is_from_server: bool
    waits_if_busy: bool

    messages: list[BaseMessage] = field(default_factory=list)
    made_up_ids: set[str | None] = field(default_factory=set)
    """The ids of the messages that came with none."""
    resume: Any = None
    cancels: bool = False
    answers: bool = True
    """False for `update_state`, which stores messages and calls no model."""

    def retries(self, state: ThreadState) -> bool:
        """Whether this is the thread's latest run, started again."""
        return self.may_be_retried and self.run_id == state.run_id


def read_config(config: RunnableConfig, settings: Settings) -> Request:
    given = config.get("configurable", {})
    if CONFIG_KEY_TASK_ID in given:
        raise ConfigurationError(
            "The agent cannot run as a part of another graph's thread, where it could not keep its "
            "promises. From a node or a tool, invoke it with a config of its own: "
            '{"configurable": {"thread_id": "..."}}.'
        )
    thread_id = _optional_id(given.get("thread_id"), "thread id")
    if thread_id is None:
        raise InvalidInput('A thread id is needed: pass {"configurable": {"thread_id": "..."}}.')
    is_from_server = "graph_id" in given
    caller, user_id = identify(given, is_from_server)
    run_id = given.get("run_id") or config.get("metadata", {}).get("run_id")
    # The server has applied the client's multitask strategy, so a run that it starts is to run.
    on_busy = given.get("on_busy", "wait" if is_from_server else settings.on_busy)
    if on_busy not in ("wait", "reject"):
        raise InvalidInput(f'on_busy is "wait" or "reject", not {on_busy!r}.')
    return Request(
        thread_id,
        _optional_id(user_id, "user id"),
        caller,
        _optional_id(run_id, "run id"),
        bool(given.get("run_id")),
        _optional_id(given.get("checkpoint_id"), "checkpoint id"),
        is_from_server,
        on_busy == "wait",
    )


def _optional_id(value: object, what: str) -> str | None:
    return None if value is None or not str(value).strip() else checked_id(value, what)


def read_input(request: Request, value: Any, settings: Settings) -> None:
    """Add what `invoke` or `stream` was given."""
    if value is None:
        return
    if isinstance(value, Command):
        targets = [value.goto] if isinstance(value.goto, str) else value.goto
        request.resume, request.cancels = value.resume, bool(value.goto)
        if value.goto and targets != [END]:
            raise InvalidInput("Command(goto=...) can name only END, which cancels the turn.")
        value = dict(value._update_as_tuples()) if value.update else {}
        if request.resume is not None or request.cancels:
            # With a decision, UIs send back results of their own making; those are dropped.
            _read_messages(request, value.get("messages", []), settings)
            if any(isinstance(message, HumanMessage) for message in request.messages):
                raise InvalidInput("Send the decision first, and the new message after it.")
            request.messages = []
            return
    if not isinstance(value, Mapping) or not value.get("messages"):
        raise InvalidInput(f"The input has no message. It should look like {_SHAPE}.")
    _read_messages(request, value["messages"], settings)


def read_update(request: Request, updates: Sequence[Any], summary: str, settings: Settings) -> None:
    """Add what `update_state` was given, as (values, as_node) pairs."""
    for values, as_node, *_ in updates:
        if as_node == "__copy__" and isinstance(values, list):
            read_update(request, values, summary, settings)
        elif values is None:
            request.cancels |= as_node == END
        elif isinstance(values, Mapping) and all(
            # A client may send back the whole state that it was shown.
            key == "messages" or (key, value) == ("summary", summary)
            for key, value in values.items()
        ):
            _read_messages(request, values.get("messages") or [], settings)
        else:
            raise InvalidInput(f"An update can only add messages. It should look like {_SHAPE}.")


def _read_messages(request: Request, given: Any, settings: Settings) -> None:
    items = given if isinstance(given, list) else [given]
    if len(items) > settings.max_input_messages:
        raise InvalidInput(
            f"The input has {len(items):,} messages; max_input_messages is "
            f"{settings.max_input_messages:,}."
        )
    size = 0
    for position, message in enumerate(_converted(items)):
        if isinstance(message, HumanMessage):
            _check_text(message, settings)
        message_id = _optional_id(message.id, "message id")
        if message_id is None:
            message_id = _made_up_id(request, position, message)
            request.made_up_ids.add(message_id)
        request.messages.append(fit_to_store(message, message_id))
        size += _stored_size(request.messages[-1])
        if size > settings.max_input_chars:
            raise InvalidInput(
                f"The input is larger than max_input_chars, {settings.max_input_chars:,}."
            )


def _converted(items: list[Any]) -> list[BaseMessage]:
    try:
        messages = convert_to_messages(items)
        # A ChatMessage has its role as text, which the conversion of a dict understands.
        return [
            convert_to_messages([{"role": m.role, "content": m.content, "id": m.id}])[0]
            if isinstance(m, ChatMessage)
            else m
            for m in messages
        ]
    except (ValueError, NotImplementedError, KeyError, TypeError) as error:
        reason = shortened(str(error).partition("\n")[0], 200)
        raise InvalidInput(f"A message cannot be read ({reason}). Send {_SHAPE}.") from None


def _check_text(message: HumanMessage, settings: Settings) -> None:
    text = message.text
    if len(text) > settings.max_message_chars:
        raise InvalidInput(
            f"The message has {len(text):,} characters; max_message_chars is "
            f"{settings.max_message_chars:,}."
        )
    blocks = [] if isinstance(message.content, str) else message.content
    has_media = any(isinstance(block, dict) and block.get("type") != "text" for block in blocks)
    if not text.strip() and not has_media:
        raise InvalidInput("The message is empty.")


def _made_up_id(request: Request, position: int, message: BaseMessage) -> str:
    if not request.may_be_retried:
        return str(uuid.uuid4())
    # The server retries a run with its original input, which must then be known as a resend.
    return str(uuid.UUID(hash_of([request.run_id, position, message.text])))


def _stored_size(message: BaseMessage) -> int:
    try:
        columns = message_columns(message)
    except TypeError as error:
        raise InvalidInput(f"A message holds something that cannot be stored: {error}") from None
    return len(columns["content"]) + len(columns["extras"] or b"")
