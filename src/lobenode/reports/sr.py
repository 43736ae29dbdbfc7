"""Writes a Report as a TID 1500 measurement report."""

from collections.abc import Sequence
from typing import Any

import highdicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lobenode.dicom_io.derived import Derivation, SeriesLabel
from lobenode.dicom_io.headers import text
from lobenode.dicom_io.seg import Segment
from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import SITES, UNITS
from lobenode.reports.figures import MEASUREMENTS, PRIVATE_SCHEME
from lobenode.reports.report import NOTICE, Region, Report, Verdict

_PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")
_VERDICT = Code("verdict", PRIVATE_SCHEME, "Quality verdict")
_FINDING = Code("finding", PRIVATE_SCHEME, "Quality finding")
_OUTLINE = Code("outline", PRIVATE_SCHEME, "Source of the outline")
_BASELINE = Code("baseline", PRIVATE_SCHEME, "Scan date of the baseline")
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def build_sr(
    report: Report,
    evidence: Sequence[Dataset],
    seg: Dataset | None,
    segments: Sequence[Segment],
    derivation: Derivation,
    series: SeriesLabel,
) -> sr.ComprehensiveSR:
    """Without a SEG, the lobes' groups reference nothing."""
    groups: list[Any] = []
    source_series = sr.SourceSeriesForSegmentation(derivation.model.SeriesInstanceUID)
    for number, segment in enumerate(segments, 1):
        content = _group(report, Region.of(Lobe(segment.value)), segment.tracking_uid)
        if seg is None:
            groups.append(sr.MeasurementsAndQualitativeEvaluations(**content))
            continue
        content["referenced_segment"] = sr.ReferencedSegment(
            seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=source_series
        )
        groups.append(sr.VolumetricROIMeasurementsAndQualitativeEvaluations(**content))
    # A TID 1411 group can reference one segment only, so the rest are TID 1501 groups.
    cavities = (Region.LEFT_CAVITY, Region.RIGHT_CAVITY)
    for region in (*cavities, Region.LEFT_LUNG, Region.RIGHT_LUNG, Region.LUNGS):
        content = _group(report, region, highdicom.UID())
        groups.append(sr.MeasurementsAndQualitativeEvaluations(**content))

    regions = [Region.of(Lobe(segment.value)) for segment in segments]
    regions += [*cavities, Region.LEFT_LUNG, Region.RIGHT_LUNG, Region.LUNGS]
    for group, region in zip(groups, regions, strict=True):
        for finding in report.quality.findings:
            marked = any(
                getattr(report.regions[region], key) is not None for key in finding.figures
            )
            if marked or region in finding.regions or region is Region.LUNGS:
                _add_text(group, _FINDING, finding.message)
    if report.baseline and report.baseline.date:
        date = sr.DateContentItem(_BASELINE, report.baseline.date, _CONTAINS)
        groups[-1][0].ContentSequence.append(date)
    _add_text(groups[-1], _OUTLINE, report.revision.outline)
    _add_text(groups[-1], codes.DCM.Comment, report.notice)
    document = _document(groups, [*evidence, *([seg] if seg else [])], derivation, series)
    if not report.revision.outline.isascii():
        document.SpecificCharacterSet = "ISO_IR 192"
    return document


def build_notice_sr(reason: str, derivation: Derivation, series: SeriesLabel) -> sr.ComprehensiveSR:
    tracking = sr.TrackingIdentifier(uid=highdicom.UID(), identifier=Region.LUNGS.label)
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking, qualitative_evaluations=[_verdict(Verdict.FAIL)]
    )
    _add_text(group, _FINDING, f"No result. {' '.join(reason.splitlines())}")
    _add_text(group, codes.DCM.Comment, NOTICE)
    document = _document([group], [], derivation, series)
    if not reason.isascii():
        document.SpecificCharacterSet = "ISO_IR 192"
    return document


def _document(
    groups: list[Any], evidence: Sequence[Dataset], derivation: Derivation, series: SeriesLabel
) -> sr.ComprehensiveSR:
    equipment = derivation.equipment
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=equipment.device_uid, manufacturer_name=equipment.name, model_name=equipment.algorithm
    )
    observer = sr.ObserverContext(codes.DCM.Device, device)
    root = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=observer),
        procedure_reported=_PROCEDURE,
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    scheme = highdicom.coding_schemes.CodingSchemeIdentificationItem(
        PRIVATE_SCHEME, name="lobenode", responsible_organization="The lobenode project"
    )
    instances = {text(item, "SOPInstanceUID"): item for item in evidence}
    instances.pop(text(derivation.model, "SOPInstanceUID"), None)
    return sr.ComprehensiveSR(
        evidence=[derivation.model, *instances.values()],
        content=root[0],
        is_complete=True,
        coding_schemes=[scheme],
        **derivation.new_series(series),
    )


def _add_text(group: Any, name: Code, value: str) -> None:
    group[0].ContentSequence.append(sr.TextContentItem(name, value, _CONTAINS))


def _verdict(verdict: Verdict) -> sr.QualitativeEvaluation:
    return sr.QualitativeEvaluation(_VERDICT, Code(verdict.value, PRIVATE_SCHEME, verdict.title()))


def _group(report: Report, region: Region, tracking_uid: str) -> dict[str, Any]:
    anatomy, laterality = SITES[region]
    software = report.software
    return {
        "tracking_identifier": sr.TrackingIdentifier(uid=tracking_uid, identifier=region.label),
        "finding_type": anatomy,
        "finding_sites": [sr.FindingSite(anatomy, laterality=laterality)],
        "algorithm_id": sr.AlgorithmIdentification(software.engine, software.weights),
        "measurements": [
            _measurement(name, value) for name, value in report.regions[region] if value is not None
        ],
        "qualitative_evaluations": [_verdict(report.quality.verdict)],
    }


def _measurement(name: str, value: float) -> sr.Measurement:
    declared = MEASUREMENTS[name]
    return sr.Measurement(
        Code(declared.code, declared.scheme, declared.meaning),
        value,
        Code(declared.unit, "UCUM", UNITS[declared.unit]),
        method=codes.DCM.SumOfSegmentedVoxelMethodForVolume if name == "volume_ml" else None,
    )
