"""A run's hold on a thread, from its claim to its release."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from typing import TypeVar

from agent import telemetry
from agent.db import Conflict
from agent.errors import StorageError, TurnLost, TurnTimeout
from agent.journal.draft import Draft, new_token
from agent.journal.lease import Lease
from agent.journal.state import ThreadState
from agent.journal.store import Change, Journal
from agent.journal.vocabulary import Phase

T = TypeVar("T")


class Turn:
    def __init__(self, journal: Journal, thread_id: str, run_id: str | None = None) -> None:
        self.journal = journal
        self.state = ThreadState(thread_id)
        self.is_lost = False
        """Set once this run must write nothing more, checkpoints included."""
        self._run_id = run_id
        self._lease = Lease(new_token(), 0, 0, 0)
        self._one_commit_at_a_time = asyncio.Lock()
        self._is_unsure = False

    @property
    def is_held(self) -> bool:
        return self.state.holder == self._lease.token and not self.is_lost

    @property
    def seconds_left(self) -> float:
        return self._lease.deadline - time.monotonic()

    def draft(self, state: ThreadState) -> Draft:
        """A draft that claims or keeps the thread by leaving it in phase "running"."""
        return Draft(state, self._lease.token, self.journal.settings.lease_seconds, self._run_id)

    async def claim(self, draft: Draft, point: str) -> None:
        """Commit the run's first draft, or raise `Conflict`."""
        await self._append(draft, point)
        self._lease.thread = self.state.key
        self._lease.deadline = time.monotonic() + self.journal.settings.turn_timeout_seconds
        if self.is_held:
            self.journal.leases.keep(self._lease)

    async def commit(self, point: str, change: Change) -> Draft:
        """Commit `change`, making it afresh if a late result or a summary got in first."""
        async with self._one_commit_at_a_time:
            while True:
                self._check_held()
                draft = self.draft(self.state)
                change(draft)
                try:
                    await self._append(draft, point)
                    return draft
                except Conflict:
                    await self._catch_up()

    async def check(self) -> None:
        """Raise unless the run may go on to call a model or a tool."""
        if self.seconds_left <= 0:
            raise self._timed_out()
        if time.monotonic() - self._lease.renewed_at > self.journal.settings.lease_seconds:
            async with self._one_commit_at_a_time:  # we were frozen, and may have been replaced
                await self._catch_up()
        self._check_held()

    async def before_deadline(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.seconds_left) as limit:
                return await work
        except TimeoutError:
            if limit.expired():
                raise self._timed_out() from None
            raise

    async def release(self, wind_up: Change | None) -> None:
        """Give the thread back, if the turn did not end by itself."""
        if self.is_held or self._is_unsure:
            # A run is often here because it was cancelled, and may be cancelled again.
            self._releasing = asyncio.ensure_future(self._release(wind_up))
            await asyncio.shield(self._releasing)
        else:
            self.journal.leases.drop(self._lease)

    async def _release(self, wind_up: Change | None) -> None:
        def let_go(draft: Draft) -> None:
            if wind_up:
                wind_up(draft)
            if draft.state.phase is Phase.RUNNING:
                draft.mark(Phase.ABANDONED)

        self.journal.leases.drop(self._lease)
        try:
            if self._is_unsure and not self.is_lost:
                await self._catch_up()
            if self.is_held:
                await self.commit("turn_released", let_go)
        except (StorageError, TurnLost):
            pass  # the lease lapses by itself, and the run's own error matters more
        finally:
            if self.is_held or self._is_unsure:
                self.journal.leases.give_up(self._lease.token)

    async def _append(self, draft: Draft, point: str) -> None:
        began = time.monotonic()
        self._is_unsure = True
        try:
            self.state = await self.journal.commit(draft, point)
        except Conflict:
            self._is_unsure = False
            raise
        except StorageError:
            self.is_lost = True  # the commit may yet land, so nothing more can be decided here
            raise
        self._is_unsure = False
        if draft.records:
            self._lease.renewed_at = began
        if not self.is_held:
            self.journal.leases.drop(self._lease)

    async def _catch_up(self) -> None:
        self.state = await self.journal.load(self.state.thread_id, self.state)

    def _timed_out(self) -> TurnTimeout:
        limit = self.journal.settings.turn_timeout_seconds
        return TurnTimeout(f"The turn passed its limit of {limit:g} s. It can be resumed.")

    def _check_held(self) -> None:
        if not self.is_held:
            self.is_lost = True
            thread_id = self.state.thread_id
            telemetry.emit("turn.lost", logging.WARNING, thread_id=thread_id)
            raise TurnLost(
                f"This run no longer holds thread {thread_id!r}: its turn was taken over, "
                "cancelled, rolled back or erased."
            )
