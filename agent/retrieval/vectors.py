"""Stored embeddings: which model made them, and how like a query's they are.

A vector is kept as bytes from -127 to 127, a quarter of the size for an error under 1%.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, insert, select

from agent.db.schema.retrieval import models, vectors

Floats = NDArray[np.float32]
# Services' answers vary by less than this from call to call, and models' by far more.
_SAME_MODEL_DISTANCE = 0.1
_ROWS_PER_READ = 4096
_CACHE_BYTES = 256 << 20
_CACHED_COLLECTIONS = 256


def quantized(rows: Floats) -> list[bytes]:
    largest = np.abs(rows).max(axis=1, keepdims=True)
    scaled = np.rint(rows * 127 / np.where(largest > 0, largest, 1)).astype(np.int8)
    return [row.tobytes() for row in scaled]


def is_same_model(probe: bytes, other: bytes) -> bool:
    if len(probe) != len(other):
        return False
    ours, theirs = (np.frombuffer(each, np.int8).astype(np.float32) for each in (probe, other))
    return bool(np.linalg.norm(ours - theirs) <= _SAME_MODEL_DISTANCE * np.linalg.norm(ours))


def model_keys(connection: Connection, probe: bytes) -> list[int]:
    """Several, if several processes met the model at the same moment."""
    known = connection.execute(select(models.c.key, models.c.probe).order_by(models.c.key))
    return [key for key, other in known if is_same_model(probe, other)]


def register_model(connection: Connection, probe: bytes) -> int:
    if keys := model_keys(connection, probe):
        return keys[0]
    key: int = connection.scalar(insert(models).values(probe=probe).returning(models.c.key))
    return key


class _Page(NamedTuple):
    numbers: NDArray[np.int64]
    rows: NDArray[np.int8]
    norms: Floats
    last_serial: int


class VectorCache:
    """Vectors that this process has read, so that a search fetches only the newer ones.

    Removed passages may linger here. A search scores only those that its snapshot lists.
    """

    def __init__(self) -> None:
        self._pages: OrderedDict[tuple[int, int], list[_Page]] = OrderedDict()
        self._lock = threading.Lock()

    def similarities(
        self,
        connection: Connection,
        collection: int,
        probe: bytes,
        query: Floats,
        numbers: NDArray[np.uint32],
    ) -> Floats:
        """The cosine of the query with each passage, or NaN where this model has no vector."""
        order = np.argsort(numbers)
        ordered = numbers[order].astype(np.int64)
        result = np.full(len(numbers), np.nan, np.float32)
        query = query / (np.linalg.norm(query) or 1)
        for model in model_keys(connection, probe):
            for page in self._current(connection, collection, model, len(numbers)):
                at = np.minimum(ordered.searchsorted(page.numbers), len(ordered) - 1)
                listed = ordered[at] == page.numbers
                cosines = np.einsum("ij,j->i", page.rows, query) / page.norms
                result[order[at[listed]]] = cosines[listed]
        return result

    def _current(
        self, connection: Connection, collection: int, model: int, listed: int
    ) -> list[_Page]:
        with self._lock:
            pages = list(self._pages.get((collection, model), ()))
        if sum(len(page.numbers) for page in pages) > 2 * listed:
            pages = []  # mostly removed by now
        while page := _read(connection, collection, model, pages[-1].last_serial if pages else -1):
            if pages and len(pages[-1].numbers) < _ROWS_PER_READ:
                page = _joined(pages.pop(), page)
            pages.append(page)
        with self._lock:
            self._pages[collection, model] = pages
            self._pages.move_to_end((collection, model))
            held = sum(page.rows.nbytes for each in self._pages.values() for page in each)
            while len(self._pages) > (1 if held > _CACHE_BYTES else _CACHED_COLLECTIONS):
                held -= sum(page.rows.nbytes for page in self._pages.popitem(last=False)[1])
        return pages


def _read(connection: Connection, collection: int, model: int, after: int) -> _Page | None:
    statement = (
        select(vectors.c.number, vectors.c.vector, vectors.c.serial)
        .where(vectors.c.collection == collection, vectors.c.model == model)
        .where(vectors.c.serial > after)
        .order_by(vectors.c.serial)
        .limit(_ROWS_PER_READ)
    )
    found = connection.execute(statement).all()
    if not found:
        return None
    numbers, stored, serials = zip(*found, strict=True)
    rows = np.frombuffer(b"".join(stored), np.int8).reshape(len(found), -1)
    norms = np.maximum(np.linalg.norm(rows.astype(np.float32), axis=1), 1)
    return _Page(np.array(numbers), rows, norms, serials[-1])


def _joined(old: _Page, new: _Page) -> _Page:
    return _Page(
        np.concatenate([old.numbers, new.numbers]),
        np.concatenate([old.rows, new.rows]),
        np.concatenate([old.norms, new.norms]),
        new.last_serial,
    )
