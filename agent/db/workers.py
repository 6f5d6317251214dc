"""Daemon threads that each hold a connection, started on demand and ended when idle."""

import os
import threading
from collections import deque

from agent.db.engine import Connector
from agent.db.session import Job, Session

_IDLE_SECONDS = 60


class Workers:
    def __init__(self, connector: Connector, limit: int) -> None:
        self._connector = connector
        self._limit = limit
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._stopping = False

    def submit(self, job: Job) -> None:
        if self._pid != os.getpid():  # forked: the threads stayed with the parent
            self._reset()
        with self._changed:
            self._stopping = False
            self._queue.append(job)
            if len(self._queue) > self._idle and len(self._threads) < self._limit:
                thread = threading.Thread(target=self._serve, name="turnkeep-db", daemon=True)
                self._threads.add(thread)
                thread.start()
            self._changed.notify()

    def stop(self) -> None:
        """Let go of the connections once the queue is empty. A later job opens new ones."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def _serve(self) -> None:
        session = Session(self._connector)
        while self._run_next(session):
            pass
        session.close()

    def _run_next(self, session: Session) -> bool:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._queue or self._stopping, _IDLE_SECONDS)
            self._idle -= 1
            if not self._queue:
                self._threads.discard(threading.current_thread())
                return False
            jobs = [self._queue.popleft()]
            while jobs[0].work is None and self._queue and self._queue[0].work is None:
                jobs.append(self._queue.popleft())
        # A job whose caller has given up must not land behind its back.
        if wanted := [job for job in jobs if job.future.set_running_or_notify_cancel()]:
            session.run(wanted)
        return True
