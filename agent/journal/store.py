"""Loads threads and commits drafts."""

import threading
from collections import OrderedDict
from collections.abc import Callable

from sqlalchemy import Connection, delete, select, update

from agent import telemetry
from agent.db import Conflict, Database, Rows
from agent.db.inserts import insert_rows
from agent.db.schema.journal import journal, threads
from agent.db.sql import upsert
from agent.journal.draft import Draft, new_token
from agent.journal.lease import Leases
from agent.journal.reading import read_thread, read_thread_at
from agent.journal.state import ThreadState
from agent.journal.vocabulary import Phase
from agent.settings import Settings

Change = Callable[[Draft], None]
# A window with more text than this is loaded for each turn rather than kept in memory.
_CACHED_WINDOW_CHARS = 250_000


class Journal:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings
        self.leases = Leases(database, settings.lease_seconds)
        self.erasures = 0
        """Threads erased through this object, for those who cache what came from a thread."""
        self._cache: OrderedDict[str, ThreadState] = OrderedDict()
        self._cache_lock = threading.Lock()

    def last_seen(self, thread_id: str) -> ThreadState | None:
        """The thread as this process last saw it. Safe to append to: if stale, that collides."""
        return self._cache.get(thread_id)

    async def load(self, thread_id: str, known: ThreadState | None = None) -> ThreadState:
        known = known or self.last_seen(thread_id)
        state = await self.database.read(lambda c: read_thread(c, thread_id, known))
        self._remember(state)
        return state

    async def load_at(self, state: ThreadState, seq: int) -> ThreadState:
        return await self.database.read(lambda c: read_thread_at(c, state, seq))

    async def commit(self, draft: Draft, point: str) -> ThreadState:
        """Append the draft durably, or raise `Conflict` if the thread has moved on."""
        if not draft.records:
            return draft.before
        state = draft.state
        telemetry.emit("commit.before", point=point, thread_id=state.thread_id)
        try:
            if state.key and state.discarded == draft.before.discarded:
                await self.database.insert(_rows(draft))
            else:
                await self.database.write(lambda connection: write_draft(connection, draft))
        except Conflict:
            # After a dropped connection the insert is repeated, and may collide with itself.
            if not await self.database.read(lambda connection: _has_landed(connection, draft)):
                raise
        telemetry.emit("commit.after", point=point, thread_id=state.thread_id)
        self._remember(state)
        return state

    async def amend(self, state: ThreadState, point: str, change: Change) -> ThreadState:
        """Commit `change` without holding the thread, making it afresh after each collision.

        A live holder reads such records when it next collides with them, and carries on. If the
        thread is erased meanwhile, nothing is written.
        """
        key = state.key
        while key and state.key == key:
            draft = Draft(state)
            change(draft)
            try:
                return await self.commit(draft, point)
            except Conflict:
                state = await self.load(state.thread_id, state)
        return state

    async def erase(self, thread_id: str) -> bool:
        """Remove a thread and all that refers to it. False if there was none."""

        def remove(connection: Connection) -> int:
            from agent.retrieval import forget_threads  # numpy is slow to import

            named = threads.c.thread_id == thread_id
            # A user's index spans threads, so no cascade reaches the terms that this one added.
            forget_threads(connection, connection.scalars(select(threads.c.key).where(named)).all())
            return connection.execute(delete(threads).where(named)).rowcount

        erased = await self.database.write(remove, slow=True)
        self._remember(ThreadState(thread_id))
        self.erasures += 1
        return erased > 0

    def _remember(self, state: ThreadState) -> None:
        with self._cache_lock:
            self._cache.pop(state.thread_id, None)
            # Only an idle thread is appended to without a read.
            is_idle = state.key and state.phase is Phase.IDLE
            if is_idle and state.window_chars <= _CACHED_WINDOW_CHARS:
                self._cache[state.thread_id] = state
            if len(self._cache) > self.settings.cached_threads:
                self._cache.popitem(last=False)


def write_draft(connection: Connection, draft: Draft) -> None:
    """Append inside a transaction, with what a new thread or a new branch also needs."""
    state = draft.state
    if not draft.before.key:
        state.lineage = new_token()
        owner = {"user_id": state.user_id, "lineage": state.lineage}
        # A checkpointer may have made the row. If it has records, the append below collides.
        statement = (
            upsert(connection, threads)
            .values(thread_id=state.thread_id, **owner)
            .on_conflict_do_update(index_elements=["thread_id"], set_=owner)
        )
        state.key = connection.execute(statement.returning(threads.c.key)).scalar_one()
    insert_rows(connection, _rows(draft))
    were, are = set(draft.before.discarded), set(state.discarded)
    for spans, live in ((were - are, True), (are - were, False)):
        for first, last in spans:
            inside = (journal.c.thread == state.key) & journal.c.seq.between(first, last)
            connection.execute(update(journal).where(inside).values(live=live))


def _rows(draft: Draft) -> Rows:
    return Rows(journal, [record.to_row(draft.state.key) for record in draft.records])


def _has_landed(connection: Connection, draft: Draft) -> bool:
    last = draft.records[-1]
    query = select(journal.c.writer).where(
        journal.c.thread == draft.state.key, journal.c.seq == last.seq
    )
    return bool(connection.scalar(query) == draft.writer)
