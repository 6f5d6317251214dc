import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from agent.evals import intent_metrics
from agent.evals.metrics import p_value

# Each side has a label that the other never uses.
pairs = st.tuples(st.sampled_from("abc退E"), st.sampled_from("abc退P"))


@pytest.mark.filterwarnings("ignore:A single label", "ignore:The number of unique classes")
@settings(max_examples=60)
@given(st.lists(pairs, min_size=1, max_size=40))
def test_metrics_equal_scikit_learn(pairs):
    expected, predicted = zip(*pairs, strict=True)
    ours = intent_metrics(expected, predicted)

    assert ours.accuracy == pytest.approx(sklearn.accuracy_score(expected, predicted))
    assert ours.macro_f1 == pytest.approx(sklearn.f1_score(expected, predicted, average="macro"))
    per_class = sklearn.precision_recall_fscore_support(expected, predicted, zero_division=0)
    for name, theirs in zip(["precision", "recall", "f1", "support"], per_class, strict=True):
        assert [getattr(c, name) for c in ours.per_class.values()] == pytest.approx(list(theirs))
    labels, matrix = list(ours.per_class), sklearn.confusion_matrix(expected, predicted)
    assert {(c.expected, c.predicted): c.count for c in ours.confusions} == {
        (labels[i], labels[j]): matrix[i, j]
        for i, j in itertools.permutations(range(len(labels)), 2)
        if matrix[i, j]
    }


def test_no_labels_give_no_figure_rather_than_zero():
    nothing = intent_metrics([], [])
    assert (nothing.accuracy, nothing.macro_f1) == (None, None)


@settings(max_examples=60)
@given(st.lists(st.integers(-16, 16), max_size=8).filter(sum))
def test_p_value_equals_trying_every_sign(differences):
    totals = [sum(signed) for signed in itertools.product(*((d, -d) for d in differences))]
    as_large = sum(total >= abs(sum(differences)) for total in totals)
    assert p_value(differences) == pytest.approx(as_large / len(totals), abs=1e-9)


@pytest.mark.parametrize(("broke", "fixed"), [(5, 0), (9, 2), (5100, 4900)])
def test_p_value_of_flips_is_the_exact_binomial(broke, fixed):
    from scipy.stats import binomtest

    exact = binomtest(fixed, broke + fixed, alternative="less").pvalue
    assert p_value([-1] * broke + [1] * fixed + [0] * 7) == pytest.approx(exact)
