"""A collection's segments in SQL: stored, merged as they pile up, and cleared of passages.

Whoever changes them holds the collection's lock.
"""

import secrets
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import zstandard
from sqlalchemy import Connection, bindparam, delete, select, update

from agent.db.inserts import Rows, insert_rows
from agent.db.schema.retrieval import blocks, segments
from agent.retrieval import postings
from agent.retrieval.postings import FULL_WEIGHT, ROSTER, Block, PackedSegment, Roster, Segment

# Segments of like weight merge when there are this many, so a posting is rewritten thrice at most.
_PILE = 16
_TIER_LIMITS = (FULL_WEIGHT >> 7, FULL_WEIGHT >> 3, FULL_WEIGHT)
_MOST_REMOVED = 0.3

_OF_COLLECTION = segments.c.collection == bindparam("collection")
_WEIGHTS = select(segments.c.key, segments.c.weight).where(_OF_COLLECTION)
_STORED = select(segments.c.key, segments.c.buckets, segments.c.roster).where(_OF_COLLECTION)
_BLOCKS = (
    select(blocks.c.postings)
    .where(blocks.c.collection == bindparam("collection"), blocks.c.segment == bindparam("key"))
    .order_by(blocks.c.bucket)
)


class StoredSegment(NamedTuple):
    key: int
    buckets: int
    roster: Roster


def random_key() -> int:
    return secrets.randbits(63)


def load(
    connection: Connection, collection: int, keys: Sequence[int] | None = None
) -> list[StoredSegment]:
    statement = _STORED if keys is None else _STORED.where(segments.c.key.in_(keys))
    rows = connection.execute(statement, {"collection": collection})
    return [StoredSegment(key, size, np.frombuffer(roster, ROSTER)) for key, size, roster in rows]


def store(connection: Connection, collection: int, segment: PackedSegment, first: int = 0) -> None:
    """`first` is added to the numbers of its passages."""
    roster = segment.roster.copy()
    roster["number"] += first
    key = random_key()
    head = {"collection": collection, "key": key, "weight": segment.weight}
    body = [
        {"collection": collection, "segment": key, "bucket": bucket, "postings": block}
        for bucket, block in enumerate(segment.blocks)
    ]
    insert_rows(
        connection,
        Rows(segments, [head | {"buckets": len(body), "roster": roster.tobytes()}]),
        Rows(blocks, body),
    )


def merge_piles(connection: Connection, collection: int) -> None:
    while pile := _next_pile(connection, collection):
        _rewrite(connection, collection, load(connection, collection, pile))


def _next_pile(connection: Connection, collection: int) -> list[int]:
    piles: list[dict[int, int]] = [{} for _ in _TIER_LIMITS]
    for key, weight in connection.execute(_WEIGHTS, {"collection": collection}).all():
        if weight < FULL_WEIGHT:
            pile = piles[bisect_right(_TIER_LIMITS, weight)]
            pile[key] = weight
            if len(pile) == _PILE or sum(pile.values()) >= FULL_WEIGHT:
                return list(pile)
    return []


def strike(connection: Connection, collection: int, numbers: Sequence[int], *, scrub: bool) -> None:
    """Take passages out of the index. Without `scrub`, their postings may wait for a merge."""
    wanted = np.array(numbers)
    for segment in load(connection, collection):
        struck = np.isin(segment.roster["number"], wanted)
        if not struck.any():
            continue
        roster = segment.roster.copy()
        roster["length"][struck] = 0
        if scrub or np.mean(roster["length"] == 0) > _MOST_REMOVED:
            _rewrite(connection, collection, [segment._replace(roster=roster)])
        else:
            this = (segments.c.collection == collection, segments.c.key == segment.key)
            connection.execute(update(segments).where(*this).values(roster=roster.tobytes()))


def _rewrite(connection: Connection, collection: int, old: Sequence[StoredSegment]) -> None:
    decompressor = zstandard.ZstdDecompressor()

    def read(segment: StoredSegment) -> Segment:
        stored = connection.scalars(_BLOCKS, {"collection": collection, "key": segment.key})
        parts = [Block(block, decompressor).postings() for block in stored]
        return Segment(segment.roster, np.concatenate(parts))

    living = [segment for segment in old if segment.roster["length"].any()]
    merged = postings.merge(map(read, living)) if living else None
    gone = delete(segments).where(_OF_COLLECTION, segments.c.key.in_([s.key for s in old]))
    connection.execute(gone, {"collection": collection})
    if merged:
        store(connection, collection, postings.pack(merged))
