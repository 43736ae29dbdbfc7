import pytest

from lobenode.evaluation import statistics
from lobenode.evaluation.statistics import Comparison, Correction


@pytest.mark.parametrize(
    ("test", "count", "p"),
    [
        ("Wilcoxon", 5, None),
        ("Wilcoxon", 6, 2 / 2**6),
        ("paired permutation", 7, 2 / 2**7),
        ("Mann-Whitney", 3, None),
        ("Mann-Whitney", 4, 2 / 70),
        ("permutation", 5, 2 / 252),
    ],
)
def test_groups_that_lie_apart_get_the_least_p_that_their_size_allows(test, count, p):
    low, high = list(range(count)), [100 + 2 * n for n in range(count)]
    found = statistics.compare(statistics.Test(test), ("a", "b"), low, high)
    assert (found.p, found.difference < 0) == (pytest.approx(p), True)


@pytest.mark.parametrize("test", statistics.Test)
def test_equal_grades_do_not_differ(test):
    assert statistics.compare(test, ("a", "b"), [3] * 8, [3] * 8).p == 1


@pytest.mark.parametrize(
    ("correction", "adjusted"),
    [
        (Correction.HOLM, [0.06, None, 0.03, 0.06]),
        (Correction.BENJAMINI_YEKUTIELI, [0.04 * 11 / 6, None, 0.03 * 11 / 6, 0.04 * 11 / 6]),
    ],
)
def test_corrections_count_only_the_tests_that_were_made(correction, adjusted):
    family = [
        Comparison(names=("a", "b"), counts=(9, 9), difference=1, p=p)
        for p in (0.04, None, 0.01, 0.03)
    ]
    found = [item.adjusted_p for item in statistics.corrected(family, correction)]
    assert found == pytest.approx(adjusted)


def test_an_interval_needs_five_cases_and_is_about_two_standard_errors_wide():
    assert statistics.interval([1, 2, 3, 4]) is None
    assert statistics.interval([0, 2] * 50) == pytest.approx((0.8, 1.2), abs=0.03)
