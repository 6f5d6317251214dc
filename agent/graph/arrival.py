"""Which of a request's messages are new to the thread, and which it has seen before."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from sqlalchemy import Connection, select

from agent.db.schema.journal import journal
from agent.errors import InvalidInput, MessageConflict, NotAllowed
from agent.graph.replies import mended
from agent.graph.request import Request
from agent.journal.messages import calls_of, message_from
from agent.journal.reading import find_records, in_slices
from agent.journal.records import Record
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Kind


@dataclass
class Known:
    """What the journal holds that bears on a request."""

    by_id: dict[str | None, list[Record]] = field(default_factory=dict)
    """Every revision of each user message whose id the request uses."""
    latest_texts: list[str] = field(default_factory=list)
    """The last user messages on the live branch, to line up history that has no ids."""


@dataclass
class Arrival:
    new: list[BaseMessage] = field(default_factory=list)
    resent: Record | None = None
    """Where there is nothing new: the accepted message that the request ends with."""
    revises: int | None = None
    """The position of a message that `new` replaces, in a fork."""


def look_up(connection: Connection, state: ThreadState, request: Request) -> Known:
    known = Known()
    said = [message for message in request.messages if isinstance(message, HumanMessage)]
    for ids in in_slices({message.id for message in said}):
        conditions = (journal.c.message_id.in_(ids), journal.c.revision.is_not(None))
        for record in find_records(connection, state.key, *conditions):
            if record.seq > state.seq:
                break  # added since the thread was read, which the commit will find out
            known.by_id.setdefault(record.message.id if record.message else None, []).append(record)
    if len(said) > 1 and request.made_up_ids:
        query = select(journal).where(
            journal.c.thread == state.key, journal.c.live, journal.c.kind == Kind.USER.value
        )
        rows = connection.execute(query.order_by(journal.c.seq.desc()).limit(len(said))).all()
        known.latest_texts = [message_from(row).text for row in reversed(rows)]
    return known


def sort_out(
    request: Request, state: ThreadState, known: Known, fork: ThreadState | None
) -> Arrival:
    """`fork` is the thread at the older checkpoint that the request names, if it names one."""
    base = fork or state
    messages = request.messages
    if len(messages) > 1 and _is_placeholder(messages[-1]):
        messages = messages[:-1]
    accepted = [(i, r) for i, m in enumerate(messages) if (r := _accepted(m, known, state))]
    start = accepted[-1][0] + 1 if accepted else 0
    revises = _revised(messages, known, base, request, is_fork=fork is not None)
    if revises:
        start = next(i for i, message in enumerate(messages) if message.id == revises[0])
    if not accepted and not base.window and not base.summary:
        new = mended(_without_repeats(messages))
    elif request.answers:
        new = _new_end(messages, start, known, request.made_up_ids)
        new = [*_new_instructions(messages, base), *new] if new else []
    else:
        in_window = {stored.message.id for stored in base.window} - {revises and revises[0]}
        new = [m for m in _without_repeats(messages[start:]) if m.id not in in_window]
        new = [message for message in new if not isinstance(message, ToolMessage)]
        if any(calls_of(message) for message in new):
            raise InvalidInput("update_state cannot add tool calls: only the model makes them.")
    _check_roles(new, request)
    if request.answers and not any(isinstance(message, HumanMessage) for message in new):
        if not accepted or any(isinstance(message, HumanMessage) for message in messages[start:]):
            raise InvalidInput("The input has no new user message at its end.")
        return Arrival(resent=accepted[-1][1])
    return Arrival(new, revises=revises[1] if revises else None)


def _is_placeholder(message: BaseMessage) -> bool:
    """Some clients end with the empty bubble that the answer will fill."""
    return isinstance(message, AIMessage) and not message.content and not calls_of(message)


def _accepted(message: BaseMessage, known: Known, state: ThreadState) -> Record | None:
    """The record of which `message` is a resend; one on the live branch, if there is a choice."""
    same = [
        record
        for record in known.by_id.get(message.id, ())
        if record.message and _same_content(record.message, message)
    ]
    return max(same, key=lambda record: (state.is_live(record.seq), record.seq), default=None)


def _same_content(one: BaseMessage, other: BaseMessage) -> bool:
    # Clients turn text into a list of one text block, and back.
    return one.content == other.content or one.content_blocks == other.content_blocks


def _revised(
    messages: Sequence[BaseMessage],
    known: Known,
    base: ThreadState,
    request: Request,
    is_fork: bool,
) -> tuple[str | None, int] | None:
    """The id and position of the first message on the branch that comes back changed."""
    in_window = {s.message.id: s for s in base.window if isinstance(s.message, AIMessage)}
    for message in messages:
        versions = [
            (record.seq, record.message)
            for record in known.by_id.get(message.id, ())
            if record.seq <= base.seq and base.is_live(record.seq) and record.message
        ]
        # In a run, assistant messages are only the client's copy of the history.
        if not request.answers and message.id in in_window:
            versions.append(in_window[message.id])
        if versions and not _same_content(versions[-1][1], message):
            if not is_fork:
                raise MessageConflict(
                    f"Message {message.id!r} was accepted before, with other content. Give a new "
                    "message a new id; to edit one, run from an earlier checkpoint."
                )
            return message.id, versions[-1][0]
    return None


def _new_end(
    messages: Sequence[BaseMessage], start: int, known: Known, made_up: Collection[str | None]
) -> list[BaseMessage]:
    """The user messages after the client's copy of the history."""
    answers = [i for i, message in enumerate(messages) if isinstance(message, AIMessage)]
    start = max(start, answers[-1] + 1 if answers else 0)
    end = _without_repeats([m for m in messages[start:] if isinstance(m, HumanMessage)])
    # History can also end in messages that got no answer. With no ids, their text tells.
    texts = [message.text for message in messages if isinstance(message, HumanMessage)]
    for stored in range(len(end) - 1, 0, -1):
        history = texts[: len(texts) - len(end) + stored]
        if end[stored - 1].id in made_up and history == known.latest_texts[-len(history) :]:
            return end[stored:]
    return end


def _new_instructions(messages: Sequence[BaseMessage], base: ThreadState) -> list[BaseMessage]:
    """System messages, which clients tend to send with every request."""
    standing = [s.message.text for s in base.window if isinstance(s.message, SystemMessage)]
    return [m for m in messages if isinstance(m, SystemMessage) and m.text not in standing]


def _without_repeats(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    first: dict[str | None, BaseMessage] = {}
    for message in messages:
        if not _same_content(first.setdefault(message.id, message), message):
            raise MessageConflict(f"Two different messages have the id {message.id!r}.")
    return list(first.values())


def _check_roles(new: Sequence[BaseMessage], request: Request) -> None:
    if not request.caller.is_operator and any(not isinstance(m, HumanMessage) for m in new):
        raise NotAllowed("A signed-in user can add only user messages.")
