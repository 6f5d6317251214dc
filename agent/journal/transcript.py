"""All that was said on a thread's live branch, whatever the window has dropped."""

from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage
from sqlalchemy import Connection, select

from agent.db.schema.journal import journal
from agent.journal.calls import Call
from agent.journal.messages import calls_of, kind_of, message_from
from agent.journal.records import Record
from agent.journal.vocabulary import MESSAGE_KINDS, Kind


class TranscriptEntry(NamedTuple):
    seq: int
    turn: int
    at: float
    message: BaseMessage
    call: Call | None = None
    """For a result: its ledger entry today, which may have been settled since."""

    def as_data(self) -> dict[str, Any]:
        """The entry as plain JSON data."""
        message = self.message
        data: dict[str, Any] = {"seq": self.seq, "turn": self.turn, "at": self.at, "id": message.id}
        data |= {"role": kind_of(message).value, "content": message.content}
        if calls := calls_of(message):
            data["tool_calls"] = [
                {name: c[name] for name in ("id", "name", "args")} for c in map(dict, calls)
            ]
        if isinstance(message, ToolMessage):
            data |= {"tool_call_id": message.tool_call_id, "name": message.name}
        if self.call:
            data |= {"call_key": self.call.key, "status": self.call.status.value}
        return data


class TranscriptPage(NamedTuple):
    entries: list[TranscriptEntry]
    next: int | None
    """Pass this as `after`, or as `before` when paging backwards. None on the last page."""

    @property
    def messages(self) -> list[BaseMessage]:
        return [entry.message for entry in self.entries]


def read_page(
    connection: Connection, thread: int, *, after: int, before: int | None, limit: int
) -> TranscriptPage:
    """Up to `limit` messages, oldest first. Results come with their reply and are not counted."""
    of_thread = journal.c.thread == thread
    said = select(journal).where(of_thread, journal.c.live, journal.c.kind.in_(MESSAGE_KINDS))
    said = said.where(journal.c.seq > after)
    if before is None:
        said = said.order_by(journal.c.seq)
    else:
        said = said.where(journal.c.seq < before).order_by(journal.c.seq.desc())
    rows = connection.execute(said.limit(limit + 1)).all()
    next_page = rows[limit - 1].seq if len(rows) > limit else None
    entries = sorted(TranscriptEntry(r.seq, r.turn, r.at, message_from(r)) for r in rows[:limit])
    results = _results_of(connection, thread, [e for e in entries if calls_of(e.message)])
    ordered = [item for entry in entries for item in (entry, *results.get(entry.seq, ()))]
    return TranscriptPage(ordered, next_page)


def _results_of(
    connection: Connection, thread: int, replies: list[TranscriptEntry]
) -> dict[int, list[TranscriptEntry]]:
    """Each reply's results, in the order of its calls rather than that of finishing."""
    if not replies:
        return {}
    last = replies[-1].seq + len(calls_of(replies[-1].message))
    # A reply's ledger entries directly follow it; their later records may stand anywhere.
    first_records = journal.alias()
    keys = select(first_records.c.call_key).where(
        first_records.c.thread == thread,
        first_records.c.seq.between(replies[0].seq, last),
        first_records.c.call_key.is_not(None),
    )
    # "+ 0" steers the planner to the index of calls, rather than through the whole thread.
    query = select(journal).where(journal.c.call_key.in_(keys), journal.c.thread + 0 == thread)
    calls: dict[str, Call] = {}
    shown: dict[str, TranscriptEntry] = {}
    for row in connection.execute(query.order_by(journal.c.seq)):
        record = Record.from_row(row)
        assert record.call is not None
        calls[record.call.key] = record.call
        if record.kind is Kind.RESULT and record.message:
            shown[record.call.key] = TranscriptEntry(row.seq, row.turn, row.at, record.message)
    results: dict[int, list[TranscriptEntry]] = {}
    for key, call in calls.items():
        if key in shown:
            results.setdefault(call.reply_seq, []).append(shown[key]._replace(call=call))
    return results
