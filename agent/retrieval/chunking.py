"""Cutting text where a reader would: into passages to index, and into excerpts to show."""

import math
import re
from collections import Counter
from typing import NamedTuple

from agent.retrieval.terms import query_terms, terms_of

# Best first: a paragraph, a sentence, a line, a clause, a word.
_SENTENCE_END = r"[.!?][\"'”’)\]]*\s|[。！？][”’」』）]*"
_BREAKS = [re.compile(p) for p in (r"\n\s*\n", _SENTENCE_END, r"\n", r"[,;:]\s|[，；、]", r"\s")]
_SENTENCE_OR_LINE_END = re.compile(_SENTENCE_END + r"|\n")
_GAP = " … "


class Chunk(NamedTuple):
    """`text` is exactly what the whole holds from `start` on."""

    start: int
    text: str


def chunks(text: str, size: int = 1000) -> list[Chunk]:
    """All of `text` but the white space at the cuts, in pieces of at most `size` characters."""
    found = []
    start = 0
    while start < len(text):
        stop = _cut(text, start, size)
        piece = text[start:stop]
        if kept := piece.strip():
            found.append(Chunk(start + len(piece) - len(piece.lstrip()), kept))
        start = stop
    return found


def _cut(text: str, start: int, size: int) -> int:
    left = len(text) - start
    if left <= size:
        return len(text)
    # The last two pieces share what is left, so that neither is a scrap without context.
    latest = start + min(size, max(left * 2 // 3, 1))
    earliest = start + (latest - start) // 2
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return ends[-1]
    return latest


def mentions(text: str, query: str) -> bool:
    return not query_terms(query).keys().isdisjoint(terms_of(text).tolist())


def excerpt(text: str, query: str, limit: int) -> str:
    """At most `limit` characters: the sentences that best fit `query`, in order, gaps marked."""
    if len(text) <= limit:
        return text
    room = limit - 2 * len(_GAP)
    if room < 1:
        return text[:limit]
    sentences = _sentences(text, max(room // 2, 1))
    scores = _relevance([sentence.text for sentence in sentences], query)
    chosen: set[int] = set()
    room += len(_GAP)
    for at in sorted(range(len(sentences)), key=lambda at: -scores[at]):
        cost = len(sentences[at].text) + (1 if chosen & {at - 1, at + 1} else len(_GAP))
        if cost <= room:
            chosen.add(at)
            room -= cost
        elif not scores[at]:
            break
    parts = []
    for at in sorted(chosen):
        start, sentence = sentences[at]
        if at - 1 in chosen:
            parts.append(text[start - 1] if text[start - 1].isspace() else "")
        elif at:
            parts.append(_GAP)
        parts.append(sentence)
    return ("".join(parts) + ("" if len(sentences) - 1 in chosen else _GAP)).strip()


def _sentences(text: str, longest: int) -> list[Chunk]:
    ends = [match.end() for match in _SENTENCE_OR_LINE_END.finditer(text)]
    return [
        Chunk(start + piece.start, piece.text)
        for start, stop in zip([0, *ends], [*ends, len(text)], strict=True)
        for piece in chunks(text[start:stop], longest)
    ]


def _relevance(sentences: list[str], query: str) -> list[float]:
    """Rarer terms count for more, and a sentence lends some of its score to its neighbours."""
    weights = query_terms(query)
    matches = [weights.keys() & terms_of(sentence).tolist() for sentence in sentences]
    holders = Counter(term for terms in matches for term in terms)
    own = [
        sum(weights[term] * math.log(1 + len(sentences) / holders[term]) for term in terms)
        for terms in matches
    ]
    padded = [0.0, *own, 0.0]
    return [score + 0.2 * (padded[at] + padded[at + 2]) for at, score in enumerate(own)]
