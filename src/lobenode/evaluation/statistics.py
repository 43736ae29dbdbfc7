"""Intervals and tests, as in the study "Transplant-Ready?"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.05
FEWEST_FOR_INTERVAL = 5

_BOOTSTRAPS = 1000
_PERMUTATIONS = 10_000


class Test(StrEnum):
    WILCOXON = "Wilcoxon"
    MANN_WHITNEY = "Mann-Whitney"
    PAIRED_PERMUTATION = "paired permutation"
    PERMUTATION = "permutation"

    @property
    def paired(self) -> bool:
        return self in (Test.WILCOXON, Test.PAIRED_PERMUTATION)


class Correction(StrEnum):
    HOLM = "Holm"
    BENJAMINI_YEKUTIELI = "Benjamini-Yekutieli"


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    names: tuple[str, str]
    counts: tuple[int, int]
    difference: float | None
    """Of the means: the first less the second."""
    p: float | None
    """None where the cases are so few that no outcome could be significant."""
    adjusted_p: float | None = None


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95 % percentile-bootstrap interval of the mean."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return None
    found = stats.bootstrap(
        (values,), np.mean, n_resamples=_BOOTSTRAPS, method="percentile", rng=0
    ).confidence_interval
    return float(found.low), float(found.high)


def compare(
    test: Test, names: tuple[str, str], a: Sequence[float], b: Sequence[float]
) -> Comparison:
    outcomes = 2 ** len(a) if test.paired else math.comb(len(a) + len(b), len(a))
    # A two-sided rank test counts its most extreme outcome twice.
    p = _p(test, np.asarray(a), np.asarray(b)) if outcomes > 2 / LEVEL else None
    difference = float(np.mean(a) - np.mean(b)) if len(a) and len(b) else None
    return Comparison(names=names, counts=(len(a), len(b)), difference=difference, p=p)


def corrected(family: Sequence[Comparison], correction: Correction) -> list[Comparison]:
    p = np.array([item.p for item in family if item.p is not None])
    if correction is Correction.HOLM:
        order = p.argsort()
        p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    elif len(p):
        p = stats.false_discovery_control(p, method="by")
    adjusted = iter(p.tolist())
    return [item if item.p is None else replace(item, adjusted_p=next(adjusted)) for item in family]


def _p(test: Test, a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    if test.paired and np.array_equal(a, b):
        return 1.0
    if test is Test.WILCOXON:
        return float(stats.wilcoxon(a, b).pvalue)
    if test is Test.MANN_WHITNEY:
        p = float(stats.mannwhitneyu(a, b).pvalue)
        return 1.0 if math.isnan(p) else p  # all are tied
    result = stats.permutation_test(
        (a, b),
        lambda x, y, axis: x.mean(axis) - y.mean(axis),
        permutation_type="samples" if test.paired else "independent",
        n_resamples=_PERMUTATIONS,
        rng=0,
    )
    return float(result.pvalue)
