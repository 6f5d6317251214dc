"""Forks, rollbacks and copies. They discard messages, never the record of an effect."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, func, insert, literal, select

from agent.db import Conflict
from agent.db.schema.journal import journal as rows
from agent.db.schema.journal import threads
from agent.errors import InvalidInput
from agent.journal.draft import Draft
from agent.journal.messages import Stored
from agent.journal.reading import find_records, in_slices, read_thread, read_thread_at
from agent.journal.state import Span, ThreadState
from agent.journal.store import Journal, write_draft
from agent.journal.vocabulary import MESSAGE_KINDS, Kind, Phase


def rewind(connection: Connection, draft: Draft, seq: int, *, revives: bool = True) -> None:
    """Make the conversation as it stood after record `seq` the live branch.

    The ledger is not rewound: a call that was open then, and has ended since, keeps its result.
    Without `revives`, what has been discarded since stays so.
    """
    then = read_thread_at(connection, draft.before, seq)
    state = draft.state
    if list(then.batch) != list(state.batch):
        draft.close_calls("the conversation went back to an earlier point")
    later = find_records(
        connection,
        state.key,
        rows.c.call_key.in_(then.batch),
        rows.c.seq.between(seq + 1, draft.before.seq),
    )
    later += [record for record in draft.records if record.call and record.call.key in then.batch]
    for record in later:
        if record.call and record.message and record.kind is Kind.RESULT:
            then.take_result(record.call.key, Stored(record.seq, record.message))
        if record.call:
            then.batch[record.call.key] = record.call
    state.window, state.batch, state.results = then.window, then.batch, then.results
    state.summary, state.summary_seq = then.summary, then.summary_seq
    state.rounds, state.paused_at = then.rounds, None
    state.watched = then.watched | state.watched  # the older window needs its news again
    spans = [*then.discarded, (seq + 1, state.seq), *([] if revives else state.discarded)]
    _discard(connection, draft, spans)
    if not revives:
        _drop_discarded(state)
    draft.branch(Phase.IDLE if then.phase is Phase.IDLE else Phase.ABANDONED)


def _discard(connection: Connection, draft: Draft, spans: Iterable[Span]) -> None:
    """Set what is off the branch, and watch the effects that this hides from the model."""
    state = draft.state
    state.discarded = _joined(spans)
    changed = set(state.discarded) ^ set(draft.before.discarded)
    since = min((first for first, _ in changed), default=state.seq)
    stored = find_records(
        connection,
        state.key,
        rows.c.seq.between(since, draft.before.seq),
        rows.c.effect != "read",
    )
    latest = {r.call.key: (r, r.call) for r in (*stored, *draft.records) if r.call}
    for key, (record, call) in latest.items():
        if record.settles_a_call or state.could_be_repeated(call):
            state.watched[key] = call
        elif key in state.watched and not draft.before.is_live(call.reply_seq):
            del state.watched[key]  # its branch is live again


def _drop_discarded(state: ThreadState) -> None:
    """A result goes with its reply: after a fork into a batch, its own record is off the branch."""
    kept, is_live = [], True
    for stored in state.window:
        if stored.message.type != "tool":
            is_live = state.is_live(stored.seq)
        if is_live:
            kept.append(stored)
    state.window = kept


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, last in sorted(span for span in spans if span[0] <= span[1]):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return joined


async def roll_back(journal: Journal, run_ids: Sequence[str]) -> None:
    """Discard what these runs added, and fence any that is still going. Safe to repeat."""

    def find(connection: Connection) -> list[tuple[str, str]]:
        query = select(threads.c.thread_id, rows.c.run_id, rows.c.seq).join_from(rows, threads)
        found = [
            row
            for some in in_slices(run_ids)
            for row in connection.execute(query.where(rows.c.run_id.in_(some)))
        ]
        found.sort(key=lambda row: -row.seq)
        return list(dict.fromkeys((row.thread_id, row.run_id) for row in found))

    for thread_id, run_id in await journal.database.read(find):
        while True:
            draft = Draft(await journal.load(thread_id))
            await journal.database.read(partial(_undo_run, draft=draft, run_id=run_id))
            try:
                await journal.commit(draft, "rolled_back")
                break
            except Conflict:
                continue


def _undo_run(connection: Connection, draft: Draft, run_id: str) -> None:
    state = draft.state
    own = find_records(connection, state.key, rows.c.run_id == run_id, rows.c.seq <= state.seq)
    if not own or not state.is_live(own[-1].seq):
        return
    later_turns = select(rows.c.seq).where(
        rows.c.thread == state.key,
        rows.c.seq > own[-1].seq,
        rows.c.turn > own[-1].turn,
        rows.c.live,
        rows.c.kind.in_(MESSAGE_KINDS),
    )
    if connection.scalar(later_turns.limit(1)) is None:
        state.run_id = None
        has_forked = any(record.kind is Kind.BRANCH for record in own)
        rewind(connection, draft, own[0].seq - 1, revives=has_forked)
        return
    # Later turns stand, so only this run's turn goes: whole, to keep calls with their results.
    of_turn = (rows.c.thread == state.key) & (rows.c.turn == own[-1].turn)
    bounds = select(func.min(rows.c.seq), func.max(rows.c.seq)).where(of_turn)
    first, last = connection.execute(bounds).one()
    _discard(connection, draft, [*state.discarded, (first, last)])
    _drop_discarded(state)
    draft.branch(state.phase)


def copy_thread(connection: Connection, source_id: str, target_id: str) -> tuple[int, int] | None:
    """Copy a thread's row and journal, inside the caller's transaction.

    Returns the keys of the source and the copy, or None if there is no source.
    """
    source = connection.execute(select(threads).where(threads.c.thread_id == source_id)).first()
    if source is None:
        return None
    if connection.scalar(select(threads.c.key).where(threads.c.thread_id == target_id)):
        raise InvalidInput(f"Cannot copy onto thread {target_id!r}: it exists already.")
    state = read_thread(connection, source_id)
    new_thread = insert(threads).values(
        thread_id=target_id,
        user_id=source.user_id,
        lineage=source.lineage,
        copied_through=state.seq,
    )
    key = connection.execute(new_thread.returning(threads.c.key)).scalar_one()
    # Without run ids, so that rolling back a run of the source leaves the copy alone.
    kept = [column for column in rows.c if column.name not in ("thread", "run_id")]
    copied = select(literal(key), *kept).where(rows.c.thread == source.key, rows.c.seq <= state.seq)
    connection.execute(insert(rows).from_select([rows.c.thread, *kept], copied))
    if state.phase is not Phase.IDLE:
        write_draft(connection, _close_inherited_turn(replace(state, thread_id=target_id, key=key)))
    return source.key, key


def _close_inherited_turn(state: ThreadState) -> Draft:
    draft = Draft(state)
    for call in state.open_calls:
        draft.put_call(replace(call, may_run_elsewhere=True))
    draft.close_turn("the thread was copied")
    return draft
