"""Finds what nodes refer to: in this process's memory, and failing that in SQL."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from ormsgpack import unpackb
from sqlalchemy import Connection

from agent.checkpoint.queries import read_values
from agent.checkpoint.stored import Stored
from agent.checkpoint.values import Node, Parts, references
from agent.errors import StorageError
from agent.journal.reading import records_at
from agent.journal.store import Journal

_CACHED_BYTES = 32 * 2**20


class Missing(StorageError):
    """A checkpoint refers to something that was not found."""


class Gatherer:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # By digest, so never stale.
        self._cache: OrderedDict[bytes, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def remember(self, values: Mapping[bytes, bytes]) -> None:
        with self._lock:
            for digest, packed in values.items():
                if digest not in self._cache:
                    self._cache[digest] = packed
                    self._cached_bytes += len(packed)
            while self._cached_bytes > _CACHED_BYTES:
                self._cached_bytes -= len(self._cache.popitem(last=False)[1])

    def gather(self, connection: Connection | None, of: Stored, nodes: Iterable[Node]) -> Parts:
        """All that `nodes`, of the same thread as `of`, need. With no connection, from memory."""
        parts = Parts()
        digests, positions = references(nodes)
        while digests:
            found = self._recall(digests)
            if connection and len(found) < len(digests):
                read = read_values(connection, of.thread, digests - found.keys())
                self.remember(read)
                found |= read
            _check_complete(of, len(found) == len(digests))
            level = {digest: unpackb(packed) for digest, packed in found.items()}
            parts.values |= level
            digests, more_positions = references(level.values())
            digests = {digest for digest in digests if digest not in parts.values}
            positions |= more_positions
        if positions:
            seen = self._journal.last_seen(of.thread_id)
            if seen and seen.key == of.thread:
                parts.messages = {s.seq: s.message for s in seen.window if s.seq in positions}
            if connection:
                records = records_at(connection, of.thread, positions - parts.messages.keys())
                parts.messages |= {seq: r.message for seq, r in records.items() if r.message}
            _check_complete(of, len(parts.messages) == len(positions))
        return parts

    def _recall(self, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        with self._lock:
            found = {digest: self._cache[digest] for digest in digests if digest in self._cache}
            for digest in found:
                self._cache.move_to_end(digest)
        return found


def _check_complete(of: Stored, is_complete: bool) -> None:
    if not is_complete:
        raise Missing(f"Part of a checkpoint of thread {of.thread_id!r} is not in the database.")
