"""One page of a thread, in the order in which things happened."""

from typing import NamedTuple

from langchain_core.messages import BaseMessage
from sqlalchemy import select

from agent.db.schema.journal import journal
from agent.graph.compiled import Agent
from agent.journal.calls import Call
from agent.journal.listing import ThreadInfo
from agent.journal.messages import kind_of
from agent.journal.vocabulary import Kind

_PAGE = 100


class Moment(NamedTuple):
    seq: int
    at: float
    kind: str
    """A message's role, `call` or `summary`."""
    text: str
    call: Call | None = None
    is_taken_back: bool = False


async def read_timeline(
    agent: Agent, thread: ThreadInfo, before: int | None
) -> tuple[list[Moment], int | None]:
    """The page that ends at `before`, or the latest, and where the page before it ends."""
    state = await agent.parts.journal.load(thread.thread_id)
    end = before or state.seq + 1
    entries, earlier = await agent.threads.transcript(thread.thread_id, before=end, limit=_PAGE)
    moments = []
    for entry in entries:
        if call := entry.call:
            # The result as it stands today: an operator may have settled it since.
            text = _text_of(call.result or entry.message)
            moments.append(Moment(call.reply_seq, call.started_at or entry.at, "call", text, call))
        elif text := _text_of(entry.message):
            moments.append(Moment(entry.seq, entry.at, kind_of(entry.message), text))
    if before is None and entries:
        for call in state.open_calls:
            at = call.started_at or thread.updated_at
            moments.append(Moment(call.reply_seq, at, "call", "", call))
    for call in state.watched.values():
        # An edit or a rollback takes back messages, but not what a tool did.
        if not state.is_live(call.reply_seq) and (earlier or 0) <= call.reply_seq < end:
            at = call.started_at or thread.updated_at
            text = _text_of(call.result) if call.result else ""
            moments.append(Moment(call.reply_seq, at, "call", text, call, is_taken_back=True))
    query = select(journal.c.seq, journal.c.at, journal.c.content).where(
        journal.c.thread == thread.key,
        journal.c.seq.between(earlier or 0, end - 1),
        journal.c.kind == Kind.SUMMARY.value,
        journal.c.live,
    )
    summaries = await agent.parts.journal.database.read(lambda c: c.execute(query).all())
    moments += [Moment(seq, at, "summary", text) for seq, at, text in summaries]
    return sorted(moments, key=lambda moment: moment.seq), earlier


def _text_of(message: BaseMessage) -> str:
    """With a word for each image or file, which the console does not load."""
    blocks = [] if isinstance(message.content, str) else message.content_blocks
    media = [f"[{b['type']}]" for b in blocks if b["type"] in ("image", "audio", "video", "file")]
    return "\n".join(filter(None, [message.text, *media]))
