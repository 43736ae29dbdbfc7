"""The change since an earlier result of the same patient."""

import datetime
from collections.abc import Sequence

from lobenode.reports.linking import patient_key
from lobenode.reports.quality import note
from lobenode.reports.report import Quality, Region, Report, SourceSeries, Verdict

_LIKE_BREATH = 0.1
_DENSITY_CHANGES = {
    "mean_hu_change": "mean_hu",
    "laa950_change_points": "laa950_percent",
    "perc15_change_hu": "perc15_hu",
}


def _why_no_baseline(
    report: Report, earlier: Report, operations: Sequence[datetime.date]
) -> str | None:
    key, then, now = patient_key(report.patient), earlier.study.date, report.study.date
    if key is None or key != patient_key(earlier.patient):
        return "ID, issuer, birth date and sex do not show it to be of this patient"
    if not (then and now and then < now) or earlier.study.uid == report.study.uid:
        return "it is not of an earlier day"
    if earlier.quality.verdict is Verdict.FAIL:
        return "it failed the quality checks"
    if datetime.date.max in operations:
        return "the patient's entry on the waiting list cannot be used"
    if any(then <= day <= now for day in operations):
        return "it is from before an operation"
    return None


def with_change(
    report: Report, earlier: Sequence[Report], operations: Sequence[datetime.date]
) -> Report:
    """Against the latest of `earlier` that can be a baseline."""
    reasons = [_why_no_baseline(report, other, operations) for other in earlier]
    usable = [other for other, reason in zip(earlier, reasons, strict=True) if reason is None]
    if not usable:
        message = f"An earlier result is not compared: {reasons[0]}." if reasons else None
        return _noted(report, "no_baseline", message)
    baseline = max(usable, key=lambda other: other.study.date or datetime.date.min)
    difference = _difference(report, baseline)
    changes = {"volume_change_ml": "volume_ml", **({} if difference else _DENSITY_CHANGES)}
    regions = {}
    for name, figures in report.regions.items():
        now, then = dict(figures), dict(baseline.regions[name])
        regions[name] = figures.including(
            **{
                change: now[key] - then[key]
                for change, key in changes.items()
                if now[key] is not None and then[key] is not None
            }
        )
    report = report.model_copy(update={"regions": regions, "baseline": baseline.study})
    if baseline.quality.verdict is Verdict.REVIEW:
        message = "The earlier result was marked for review, so its doubts apply to the changes."
        report = _noted(report, "baseline_doubtful", message, tuple(changes))
    if baseline.software.weights != report.software.weights:
        message = "The earlier result is of another model, which may draw borders differently."
        report = _noted(report, "baseline_other_model", message, tuple(changes))
    message = difference and f"The change in density is withheld: {difference}."
    return _noted(report, "baseline_incomparable", message)


def _difference(report: Report, baseline: Report) -> str | None:
    now, then = (other.regions[Region.LUNGS].volume_ml for other in (report, baseline))
    if not (now and then) or abs(now / then - 1) > _LIKE_BREATH:
        return "the depth of breath is not alike"
    a, b = report.series, baseline.series
    unlike = {
        "kernel": not a.kernel or a.kernel != b.kernel,
        "slice thickness": abs(a.thickness_mm / b.thickness_mm - 1) > 0.05,
        "contrast": a.contrast or b.contrast,
        "scanner": a.scanner != b.scanner,
        "tube voltage": a.kvp != b.kvp,
        "dose": _dose_differs(a, b),
        "compression": a.lossy or b.lossy,
    }
    named = ", ".join(name for name, differs in unlike.items() if differs)
    return f"the protocols are not known to be alike ({named})" if named else None


def _dose_differs(a: SourceSeries, b: SourceSeries) -> bool:
    if a.tube_current_ma and b.tube_current_ma:
        return not 0.5 < a.tube_current_ma / b.tube_current_ma < 2
    return a.tube_current_ma != b.tube_current_ma


def _noted(report: Report, code: str, message: str | None, figures: tuple[str, ...] = ()) -> Report:
    if not message:
        return report
    findings = (*report.quality.findings, note(code, message, figures=figures))
    return report.model_copy(update={"quality": Quality(findings=findings)})
