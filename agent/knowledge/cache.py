"""Results of recent searches, each good for one version of the knowledge base."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable

from agent.knowledge.records import SearchResult

_MOST_HITS = 5000


class ResultCache:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._entries: OrderedDict[Hashable, tuple[float, SearchResult]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> SearchResult | None:
        entry = self._entries.get(key)
        if entry is None or time.monotonic() >= entry[0]:
            return None
        return entry[1]._replace(hits=list(entry[1].hits), cached=True)

    def put(self, key: Hashable, result: SearchResult) -> None:
        if result.degraded or not self._seconds:
            return
        with self._lock:
            self._drop(key)
            own = result._replace(hits=list(result.hits))
            self._entries[key] = (time.monotonic() + self._seconds, own)
            self._size += len(own.hits) + 1
            while self._size > _MOST_HITS:
                self._drop(next(iter(self._entries)))

    def _drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= len(entry[1].hits) + 1
