"""The arithmetic: how good the intents are, and how easily chance explains a difference."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from pydantic import BaseModel


class ClassMetrics(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int
    """Cases that expect the label."""


class Confusion(BaseModel):
    expected: str
    predicted: str
    count: int


class IntentMetrics(BaseModel):
    accuracy: float | None
    """None when no case has an expected intent."""
    macro_f1: float | None
    per_class: dict[str, ClassMetrics]
    confusions: list[Confusion]
    """The mistakes, the most frequent first."""


def mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def intent_metrics(expected: Iterable[str], predicted: Iterable[str]) -> IntentMetrics:
    """Over the union of both sides' labels, so that a made-up label lowers macro-F1."""
    pairs = list(zip(expected, predicted, strict=True))
    counts = Counter(pairs)
    support, chosen = Counter(e for e, _ in pairs), Counter(p for _, p in pairs)
    per_class = {
        label: ClassMetrics(
            precision=counts[label, label] / (chosen[label] or 1),
            recall=counts[label, label] / (support[label] or 1),
            f1=2 * counts[label, label] / (support[label] + chosen[label]),
            support=support[label],
        )
        for label in sorted(support | chosen)
    }
    return IntentMetrics(
        accuracy=mean(e == p for e, p in pairs),
        macro_f1=mean(figures.f1 for figures in per_class.values()),
        per_class=per_class,
        confusions=[
            Confusion(expected=e, predicted=p, count=n)
            for (e, p), n in counts.most_common()
            if e != p
        ],
    )


def p_value(differences: Iterable[int]) -> float:
    """The chance of a net move this large, this way, if each case were as likely to go either way.

    An exact, one-sided, paired permutation test. For right or wrong, it is McNemar's exact test.
    """
    moves = [difference for difference in differences if difference]
    if sum(moves) == 0:
        return 1.0
    import numpy as np

    # The distribution of the total of the moves that go up. Each adds its size or nothing, and
    # convolving thousands of such coin flips is a product of their Fourier transforms.
    span = sum(map(abs, moves))
    angles = 2 * np.pi * np.fft.rfftfreq(span + 1)
    transform = np.ones(len(angles), complex)
    for size, count in Counter(map(abs, moves)).items():
        transform *= ((1 + np.exp(-1j * angles * size)) / 2) ** count
    chances = np.fft.irfft(transform, span + 1)
    against_the_trend = (span - abs(sum(moves))) // 2
    return max(0.0, round(float(chances[: against_the_trend + 1].sum()), 12))
