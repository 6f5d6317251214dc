"""Threads for whoever runs the agent: list, read, cancel, copy and delete."""

from collections.abc import AsyncIterator, Awaitable, Callable

from agent.errors import InvalidInput, NotFound
from agent.graph.snapshots import Saver
from agent.journal.draft import Draft
from agent.journal.listing import ThreadInfo, list_threads
from agent.journal.state import ThreadState
from agent.journal.store import Journal
from agent.journal.transcript import TranscriptEntry, TranscriptPage, read_page
from agent.journal.vocabulary import Phase

_Infos = list[ThreadInfo]  # inside the class, `list` names the method


class Threads:
    def __init__(
        self,
        journal: Journal,
        saver: Saver,
        foreign_saver: Saver | None = None,
        after_commit: Callable[[Draft], Awaitable[None]] | None = None,
    ) -> None:
        self._foreign_saver = None if foreign_saver is saver else foreign_saver
        self._after_commit = after_commit
        self._journal = journal
        self._saver = saver

    async def list(
        self,
        *,
        user_id: str | None = None,
        status: str | None = None,
        before: int | None = None,
        limit: int | None = 50,
    ) -> _Infos:
        """The most recently created first."""
        return await list_threads(
            self._journal.database, user_id=user_id, status=status, before=before, limit=limit
        )

    async def get(self, thread_id: str) -> ThreadInfo:
        for found in await list_threads(self._journal.database, thread_id=thread_id):
            return found
        raise NotFound(f"There is no thread {thread_id!r}.")

    async def transcript(
        self, thread_id: str, *, after: int = 0, before: int | None = None, limit: int = 200
    ) -> TranscriptPage:
        """A page of all that was said, oldest first. With `before`, the page that ends there."""
        if limit < 1:
            raise InvalidInput("The limit of a page is at least 1.")
        key = (await self.get(thread_id)).key
        return await self._journal.database.read(
            lambda c: read_page(c, key, after=after, before=before, limit=limit)
        )

    async def read(self, thread_id: str, *, after: int = 0) -> AsyncIterator[TranscriptEntry]:
        """The whole transcript, fetched a page at a time."""
        position: int | None = after
        while position is not None:
            entries, position = await self.transcript(thread_id, after=position)
            for entry in entries:
                yield entry

    async def crashed(self, *, since: float) -> AsyncIterator[str]:
        """Threads whose worker died after `since`, in Unix time; not those stopped on purpose."""
        for info in await self.list(status=Phase.ABANDONED, limit=None):
            if info.updated_at < since:
                continue
            # A run that is cancelled, or fails, says so. Only a dead one is still on record.
            state = await self._journal.load(info.thread_id)
            is_alive = await self._journal.leases.is_alive(state.key, state.holder)
            if state.phase is Phase.RUNNING and not is_alive:
                yield info.thread_id

    async def cancel(self, thread_id: str) -> bool:
        """Close the open turn, even one that is running elsewhere. False if there was none."""
        state = await self._load(thread_id)
        drafts = []

        def close(draft: Draft) -> None:
            drafts.append(draft)
            if draft.state.turn == state.turn:  # it may have ended, and the next is not ours
                draft.close_turn("the turn was cancelled")

        await self._journal.amend(state, "turn_cancelled", close)
        if drafts and self._after_commit:
            await self._after_commit(drafts[-1])
        return state.phase is not Phase.IDLE

    async def copy(self, thread_id: str, new_thread_id: str) -> None:
        await self.get(thread_id)
        await self._saver.acopy_thread(thread_id, new_thread_id)

    async def delete(self, thread_id: str) -> None:
        """Erase the thread and all that came from it. A turn that is running is stopped."""
        await self._saver.adelete_thread(thread_id)
        if self._foreign_saver:
            await self._foreign_saver.adelete_thread(thread_id)

    async def _load(self, thread_id: str) -> ThreadState:
        await self.get(thread_id)
        return await self._journal.load(thread_id)
