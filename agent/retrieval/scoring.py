"""A score for every passage of a collection: BM25, and its blend with embeddings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import zstandard
from sqlalchemy import Connection

from agent.retrieval.postings import Block, Roster, bucket_of
from agent.retrieval.segments import StoredSegment
from agent.retrieval.vectors import Floats

_K1 = 1.2
_B = 0.75
_MEANING_WEIGHT = 0.5


def bm25(
    connection: Connection,
    collection: int,
    segments: Sequence[StoredSegment],
    roster: Roster,
    terms: Mapping[int, float],
) -> Floats:
    """Scores in the order of `roster`, which is the segments' rosters end to end."""
    lengths = roster["length"].astype(np.float32)
    living = lengths > 0
    total = np.count_nonzero(living)
    damping = _K1 * (1 - _B + _B * lengths * (total / lengths.sum()))
    blocks = _read_blocks(connection, collection, segments, list(terms))
    offsets = np.cumsum([0, *(len(segment.roster) for segment in segments)])
    scores = np.zeros(len(roster), np.float32)
    for term, weight in terms.items():
        found = [
            (offset, *postings)
            for segment, offset in zip(segments, offsets, strict=False)
            if (postings := blocks[segment.key][bucket_of(term, segment.buckets)].find(term))
        ]
        if not found:
            continue
        places = np.concatenate([slots + offset for offset, slots, _ in found])
        counts = np.concatenate([counts for _, _, counts in found]).astype(np.float32)
        holders = np.count_nonzero(living[places])
        rarity = math.log(1 + (total - holders + 0.5) / (holders + 0.5))
        scores[places] += weight * rarity * counts / (counts + damping[places])
    scores[~living] = 0
    return scores


def _read_blocks(
    connection: Connection, collection: int, segments: Sequence[StoredSegment], terms: Sequence[int]
) -> dict[int, dict[int, Block]]:
    wanted = {(s.key, bucket_of(term, s.buckets)) for s in segments for term in terms}
    blocks: dict[int, dict[int, Block]] = defaultdict(dict)
    if wanted:
        decompressor = zstandard.ZstdDecompressor()
        rows = connection.exec_driver_sql(
            f"SELECT b.segment, b.bucket, b.postings FROM {pairs(wanted)}"
            f" CROSS JOIN turnkeep_index_blocks b WHERE b.collection = {collection:d}"
            " AND b.segment = pair.column1 AND b.bucket = pair.column2"
        )
        for segment, bucket, stored in rows:
            blocks[segment][bucket] = Block(stored, decompressor)
    return blocks


def pairs(values: set[tuple[int, int]]) -> str:
    """Integer pairs as a table to join: SQLite uses no index for `(a, b) IN (...)`."""
    return f"(VALUES {','.join(f'({a:d},{b:d})' for a, b in sorted(values))}) AS pair"


def scaled(scores: Floats) -> Floats:
    return scores / (scores.max() or 1)


def blended(words: Floats, cosines: Floats) -> Floats:
    """Blend scores, not ranks: ranks let a model that is weak in a language outvote a sure match.

    A passage with no vector keeps the score of its words.
    """
    known = ~np.isnan(cosines)
    if not known.any():
        return words
    meaning = scaled(cosines[known] - cosines[known].min())
    result = words.copy()
    result[known] += _MEANING_WEIGHT * (meaning - words[known])
    return result
