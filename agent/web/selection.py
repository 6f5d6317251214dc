"""Which of the passages that match a query are worth the model's attention."""

from collections import Counter
from collections.abc import Container, Sequence

from agent.retrieval import Hit

# A passage must be worth this share of the best one.
_FLOOR = 0.5
# What is left of a passage's worth for each one already taken from its page.
_REPEAT_DISCOUNT = 0.85


def spread(hits: Sequence[Hit], room: int, listed: Container[str | None]) -> list[Hit]:
    """The relevant hits that fit in `room` characters, best first, and spread across pages.

    A page that is not `listed` by this search, but left from an earlier one, starts a step behind.
    """
    taken = Counter({hit.source: 1 for hit in hits if hit.source not in listed})

    def worth(hit: Hit) -> float:
        return hit.score * _REPEAT_DISCOUNT ** taken[hit.source]

    left, chosen = list(hits), []
    floor = _FLOOR * max(map(worth, left), default=0)
    while left := [hit for hit in left if len(hit.text) <= room and worth(hit) >= floor]:
        best = max(left, key=worth)
        chosen.append(best)
        taken[best.source] += 1
        room -= len(best.text)
        left = [hit for hit in left if hit.text != best.text]  # sites copy each other
    return chosen
