"""The tables of an evaluation, as text that both the terminal and the page show."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lobenode.evaluation import statistics
from lobenode.evaluation.metrics import METRICS
from lobenode.evaluation.scores import REGIONS, SIDES, Score
from lobenode.evaluation.statistics import Comparison, Correction, Test
from lobenode.reports.report import Region

Groups = Mapping[str, Set[str]]
"""The cases that have each value of one column."""

_TESTED = [key for key, metric in METRICS.items() if metric.tested]
_TEST_HEADINGS = ("Among", "Region", "Metric", "Compared", "Cases", "Difference", "p", "Adjusted p")


@dataclass(frozen=True, slots=True, kw_only=True)
class Table:
    title: str
    note: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    tests: bool = False


class Results:
    def __init__(self, scores: Sequence[Score], columns: Mapping[str, Groups]) -> None:
        self.columns = columns
        self.methods = list(dict.fromkeys(item.method for item in scores))
        self.regions = [region for region in REGIONS if any(s.region is region for s in scores)]
        self.cases = {item.case for item in scores}
        self._values: dict[tuple[str, Region, str], dict[str, float]] = defaultdict(dict)
        for item in scores:
            for key, value in item.values.items():
                self._values[item.method, item.region, key][item.case] = value

    def values(
        self, method: str, region: Region, key: str, among: Set[str] | None = None
    ) -> dict[str, float]:
        """By case."""
        found = self._values[method, region, key]
        return {case: value for case, value in found.items() if among is None or case in among}

    def tables(self) -> Iterator[Table]:
        everyone = {"All": self.cases}
        yield self._summary("All cases", everyone)
        yield from self._between_methods("Between methods", everyone, Test.WILCOXON, self.regions)
        yield from self._between_sides()
        regions = [region for region in self.regions if region in (Region.LUNGS, *SIDES)]
        for column, groups in self.columns.items():
            # A patient may have several pathologies, and such groups are small and not independent.
            overlapping = sum(map(len, groups.values())) > len(set().union(*groups.values()))
            test = Test.PAIRED_PERMUTATION if overlapping else Test.WILCOXON
            yield self._summary(f"By {column}", groups)
            yield from self._between_methods(f"Between methods, by {column}", groups, test, regions)
            yield from self._between_groups(column, overlapping, regions)

    def _summary(self, title: str, groups: Groups) -> Table:
        rows = [
            [group, region.label, method, str(count)]
            + [self._cell(method, region, key, among, count) for key in METRICS]
            for group, among in groups.items()
            for region in self.regions
            for method in self.methods
            if (count := len(self.values(method, region, "dice", among)))
        ]
        skipped = int(list(groups) == ["All"])
        headings = ["Group", "Region", "Method", "Cases", *(m.title for m in METRICS.values())]
        return Table(
            title=title,
            note="Means, with a 95 % bootstrap interval where there are at least "
            f"{statistics.FEWEST_FOR_INTERVAL} cases.",
            headings=headings[skipped:],
            rows=[row[skipped:] for row in rows],
        )

    def _cell(self, method: str, region: Region, key: str, among: Set[str], count: int) -> str:
        if not (values := list(self.values(method, region, key, among).values())):
            return "-"
        digits = METRICS[key].digits
        cell = f"{np.mean(values):.{digits}f}"
        if ends := statistics.interval(values):
            cell += f" ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})"
        return cell if len(values) == count else f"{cell}, without {count - len(values)} empty"

    def _between_methods(
        self, title: str, groups: Groups, test: Test, regions: Sequence[Region]
    ) -> Iterator[Table]:
        families = {
            (group, region.label, key): [
                _paired(test, pair, *(self.values(m, region, key, among) for m in pair))
                for pair in combinations(self.methods, 2)
            ]
            for group, among in groups.items()
            for region in regions
            for key in _TESTED
        }
        return _tests(title, test, Correction.HOLM, families)

    def _between_sides(self) -> Iterator[Table]:
        families = {
            (method, "Each lung", key): [
                _paired(
                    Test.WILCOXON,
                    ("left", "right"),
                    *(self.values(method, side, key) for side in SIDES),
                )
            ]
            for method in self.methods
            for key in _TESTED
        }
        return _tests("Between sides", Test.WILCOXON, Correction.HOLM, families)

    def _between_groups(
        self, column: str, overlapping: bool, regions: Sequence[Region]
    ) -> Iterator[Table]:
        test = Test.PERMUTATION if overlapping else Test.MANN_WHITNEY
        groups = self.columns[column]
        families = {
            (method, region.label, key): [
                statistics.compare(
                    test,
                    pair,
                    *([*self.values(method, region, key, groups[g]).values()] for g in pair),
                )
                for pair in combinations(groups, 2)
            ]
            for method in self.methods
            for region in regions
            for key in _TESTED
        }
        correction = Correction.BENJAMINI_YEKUTIELI if overlapping else Correction.HOLM
        return _tests(f"Between the values of {column}", test, correction, families)


def _paired(
    test: Test, names: tuple[str, str], a: Mapping[str, float], b: Mapping[str, float]
) -> Comparison:
    shared = sorted(a.keys() & b.keys())
    return statistics.compare(test, names, [a[c] for c in shared], [b[c] for c in shared])


def _tests(
    title: str,
    test: Test,
    correction: Correction,
    families: Mapping[tuple[str, str, str], Sequence[Comparison]],
) -> Iterator[Table]:
    rows, tested = [], 0
    for (among, region, key), family in families.items():
        for item in statistics.corrected(family, correction):
            if item.difference is None:
                continue
            tested += item.p is not None
            counts = " and ".join(map(str, item.counts[test.paired :]))
            difference = f"{item.difference:+.{METRICS[key].digits}f}"
            p = ["too few cases" if p is None else f"{p:.2g}" for p in (item.p, item.adjusted_p)]
            compared = " less ".join(item.names)
            rows.append([among, region, METRICS[key].title, compared, counts, difference, *p])
    if tested:
        note = f"Two-sided {test} tests, with the {correction} correction within each group, "
        note += "region and metric."
        yield Table(title=title, note=note, headings=_TEST_HEADINGS, rows=rows, tests=True)
    elif rows:
        note = f"Too few cases for a {test} test: no outcome could reach p < {statistics.LEVEL}."
        yield Table(title=title, note=note)
