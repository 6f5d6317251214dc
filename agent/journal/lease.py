"""Whether a thread's holder is alive.

Safety does not rest on this: the journal's key fences a replaced holder. The lease only says
when replacing one is fair. Each of a holder's records extends it; a heartbeat covers the gaps.
"""

import threading
import time
from collections import deque
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, ScalarSelect, bindparam, func, select, update

from agent.db import Database
from agent.db.schema.journal import journal, threads
from agent.db.sql import Now

_IDLE_SECONDS = 5


def _of_last_claim(value: ColumnElement[Any]) -> ScalarSelect[Any]:
    return (
        select(value)
        .where(journal.c.thread == threads.c.key, journal.c.lease_seconds.is_not(None))
        .order_by(journal.c.seq.desc())
        .limit(1)
        .correlate(threads)
        .scalar_subquery()
    )


# A condition on a row of `threads` whose phase is "running".
LEASE_IS_ALIVE = (func.coalesce(threads.c.lease_renewed_until, 0) > Now()) | (
    _of_last_claim(journal.c.at + journal.c.lease_seconds) > Now()
)
_RENEW = (
    update(threads)
    .where(threads.c.key == bindparam("held"))
    .where(_of_last_claim(journal.c.writer) == bindparam("token"))
    .values(lease_renewed_until=Now() + bindparam("seconds"))
)


@dataclass(eq=False, slots=True)
class Lease:
    """One that this process holds. Times are monotonic."""

    token: int
    thread: int
    deadline: float
    renewed_at: float


class Leases:
    """Renews this process's leases from a thread, which a blocked event loop cannot stall."""

    def __init__(self, database: Database, seconds: float) -> None:
        self._database = database
        self._seconds = seconds
        self._held: set[Lease] = set()
        self._given_up: deque[int] = deque(maxlen=10_000)
        self._lock = threading.Lock()
        self._heartbeat: threading.Thread | None = None

    def keep(self, lease: Lease) -> None:
        with self._lock:
            self._held.add(lease)
            if not (self._heartbeat and self._heartbeat.is_alive()):
                self._heartbeat = threading.Thread(
                    target=self._beat, name="turnkeep-lease", daemon=True
                )
                self._heartbeat.start()

    def drop(self, lease: Lease) -> None:
        with self._lock:
            self._held.discard(lease)

    def give_up(self, token: int) -> None:
        """Note a lease that could not be released, so that we need not wait it out ourselves."""
        self._given_up.append(token)

    async def is_alive(self, thread: int, holder: int | None) -> bool:
        if holder is None or holder in self._given_up:
            return False
        query = select(LEASE_IS_ALIVE).where(threads.c.key == thread)
        return bool(await self._database.read(lambda connection: connection.scalar(query)))

    def _beat(self) -> None:
        interval = self._seconds / 4
        last_needed = time.monotonic()
        while True:
            time.sleep(interval)
            now = time.monotonic()
            with self._lock:
                # Past its deadline, a run that nobody reads any more lets its thread go.
                self._held = {lease for lease in self._held if now < lease.deadline}
                due = [lease for lease in self._held if now - lease.renewed_at >= interval]
                if self._held:
                    last_needed = now
                elif now - last_needed > _IDLE_SECONDS:
                    self._heartbeat = None
                    return
            if due:
                self._renew(due)

    def _renew(self, due: list[Lease]) -> None:
        def renew(connection: Connection) -> None:
            # In key order, so that two processes cannot deadlock.
            for lease in sorted(due, key=lambda lease: lease.thread):
                began = time.monotonic()
                values = {"held": lease.thread, "token": lease.token, "seconds": self._seconds}
                if connection.execute(_RENEW, values).rowcount:
                    lease.renewed_at = began

        # A failure needs no handling here: the next beat tries again, and the fence stands.
        renewal = self._database.write_urgently(renew)
        wait([renewal], self._seconds)
        renewal.cancel()
