"""Writes a Report as a TID 1500 measurement report."""

from collections.abc import Sequence
from typing import Any

import highdicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lobenode.dicom_io.derived import Derivation
from lobenode.dicom_io.seg import Segment
from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import SITES, UNITS
from lobenode.reports.figures import MEASUREMENTS, PRIVATE_SCHEME
from lobenode.reports.report import Region, Report

SERIES_NUMBER = 9002

_PROCEDURE = Code("25045-6", "LN", "CT unspecified body region")
_VERDICT = Code("verdict", PRIVATE_SCHEME, "Quality verdict")
_FINDING = Code("finding", PRIVATE_SCHEME, "Quality finding")


def build_sr(
    report: Report,
    seg: Dataset,
    segments: Sequence[Segment],
    derivation: Derivation,
    *,
    description: str,
) -> sr.ComprehensiveSR:
    groups: list[sr.MeasurementsAndQualitativeEvaluations | Any] = []
    source_series = sr.SourceSeriesForSegmentation(derivation.sources[0].SeriesInstanceUID)
    for number, segment in enumerate(segments, 1):
        reference = sr.ReferencedSegment(
            seg.SOPClassUID, seg.SOPInstanceUID, number, source_series=source_series
        )
        content = _group(report, Region.of(Lobe(segment.value)), segment.tracking_uid)
        groups.append(
            sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                referenced_segment=reference, **content
            )
        )
    # A TID 1411 group can reference one segment only, so the rest are TID 1501 groups.
    cavities = (Region.LEFT_CAVITY, Region.RIGHT_CAVITY)
    for region in (*cavities, Region.LEFT_LUNG, Region.RIGHT_LUNG, Region.LUNGS):
        content = _group(report, region, highdicom.UID())
        groups.append(sr.MeasurementsAndQualitativeEvaluations(**content))
    texts = [(_FINDING, finding.message) for finding in report.quality.findings]
    for name, value in (*texts, (codes.DCM.Comment, report.notice)):
        groups[-1][0].ContentSequence.append(
            sr.TextContentItem(name, value, sr.RelationshipTypeValues.CONTAINS)
        )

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
    return sr.ComprehensiveSR(
        evidence=[*derivation.sources, seg],
        content=root[0],
        is_complete=True,
        coding_schemes=[scheme],
        **derivation.new_series(SERIES_NUMBER, description),
    )


def _group(report: Report, region: Region, tracking_uid: str) -> dict[str, Any]:
    anatomy, laterality = SITES[region]
    verdict = report.quality.verdict
    software = report.software
    return {
        "tracking_identifier": sr.TrackingIdentifier(uid=tracking_uid, identifier=region.label),
        "finding_type": anatomy,
        "finding_sites": [sr.FindingSite(anatomy, laterality=laterality)],
        "algorithm_id": sr.AlgorithmIdentification(software.engine, software.weights),
        "measurements": [
            _measurement(name, value) for name, value in report.regions[region] if value is not None
        ],
        "qualitative_evaluations": [
            sr.QualitativeEvaluation(_VERDICT, Code(verdict.value, PRIVATE_SCHEME, verdict.title()))
        ],
    }


def _measurement(name: str, value: float) -> sr.Measurement:
    declared = MEASUREMENTS[name]
    return sr.Measurement(
        Code(declared.code, declared.scheme, declared.meaning),
        value,
        Code(declared.unit, "UCUM", UNITS[declared.unit]),
        method=codes.DCM.SumOfSegmentedVoxelMethodForVolume if name == "volume_ml" else None,
    )
