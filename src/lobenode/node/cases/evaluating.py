"""`lobenode evaluate`: every method on every case, into one table and one page."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import SimpleITK as sitk

from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import Patterns
from lobenode.evaluation import page, plots
from lobenode.evaluation.metrics import METRICS
from lobenode.evaluation.scores import Score, score
from lobenode.evaluation.tables import Groups, Results, Table
from lobenode.node.cases.listing import Case, mask_of
from lobenode.node.cases.outlines import (
    MOST_UNOUTLINED_ML,
    read_outline,
    read_reference,
    unoutlined_ml,
    with_sides_of,
)
from lobenode.node.cases.scans import CaseScan, read_scan
from lobenode.node.cases.trained_on import scan_hash, trained_on
from lobenode.node.spreadsheet import write_csv
from lobenode.pipeline.engine import Engine
from lobenode.pipeline.outline import Detail, Outline

SCORES, PAGE = "scores.csv", "evaluation.html"

_WORST_CASES = 4
_MOST_GROUPS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Method:
    description: str
    outline: Callable[[Case, CaseScan], Outline]

    @classmethod
    def of_engine(cls, engine: Engine, weights: Path | None, *, cavity: bool) -> "Method":
        learnt = trained_on(weights)

        def outline(case: Case, scan: CaseScan) -> Outline:
            if learnt and scan_hash(scan.ct) in learnt:
                raise DeclinedError("These weights were trained on this scan.")
            found = engine.segment(scan.ct)
            if not cavity:
                return Outline(found.lobes, Detail.LOBES)
            labels = Outline(found.lobes, Detail.LOBES).at(Detail.SIDES)
            for side, space in (found.pleural_spaces or {}).items():
                space = sitk.Resample(space, labels, interpolator=sitk.sitkNearestNeighbor)
                labels = sitk.Maximum(labels, space * int(side.lobes[0]))
            return Outline(labels, Detail.SIDES)

        with_space = ", with the pleural space if it finds that" if cavity else ""
        return cls(description=f"weights {engine.version}{with_space}", outline=outline)

    @classmethod
    def of_masks(cls, folder: Path) -> "Method":
        def outline(case: Case, scan: CaseScan) -> Outline:
            if (path := mask_of(case, folder)) is None:
                raise DeclinedError("The folder has no mask of this case's name.")
            return read_outline(path, scan)

        return cls(description="masks from a folder", outline=outline)


@dataclass(kw_only=True)
class Evaluation:
    cases: Sequence[Case]
    methods: Mapping[str, Method]
    scores: list[Score] = field(default_factory=list)
    problems: list[tuple[str, str, str]] = field(default_factory=list)
    """Of what was not scored: the case, the method and the reason."""
    worst: dict[str, list[page.WorstCase]] = field(default_factory=lambda: defaultdict(list))

    def add(self, case: Case, patterns: Patterns) -> None:
        try:
            scan = read_scan(case, patterns)
            true = read_reference(case, scan)
            if not sitk.GetArrayViewFromImage(true.labels).any():
                raise DeclinedError("Its reference holds no lung.")
        except (DeclinedError, OSError) as error:
            self.problems.append((case.name, "all", str(error)))
            return
        for name, method in self.methods.items():
            try:
                found = method.outline(case, scan)
            except (DeclinedError, OSError) as error:
                self.problems.append((case.name, name, str(error)))
                continue
            if found.detail is Detail.LUNGS and true.detail is not Detail.LUNGS:
                found = with_sides_of(true, found)
            scores = list(score(case.name, name, found, true))
            lacking = any(not item.values["reference_ml"] for item in scores)
            if lacking and unoutlined_ml(scan.ct, found.labels, true.labels) > MOST_UNOUTLINED_ML:
                reason = "Its reference lacks a lung or a lobe that is there and aerated."
                self.problems.append((case.name, name, reason))
                continue
            self.scores += scores
            dice, worst = min(item.values.get("dice", 1) for item in scores), self.worst[name]
            if len(worst) < _WORST_CASES or dice < worst[-1].dice:
                picture = plots.overlay(scan.ct, found, true)
                worst.append(page.WorstCase(case=case.name, dice=dice, picture=picture))
                worst[:] = sorted(worst, key=lambda item: item.dice)[:_WORST_CASES]

    def write(self, out: Path, by: Sequence[str]) -> list[str]:
        """Returns the lines of a summary in Markdown."""
        if not self.scores:
            reasons = (f"{case}: {reason}" for case, _, reason in self.problems[:10])
            raise DeclinedError("\n".join(["No case could be scored.", *reasons]))
        out.mkdir(parents=True, exist_ok=True)
        self._write_scores(out / SCORES)
        scored = {item.case for item in self.scores}
        cases = [case for case in self.cases if case.name in scored]
        columns = {column: _groups(cases, column) for column in by or cases[0].columns}
        # Unless it is asked for, a column of ages or remarks is no grouping.
        most = len(cases) - 1 if len(cases) <= _MOST_GROUPS else _MOST_GROUPS
        columns = {name: g for name, g in columns.items() if g and (by or 1 < len(g) <= most)}
        results = Results(self.scores, columns)
        tables = [*self._opening(results), *results.tables()]
        (out / PAGE).write_text(page.html(results, tables, self.worst), "utf-8", "replace")
        return list(page.markdown(tables))

    def _opening(self, results: Results) -> list[Table]:
        tables = [
            Table(
                title="Methods",
                note=f"{len(results.cases)} of {len(self.cases)} cases were scored.",
                headings=("Method", "Is"),
                rows=[(name, method.description) for name, method in self.methods.items()],
            )
        ]
        if self.problems:
            note = "These are in no figure below, which may flatter a method."
            headings = ("Case", "Method", "Reason")
            tables.append(
                Table(title="Not scored", note=note, headings=headings, rows=self.problems)
            )
        return tables

    def _write_scores(self, path: Path) -> None:
        columns = {case.name: case.columns for case in self.cases}
        rows: list[dict[str, object]] = [
            {"case": item.case, "method": item.method, "region": item.region}
            | {key: round(value, 5) for key, value in item.values.items()}
            for item in self.scores
        ]
        rows += [dict(zip(("case", "method", "problem"), p, strict=True)) for p in self.problems]
        own = ["case", "method", "region", "volume_ml", "reference_ml", *METRICS, "problem"]
        theirs = {name: f"case_{name}" if name in own else name for name in self.cases[0].columns}
        for row in rows:
            row |= {theirs[name]: value for name, value in columns[str(row["case"])].items()}
        write_csv(path, [*own, *theirs.values()], rows)


def _groups(cases: Sequence[Case], column: str) -> Groups:
    """A cell may hold several values, such as a patient's pathologies."""
    groups = defaultdict(set)
    for case in cases:
        for value in re.split(r"[;|]|,(?!\d)|(?<!\d),", case.columns[column].lower()):
            if value := " ".join(value.split()):
                groups[value].add(case.name)
    return dict(sorted(groups.items()))
