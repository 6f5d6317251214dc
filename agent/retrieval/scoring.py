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
# The passage nearest in meaning gains at most this much, in the units of `bm25`.
MEANING_WEIGHT = 0.75
# What three or four rare words in common score. From there on, meaning only breaks ties.
_SURE_MATCH = 1.5
_LEAST_DOUBT = 0.01
_LEAST_SPREAD = 0.05


def bm25(
    connection: Connection,
    collection: int,
    segments: Sequence[StoredSegment],
    roster: Roster,
    terms: Mapping[int, float],
) -> Floats:
    """Scores in the order of `roster`, which is the segments' rosters end to end.

    Whatever the collection's size, a term that only one passage holds is worth about 0.5.
    """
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
        rarity = math.log(1 + (total - holders + 0.5) / (holders + 0.5)) / math.log(1 + total)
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
        # Unlike a join, this takes the index even while Postgres's statistics lag behind an import.
        rows = connection.exec_driver_sql(
            "SELECT column1, column2, (SELECT postings FROM turnkeep_index_blocks"
            f" WHERE collection = {collection:d} AND segment = column1 AND bucket = column2)"
            f" FROM {pairs(wanted)}"
        )
        for segment, bucket, stored in rows:
            blocks[segment][bucket] = Block(stored, decompressor)
    return blocks


def pairs(values: set[tuple[int, int]]) -> str:
    """Integer pairs as a table to join: SQLite uses no index for `(a, b) IN (...)`."""
    return f"(VALUES {','.join(f'({a:d},{b:d})' for a, b in sorted(values))}) AS pair"


def scaled(scores: Floats) -> Floats:
    return scores / (scores.max() or 1)


def blended(words: Floats, cosines: Floats, meaning_weight: float) -> Floats:
    """Add meaning to words, and the less so the surer the best match by words is.

    A fixed blend, of ranks or of scores, lets a model that is weak in a language outvote a sure
    match. A passage with no vector is taken to be as near in meaning as it is in words.
    """
    known = ~np.isnan(cosines)
    if not known.any():
        return words
    measured = cosines[known]
    usual = min(measured.mean(), measured.max() - _LEAST_SPREAD)
    meaning = scaled(words)
    meaning[known] = scaled(np.maximum(measured - usual, 0))
    doubt = max(1 - float(words.max()) / _SURE_MATCH, _LEAST_DOUBT)
    result: Floats = words + meaning_weight * doubt * meaning
    return result
