"""Calls to the user's embedding model, which may be slow, fail, or be swapped for another."""

import asyncio
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from agent import telemetry
from agent.background import call_hook
from agent.breaker import Breaker, BreakerOpen
from agent.retrieval.records import Embedded
from agent.retrieval.vectors import Floats, is_same_model, quantized
from agent.settings import Settings
from agent.text import well_formed

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

# A model is known by its vector for this, as its name may be missing or mean another tomorrow.
_PROBE = "The harbour's 42 lanterns were mended before winter. 港口的灯笼在冬天前修好了。"
_TEXTS_PER_CALL = 63  # and the probe


class QueryVector(NamedTuple):
    probe: bytes
    vector: Floats


class EmbeddingFailed(Exception):
    """Says why, in words that are safe to show: a provider's own may quote a key or the text."""


class Embedder:
    def __init__(self, embeddings: "Embeddings", settings: Settings) -> None:
        self._embeddings = embeddings
        self._settings = settings
        self._probe = b""
        self._breaker = Breaker("query embedding")

    async def passages(self, texts: Sequence[str]) -> Embedded:
        """Vectors for as many of the texts as come before the first failure."""
        probe = b""
        vectors: list[bytes] = []
        try:
            for start in range(0, len(texts), _TEXTS_PER_CALL):
                some = await self._with_probe(texts[start : start + _TEXTS_PER_CALL])
                probe = probe or some[0]
                if not is_same_model(probe, some[0]):
                    raise _failure("changed in the middle of the work")
                vectors += some[1:]
        except EmbeddingFailed as failure:
            left = len(texts) - len(vectors)
            return Embedded(probe, vectors, (f"{failure}; {left} passages have no embedding",))
        return Embedded(probe, vectors)

    async def probe(self) -> bytes:
        return self._probe or (await self._with_probe([]))[0]

    async def query(self, text: str) -> QueryVector:
        seconds = self._settings.embedding_query_timeout_seconds
        try:
            with self._breaker.attempt():
                async with asyncio.timeout(seconds):
                    probe = await self.probe()
                    (vector,) = await self._call("embed_query", well_formed(text), 1, seconds)
        except BreakerOpen:
            raise EmbeddingFailed("the embedding model's breaker is open") from None
        except TimeoutError:
            raise _failure(f"gave no answer in {seconds:g} s") from None
        if len(vector) != len(probe):
            self._probe = b""
            raise _failure("changed the size of its vectors")
        return QueryVector(probe, vector)

    async def _with_probe(self, texts: Sequence[str]) -> list[bytes]:
        texts = [_PROBE, *map(well_formed, texts)]
        seconds = self._settings.embedding_timeout_seconds
        vectors = quantized(await self._call("embed_documents", texts, len(texts), seconds))
        self._probe = vectors[0]
        return vectors

    async def _call(self, method: str, argument: Any, count: int, seconds: float) -> Floats:
        try:
            answer = await call_hook(self._method(method), argument, timeout=seconds)
            rows = np.atleast_2d(np.asarray(answer, np.float32))
        except TimeoutError:
            raise _failure(f"gave no answer in {seconds:g} s") from None
        except Exception as error:
            raise _failure(f"failed with {type(error).__name__}") from error
        if rows.ndim != 2 or len(rows) != count or not rows.size or not np.isfinite(rows).all():
            raise _failure("did not give one vector for each text")
        return rows

    def _method(self, name: str) -> Any:
        """The async form, which can be cancelled, if the model has its own.

        The inherited one runs on a pool where a hung call would hold up the process's exit.
        """
        from langchain_core.embeddings import Embeddings

        inherited = getattr(Embeddings, f"a{name}")
        has_own = getattr(type(self._embeddings), f"a{name}", inherited) is not inherited
        return getattr(self._embeddings, f"a{name}" if has_own else name)


def _failure(what: str) -> EmbeddingFailed:
    telemetry.emit("embedding.failed", logging.WARNING, reason=what)
    return EmbeddingFailed(f"the embedding model {what}")
