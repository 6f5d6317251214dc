"""From scores to hits: the rows of the best passages."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, or_, select

from agent.db.schema.journal import journal
from agent.db.schema.retrieval import passages
from agent.retrieval.records import Hit
from agent.retrieval.vectors import Floats

_MOST_PER_READ = 2000
_p = passages.c
_IS_LIVE = select(journal.c.live).where(journal.c.thread == _p.thread, journal.c.seq == _p.seq)
_ROWS = select(
    _p.number, _p.text, _p.source, _p.heading, _p.start, _p.stop, _p.thread, _p.seq
).where(_p.collection == bindparam("collection"), _p.number.in_(bindparam("numbers")))
_LIVE_ROWS = _ROWS.where(or_(_p.seq.is_(None), _IS_LIVE.scalar_subquery()))


def best_hits(
    connection: Connection, collection: int, numbers: NDArray[np.uint32], scores: Floats, k: int
) -> list[Hit]:
    hits: list[Hit] = []
    for places in _best_first(numbers, scores, k):
        ranked = dict(zip(numbers[places].tolist(), scores[places].tolist(), strict=True))
        hits += read_hits(connection, collection, ranked)
        if len(hits) >= k:
            break
    return hits[:k]


def _best_first(numbers: NDArray[np.uint32], scores: Floats, k: int) -> Iterator[NDArray[np.intp]]:
    """The best `k` places, then more in case some were off their branch. Newer wins a tie."""
    left = np.flatnonzero(scores > 0)
    while len(left):
        k = min(k, len(left), _MOST_PER_READ)
        # Positive floats sort as their bits do, so one integer holds both keys.
        keys = scores[left].view(np.uint32).astype(np.int64) << 32 | numbers[left]
        order = np.argpartition(-keys, k - 1)
        yield left[order[:k][np.argsort(-keys[order[:k]])]]
        left, k = left[order[k:]], k * 4


def read_hits(
    connection: Connection, collection: int, scores: Mapping[int, float], *, live_only: bool = True
) -> list[Hit]:
    """The passages with these numbers, in the same order."""
    statement = _LIVE_ROWS if live_only else _ROWS
    rows = connection.execute(statement, {"collection": collection, "numbers": list(scores)})
    hits = {number: Hit(number, scores[number], own or "", *rest) for number, own, *rest in rows}
    return [hits[number] for number in scores if number in hits]
