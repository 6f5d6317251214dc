"""What goes into the index and what comes out."""

from collections.abc import Sequence
from typing import NamedTuple

from agent.retrieval.postings import PackedSegment


class Collection(NamedTuple):
    """Passages that are searched together. With a thread's key, it is that thread's own."""

    name: str
    thread: int | None = None

    @property
    def stored_name(self) -> str:
        return f"{self.thread or ''}:{self.name}"


class Passage(NamedTuple):
    text: str
    # What it is part of, such as a document's id or a URL; passages are removed by source.
    source: str | None = None
    # Searched and embedded with the text.
    heading: str | None = None
    # Where the text begins in its source or journal row.
    start: int = 0
    # The key of the thread that it came from, and is erased with.
    thread: int | None = None
    # The journal row of that thread that holds the text.
    seq: int | None = None


def searchable(heading: str | None, text: str) -> str:
    return f"{heading}\n{text}" if heading else text


class Embedded(NamedTuple):
    """Vectors for the first so many passages, and the probe of the model that made them."""

    probe: bytes = b""
    vectors: Sequence[bytes] = ()
    degraded: tuple[str, ...] = ()


class Batch(NamedTuple):
    """Passages that are ready to add."""

    passages: Sequence[Passage]
    segments: Sequence[PackedSegment]
    embedded: Embedded

    @property
    def degraded(self) -> tuple[str, ...]:
        return self.embedded.degraded


class Hit(NamedTuple):
    # Unique in its collection, and higher for a passage added later.
    number: int
    # Above 0 and at most 1; it compares hits of one search only.
    score: float
    text: str
    source: str | None
    heading: str | None
    start: int
    stop: int
    thread: int | None
    seq: int | None


class Found(NamedTuple):
    hits: list[Hit]
    degraded: tuple[str, ...] = ()
