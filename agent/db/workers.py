"""Daemon threads that each hold a connection, started on demand and ended when idle."""

import itertools
import os
import threading
import time
from queue import Empty, SimpleQueue

from agent.db.engine import Connector
from agent.db.session import Job, Session

_IDLE_SECONDS = 60
_STOP = None


class Workers:
    def __init__(self, connector: Connector, limit: int) -> None:
        self._connector = connector
        self._limit = limit
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._idle = 0
        self._answered_at = 0.0

    def submit(self, job: Job) -> None:
        if self._pid != os.getpid():  # forked: the threads stayed with the parent
            self._reset()
        with self._lock:
            if self._threads < self._limit and self._queue.qsize() >= self._idle:
                self._threads += 1
                self._idle += 1
                threading.Thread(target=self._serve, name="turnkeep-db", daemon=True).start()
            self._queue.put(job)

    def silence(self, job: Job) -> float:
        """For how many seconds the database has answered neither `job` nor any job before it."""
        answered_at = self._answered_at if job.answered_before is None else job.answered_before
        return time.monotonic() - answered_at

    def stop(self) -> None:
        """Let go of the connections once the queue is empty. A later job opens new ones."""
        if self._threads:  # no lock: the garbage collector calls this from anywhere
            self._queue.put(_STOP)

    def _serve(self) -> None:
        session = Session(self._connector)
        while self._run_next(session):
            pass
        session.close()

    def _run_next(self, session: Session) -> bool:
        try:
            taken = [self._queue.get(timeout=_IDLE_SECONDS)]
        except Empty:
            taken = []
        with self._lock:
            self._idle -= 1
        # Inserts that are waiting share a commit. Only the one committer is ever given them.
        while taken and taken[-1] and taken[-1].work is None and not self._queue.empty():
            taken.append(self._queue.get())
        # A job whose caller has given up must not land behind its back.
        wanted = (job for job in taken if job and job.future.set_running_or_notify_cancel())
        for _, group in itertools.groupby(wanted, lambda job: job.work):
            jobs = list(group)
            for job in jobs:
                job.answered_before = self._answered_at
            if session.run(jobs):
                self._answered_at = time.monotonic()
        with self._lock:
            if (not taken or taken[-1] is _STOP) and self._queue.empty():
                self._threads -= 1
                if taken:
                    self.stop()  # pass the word on
                return False
            self._idle += 1
        return True
