"""From the index's hits to dated passages.

An answer often shares no word with the question that it follows, so each message lends part of
its score to those around it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

from sqlalchemy import Connection, text

from agent.db.schema.journal import journal, threads
from agent.journal.vocabulary import Kind
from agent.memory.indexing import text_in
from agent.memory.recollection import Line, Recalled, Recollection, day_of
from agent.retrieval import Hit, excerpt
from agent.retrieval.scoring import pairs

HITS = 200
# Less than for documents: small talk is near in meaning to much, and lending spreads the error.
MEANING_WEIGHT = 0.35
_LENDERS = 50
# The part of a score that goes to each of the two messages before, itself, and the two after.
_LENT = (0.25, 0.25, 1, 0.5, 0.25)
# In records, of which a tool call takes a few. With no bound, Postgres may sort a whole thread.
_REACH = 50
_CHARS_PER_CANDIDATE = 60
_NEIGHBOUR_CHARS = 500
_CHUNKS_PER_MESSAGE = 2

Place = tuple[int, int]
"""A thread's key, and a position in its journal."""
_Adjacent = Mapping[Place, set[Place]]


def _neighbour(step: int) -> str:
    """The position of the message that is `step` away from record `j`."""
    first, last, order = (1, _REACH, "ASC") if step > 0 else (-_REACH, -1, "DESC")
    return (
        "(SELECT n.seq FROM turnkeep_journal n WHERE n.thread = j.thread"
        f" AND n.seq BETWEEN j.seq + {first} AND j.seq + {last} AND n.live"
        " AND n.kind IN ('user', 'assistant') AND n.content <> ''"
        f" ORDER BY n.seq {order} LIMIT 1 OFFSET {abs(step) - 1})"
    )


_AROUND = ", ".join(_neighbour(step) if step else "j.seq" for step in range(-2, 3))
_RECORD = [journal.c[n] for n in ("thread", "seq", "at", "kind", "message_id", "content", "extras")]
_THREAD_ID = "(SELECT t.thread_id FROM turnkeep_threads t WHERE t.key = j.thread) AS thread_id"


def _records_at(places: Iterable[Place], columns: str) -> str:
    return (
        f"SELECT {columns} FROM {pairs(set(places))} CROSS JOIN turnkeep_journal j"
        " WHERE j.thread = pair.column1 AND j.seq = pair.column2"
    )


def _rows_at(connection: Connection, places: Iterable[Place]) -> dict[Place, Any]:
    columns = ", ".join([*(f"j.{column.name}" for column in _RECORD), _THREAD_ID])
    statement = text(_records_at(places, columns)).columns(*_RECORD, threads.c.thread_id)
    return {(row.thread, row.seq): row for row in connection.execute(statement)}


def with_text(connection: Connection, hits: list[Hit]) -> list[Hit]:
    """The hits, each with the words that it was indexed by."""
    placed = [((hit.thread, hit.seq), hit) for hit in hits if hit.thread and hit.seq]
    rows = _rows_at(connection, (place for place, _ in placed)) if placed else {}
    said = {place: text_in(row) for place, row in rows.items()}
    return [hit._replace(text=said[place][hit.start : hit.stop]) for place, hit in placed]


def passages_for(
    connection: Connection, hits: Sequence[Hit], query: str, chars: int, before: Place | None
) -> list[Recalled]:
    """The best passages that fit in `chars`; from the thread of `before`, only earlier ones."""

    def is_earlier(place: Place) -> bool:
        return before is None or place[0] != before[0] or place < before

    found: dict[Place, list[Hit]] = defaultdict(list)
    for hit in hits:
        if hit.thread and hit.seq and is_earlier((hit.thread, hit.seq)):
            found[hit.thread, hit.seq].append(hit)
    if not found:
        return []
    # Squared, so that a strong match's neighbour outranks a message that shares one common word.
    own = {place: its_hits[0].score ** 2 for place, its_hits in found.items()}
    scores, adjacent = _after_lending(connection, own)
    ranked = sorted(filter(is_earlier, scores), key=lambda p: (scores[p], p), reverse=True)
    # The best match leads, even where a crowd of weak ones have lent each other more.
    ranked = list(dict.fromkeys([next(iter(found)), *ranked]))[: chars // _CHARS_PER_CANDIDATE]
    rows = _rows_at(connection, ranked)

    lines: dict[Place, Line] = {}
    room = chars
    for place in filter(rows.__contains__, ranked):
        row = rows[place]
        # Each summary carries over the one before, so a second would mostly repeat the first.
        if row.kind == Kind.SUMMARY and any(line.role == row.kind for line in lines.values()):
            continue
        line = Line(row.kind, _shown(text_in(row), found.get(place, []), query, chars // 3))
        if line.text and len(str(line)) < room and line not in lines.values():
            lines[place] = line
            room -= len(str(line)) + 1
    while len(str(Recollection(passages := _joined(lines, adjacent, rows)))) > chars:
        lines.popitem()  # for the dates
    return passages


def _after_lending(
    connection: Connection, own: Mapping[Place, float]
) -> tuple[dict[Place, float], _Adjacent]:
    scores = defaultdict(float, own)
    adjacent: dict[Place, set[Place]] = defaultdict(set)
    query = _records_at(islice(own, _LENDERS), f"j.thread, j.kind, {_AROUND}")
    for thread, kind, *around in connection.exec_driver_sql(query):
        if kind == Kind.SUMMARY:
            continue
        lender = thread, around[len(around) // 2]
        for seq, part in zip(around, _LENT, strict=True):
            if seq and (thread, seq) != lender:
                scores[thread, seq] += part * own[lender]
        for one, other in pairwise((thread, seq) for seq in around if seq):
            adjacent[one].add(other)
            adjacent[other].add(one)
    return scores, adjacent


def _shown(whole: str, hits: Sequence[Hit], query: str, most_chars: int) -> str:
    """The parts of a message that match; of one that is only a neighbour, its start."""
    spans = sorted((hit.start, hit.stop) for hit in hits[:_CHUNKS_PER_MESSAGE])
    spans = spans or [(0, _NEIGHBOUR_CHARS)]
    shown = excerpt(" … ".join(whole[start:stop] for start, stop in spans), query, most_chars)
    opening = "… " if whole[: spans[0][0]].strip() and not shown.startswith("…") else ""
    closing = " …" if whole[spans[-1][1] :].strip() and not shown.endswith("…") else ""
    return opening + shown + closing


def _joined(
    lines: Mapping[Place, Line], adjacent: _Adjacent, rows: Mapping[Place, Any]
) -> list[Recalled]:
    """Each line takes in the lesser ones that were said right before and after it, that day."""
    left = dict(lines)
    passages = []
    while left:
        best = next(iter(left))
        row = rows[best]
        near = [p for p in adjacent[best] if p in left and day_of(rows[p].at) == day_of(row.at)]
        passages.append(
            Recalled(row.thread_id, row.at, [left.pop(p) for p in sorted([best, *near])])
        )
    return passages
