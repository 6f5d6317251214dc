"""When memory does its work: at a compaction, when a thread goes quiet, and on a user's return."""

import time
from concurrent.futures import Future
from functools import partial

from agent.background import settled
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.memory.bookmarks import Owner, behind
from agent.memory.jobs import Jobs, QuietWatch
from agent.memory.notes import Notebook
from agent.memory.profiles import Profiles
from agent.memory.recall import Recall
from agent.memory.summaries import Summaries

# After this many failures in a row, a summary is tried only once in as many turns.
_EAGER_ATTEMPTS = 3
# Fewer would cost more a message; a search first indexes whatever is left.
_RECORDS_PER_INDEXING = 300
_MOST_WATCHED_THREADS = 10_000
_THREADS_PER_RETURN = 10


class Upkeep:
    def __init__(
        self,
        journal: Journal,
        notebook: Notebook,
        jobs: Jobs,
        summaries: Summaries,
        profiles: Profiles,
        recall: Recall,
        *,
        shares_model: bool,
    ) -> None:
        self._database = journal.database
        self._settings = journal.settings
        self._notebook = notebook
        self._jobs = jobs
        self._summaries = summaries
        self._profiles = profiles
        self._recall = recall
        self._shares_model = shares_model
        self._quiet = QuietWatch(
            self._on_quiet, self._settings.quiet_seconds, _MOST_WATCHED_THREADS
        )

    def thread_met(self, state: ThreadState) -> None:
        """Learn from the user's other threads, whose process may have ended too soon for that."""
        if state.user_id is None or not self._profiles.can_learn:
            return
        # A new thread means that the user has left the others. But the conversation's own model
        # is not given other work just as it is asked for an answer.
        has_moved_on = state.turn == 1 and not self._shares_model
        quiet_for = 0 if has_moved_on else self._settings.quiet_seconds
        work = partial(self._learn_of, state.user_id, state.key, quiet_for)
        self._jobs.start("profile", state.user_id, work, thread_id=state.thread_id)

    def turn_closed(self, state: ThreadState) -> bool:
        """True if a summary is due."""
        self._quiet.touch(state.key, state.thread_id, state.user_id)
        if self._jobs.is_running("summary", state.key):
            return False
        notes = self._notebook.on(state)
        if not self._summaries.is_due(state, notes):
            notes.budget = self._settings.context_tokens
            return False
        return notes.failed_summaries < _EAGER_ATTEMPTS or state.turn % _EAGER_ATTEMPTS == 0

    async def compact(self, state: ThreadState) -> ThreadState:
        notes = self._notebook.on(state)
        deadline = time.monotonic() + self._settings.summary_wait_seconds
        compacted, learning = state, None

        async def work() -> None:
            nonlocal compacted, learning
            if state.seq - notes.indexed_seq >= _RECORDS_PER_INDEXING:
                notes.indexed_seq = state.seq
                self._index(state.key, state.thread_id, state.user_id)
            notes.failed_summaries += 1
            compacted = await self._summaries.compact(state, notes)
            notes.failed_summaries = 0
            learning = self._learn(state.key, state.thread_id, state.user_id)

        job = self._jobs.start("summary", state.key, work, thread_id=state.thread_id)
        await settled(job, deadline - time.monotonic())
        if learning:
            await settled(learning, deadline - time.monotonic())
        return compacted

    async def catch_up(self, user_id: str) -> None:
        owner = Owner(user_id)
        await self._recall.index(owner)
        await self._recall.embed_missing(owner)
        if self._profiles.can_learn:
            unread = await self._database.read(lambda c: behind(c, "profile", user_id), slow=True)
            for bookmark in reversed(unread):
                await self._profiles.learn(user_id, bookmark.thread)

    def _on_quiet(self, thread: int, thread_id: str, user_id: str | None) -> None:
        self._index(thread, thread_id, user_id)
        # Another process may have taken the thread over, so the journal says if it is quiet.
        self._learn(thread, thread_id, user_id, self._settings.quiet_seconds / 2)

    def _index(self, thread: int, thread_id: str, user_id: str | None) -> None:
        if self._settings.recall:
            owner = Owner.of(user_id, thread)
            work = partial(self._recall.index, owner, thread)
            self._jobs.queue("indexing", owner, work, thread_id=thread_id)

    def _learn(
        self, thread: int, thread_id: str, user_id: str | None, quiet_for: float = 0
    ) -> Future[bool] | None:
        if user_id is None or not self._profiles.can_learn:
            return None
        work = partial(self._profiles.learn, user_id, thread, quiet_for)
        return self._jobs.start("profile", thread, work, thread_id=thread_id)

    async def _learn_of(self, user_id: str, current: int, quiet_for: float) -> None:
        about = self._notebook.about(user_id)
        find = partial(behind, reader="profile", user_id=user_id, lately=about.is_caught_up)
        others = [b.thread for b in await self._database.read(find) if b.thread != current]
        about.is_caught_up = len(others) <= _THREADS_PER_RETURN
        for thread in others[:_THREADS_PER_RETURN]:
            learn = partial(self._profiles.learn, user_id, thread, quiet_for)
            await settled(self._jobs.start("profile", thread, learn), None)
