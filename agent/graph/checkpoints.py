"""What the gate needs of a thread's stored checkpoints."""

import uuid
from typing import NamedTuple

from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from sqlalchemy import select

from agent.db.schema.journal import threads
from agent.errors import NotFound
from agent.graph.replies import mended
from agent.graph.request import Request
from agent.graph.snapshots import Parent, Saver
from agent.graph.state import lineage_in, position_in
from agent.journal.draft import Draft
from agent.journal.messages import fit_to_store
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.langgraph_internals import INTERRUPT


class Named(NamedTuple):
    """What follows from the checkpoint that a request names. The defaults are for none."""

    interrupts: frozenset[str] = frozenset()
    fork_at: int | None = None
    """The position in the journal to go back to, if it is an older checkpoint."""
    fork_parent: Parent | None = None


async def _read(
    saver: Saver | None, thread_id: str, checkpoint_id: str | None = None
) -> CheckpointTuple | None:
    at = {"thread_id": thread_id, "checkpoint_ns": ""}
    if checkpoint_id:
        at["checkpoint_id"] = checkpoint_id
    return await saver.aget_tuple({"configurable": at}) if saver else None


async def latest_checkpoint(saver: Saver | None, thread_id: str) -> Parent | None:
    saved = await _read(saver, thread_id)
    return Parent.of(saved.checkpoint, saved.metadata) if saved else None


async def named_checkpoint(saver: Saver | None, request: Request, state: ThreadState) -> Named:
    if request.checkpoint_id is None or request.retries(state):  # a retry's fork is made already
        return Named()
    saved = await _read(saver, state.thread_id, request.checkpoint_id)
    if saved is None:
        raise NotFound(f"Thread {state.thread_id!r} has no checkpoint {request.checkpoint_id!r}.")
    raised = (value for _, channel, value in saved.pending_writes or () if channel == INTERRUPT)
    interrupts = frozenset(interrupt.id for some in raised for interrupt in some)
    values = saved.checkpoint["channel_values"]
    # A checkpoint may have taken input that is not yet in its state. New messages replace that.
    taken = {} if request.messages else values.get(START) or {}
    position = position_in(state, taken.get("cursor") or values.get("cursor"))
    if position == state.tip:
        return Named(interrupts)
    latest = await latest_checkpoint(saver, state.thread_id)
    if latest and latest.id == request.checkpoint_id:
        return Named(interrupts)
    if position is None:
        raise NotFound(f"Checkpoint {request.checkpoint_id!r} is not in this thread's journal.")
    if interrupts and request.is_from_server and request.messages and state.is_live(position):
        # A tab that has not seen an operator's decision means to go on, not to go back.
        return Named(interrupts)
    return Named(interrupts, position, Parent.of(saved.checkpoint, saved.metadata))


async def adopt(saver: Saver | None, journal: Journal, state: ThreadState) -> bool:
    """Import a thread that only a foreign checkpointer knows, such as one that it copied."""
    saved = await _read(saver, state.thread_id)
    values = saved.checkpoint["channel_values"] if saved else {}
    if not values.get("messages"):
        return False
    if lineage := lineage_in(values.get("cursor")):
        # It was ours. If no thread of its line is left to this user, it was erased, not copied.
        source = select(threads.c.key).filter_by(lineage=lineage, user_id=state.user_id).limit(1)
        if not await journal.database.read(lambda connection: connection.scalar(source)):
            return False
    draft = Draft(state)
    stored = convert_to_messages(values["messages"])
    history = [fit_to_store(message, message.id or str(uuid.uuid4())) for message in stored]
    for message in mended(list({message.id: message for message in history}.values())):
        draft.add_message(message)
    if summary := values.get("summary"):
        draft.summarize(summary, 0)
    await journal.commit(draft, "history_imported")
    return True
