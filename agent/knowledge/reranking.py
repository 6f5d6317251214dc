"""Reranking by the user's cross-encoder."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol

from agent.background import call_hook
from agent.knowledge.asking import UnusableReply


class CrossEncoder(Protocol):
    """Such as LangChain's `BaseCrossEncoder`."""

    def score(self, text_pairs: list[tuple[str, str]], /) -> Iterable[float]: ...


Reranker = CrossEncoder | Callable[[str, list[str]], Iterable[float] | Awaitable[Iterable[float]]]
"""A cross-encoder, or a function of the question and the texts that scores each text."""


async def ranking(reranker: Reranker, question: str, texts: Sequence[str]) -> list[int]:
    """Every place in `texts`, best first."""

    def score() -> object:
        if hasattr(reranker, "score"):
            scores = reranker.score([(question, text) for text in texts])
        else:
            scores = reranker(question, list(texts))
        # A generator would do its work on the event loop.
        return list(scores) if isinstance(scores, Iterable) else scores

    scores = [float(each) for each in await call_hook(score, timeout=math.inf)]
    if len(scores) != len(texts) or any(map(math.isnan, scores)):
        raise UnusableReply("the reranker did not give one score for each text")
    return sorted(range(len(texts)), key=lambda place: -scores[place])
