"""The formats of a segment, which is the inverted index of up to 65,536 passages.

In memory a posting is one integer: term (40 bits), the passage's slot in the segment (16) and
how often the term occurs there (8). So building and merging are both one sort.

In SQL, postings are cut by term into compressed blocks, and a search reads one block a term. A
block holds the number of its terms; each term with the end of its postings; the slots; the counts.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from agent.retrieval.terms import TERM_BITS, terms_of

Postings = NDArray[np.uint64]
# One entry a slot. A length of 0 marks a removed passage, whose postings are still there.
Roster = NDArray[np.void]
ROSTER = np.dtype([("number", "<u4"), ("length", "<u2")])

# A segment of this weight is merged no further, which bounds the time and memory of any write.
FULL_WEIGHT = 1 << 20
# So that a merge, which weighs under twice FULL_WEIGHT, has a 16-bit slot for each passage.
_LEAST_PASSAGE_WEIGHT = 32
_POSTINGS_PER_BLOCK = 2048
_LOW_BITS = 24
_LOW = (1 << _LOW_BITS) - 1


class Segment(NamedTuple):
    roster: Roster
    postings: Postings


class PackedSegment(NamedTuple):
    roster: Roster
    weight: int
    blocks: list[bytes]


def build(texts: Iterable[str]) -> Iterator[Segment]:
    """Segments for the texts, which are numbered from 0."""
    group: list[Postings] = []
    first = weight = 0
    for text in texts:
        group.append(terms_of(text))
        weight += max(len(group[-1]), _LEAST_PASSAGE_WEIGHT)
        if weight >= FULL_WEIGHT:
            yield _inverted(group, first)
            group, first, weight = [], first + len(group), 0
    if group:
        yield _inverted(group, first)


def _inverted(group: Sequence[Postings], first: int) -> Segment:
    lengths = [len(terms) for terms in group]
    slots = np.arange(len(group), dtype=np.uint64)
    occurrences = np.concatenate(group) << _LOW_BITS | np.repeat(slots << 8, lengths)
    postings, counts = np.unique(occurrences, return_counts=True)
    roster = np.empty(len(group), ROSTER)
    roster["number"] = slots + first
    roster["length"] = np.clip(lengths, 1, 0xFFFF)
    return Segment(roster, postings | np.minimum(counts, 0xFF).astype(np.uint64))


def merge(parts: Iterable[Segment]) -> Segment:
    """One segment that holds all of `parts` but their removed passages."""
    rosters, postings = [], []
    taken = 0
    for part in parts:
        kept = part.roster["length"] > 0
        new_slots = (np.cumsum(kept) - 1 + taken).astype(np.uint64)
        old_slots = (part.postings >> 8).astype(np.uint16)
        moved = part.postings & ~np.uint64(0xFFFF00) | (new_slots << 8)[old_slots]
        postings.append(moved[kept[old_slots]])
        rosters.append(part.roster[kept])
        taken += len(rosters[-1])
    return Segment(np.concatenate(rosters), np.sort(np.concatenate(postings)))


def bucket_of(term: int, buckets: int) -> int:
    return term * buckets >> TERM_BITS


def pack(segment: Segment) -> PackedSegment:
    roster, postings = segment
    buckets = len(postings) // _POSTINGS_PER_BLOCK + 1
    terms = postings >> _LOW_BITS
    ends = np.flatnonzero(np.diff(terms, append=np.uint64(1 << TERM_BITS))).astype(np.uint64) + 1
    terms = terms[ends - 1]
    term_cuts = np.searchsorted(terms * buckets >> TERM_BITS, np.arange(buckets + 1, dtype="u8"))
    starts = [0, *ends.tolist()]
    slots, counts = (postings >> 8).astype("<u2"), postings.astype("u1")
    compress = zstandard.ZstdCompressor(level=1).compress
    blocks = []
    for first, last in pairwise(term_cuts.tolist()):
        start, stop = starts[first], starts[last]
        heads = (terms[first:last] << _LOW_BITS | ends[first:last] - start).astype("<u8")
        body = heads.tobytes() + slots[start:stop].tobytes() + counts[start:stop].tobytes()
        blocks.append(compress(len(heads).to_bytes(8, "little") + body))
    return PackedSegment(roster, max(len(postings), len(roster) * _LEAST_PASSAGE_WEIGHT), blocks)


class Block:
    def __init__(self, stored: bytes, decompressor: zstandard.ZstdDecompressor) -> None:
        data = decompressor.decompress(stored)
        self._heads = np.frombuffer(data, "<u8", int.from_bytes(data[:8], "little"), 8)
        offset = 8 + self._heads.nbytes
        size = (len(data) - offset) // 3
        self._slots = np.frombuffer(data, "<u2", size, offset)
        self._counts = np.frombuffer(data, "u1", size, offset + 2 * size)

    def find(self, term: int) -> tuple[NDArray[np.uint16], NDArray[np.uint8]] | None:
        """The slots of the passages that hold `term`, and how often each does."""
        heads = self._heads
        at = int(heads.searchsorted(np.uint64(term << _LOW_BITS)))
        if at == len(heads) or heads.item(at) >> _LOW_BITS != term:
            return None
        span = slice(heads.item(at - 1) & _LOW if at else 0, heads.item(at) & _LOW)
        return self._slots[span], self._counts[span]

    def postings(self) -> Postings:
        sizes = np.diff((self._heads & _LOW).astype(np.intp), prepend=0)
        terms = np.repeat(self._heads & ~np.uint64(_LOW), sizes)
        postings: Postings = terms | self._slots.astype(np.uint64) << 8 | self._counts
        return postings
