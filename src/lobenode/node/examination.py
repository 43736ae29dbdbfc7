"""One series or volume, segmented and measured."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.refusal import DeclinedError, NotAChestError
from lobenode.dicom_io.regridding import on_slices, regular_labels, regular_volume
from lobenode.dicom_io.selection import Candidate
from lobenode.dicom_io.stack import Stack
from lobenode.dicom_io.volume import is_lossy, read_volume
from lobenode.node.corrections import Correction
from lobenode.node.request import Request
from lobenode.node.second_reader import second_opinion
from lobenode.pipeline.anatomy import Segmentation, Side
from lobenode.pipeline.outline import centres_mm
from lobenode.reports.figures import Figures
from lobenode.reports.observing import Scan, observe
from lobenode.reports.quality import Observations, assess, note
from lobenode.reports.report import Finding, Quality, Region, SourceSeries, Verdict
from lobenode.reports.sources import series_of

_LEAST_AERATED_ML = 30
_LEAST_AIRWAY_SHARE = 0.001  # a tenth of the usual
_ENHANCED_BLOOD_HU = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class Examination:
    scan: Scan
    seen: Observations
    series: SourceSeries
    regions: dict[str, Figures]
    findings: tuple[Finding, ...]

    @property
    def failed(self) -> bool:
        return Quality(findings=self.findings).verdict is Verdict.FAIL

    @property
    def stack(self) -> Stack:
        if self.scan.stack is None:
            raise TypeError("A volume file has no slices.")
        return self.scan.stack

    @property
    def lungs_ml(self) -> float:
        return self.seen.histograms.volume_ml(Region.LUNGS)


def examine_stack(
    candidate: Candidate, stack: Stack, request: Request, correction: Correction | None = None
) -> Examination:
    request.on_stage(f"Reading {len(stack.slices)} slices")
    ct, stack = read_volume(stack)
    labels = None
    if correction is not None:
        labels, unseen = correction.on_stack(ct, stack)
        if unseen:
            ct, stack = read_volume(stack.without(unseen))
            labels, _ = correction.on_stack(ct, stack)
    series = series_of(candidate, stack, lossy=is_lossy(stack))
    return examine(ct, series, request, stack=stack, labels=labels)


def examine(
    source: sitk.Image,
    series: SourceSeries,
    request: Request,
    *,
    stack: Stack | None = None,
    labels: sitk.Image | None = None,
) -> Examination:
    """`labels`, on the source's planes, stand in for the engine's lobes."""
    request.on_stage("Segmenting")
    ct = regular_volume(source, stack) if stack else source
    segmentation = request.engine().segment(ct)
    automatic_lobes = None if labels is None else segmentation.lobes
    irregular = stack if stack and not stack.regular else None
    if labels is None:
        lobes = segmentation.lobes
        source_lobes = on_slices(lobes, source, irregular) if irregular else lobes
    else:
        _require_own_sides(labels)
        source_lobes = labels
        segmentation = _corrected(segmentation, regular_labels(labels, stack) if stack else labels)
    request.on_stage("Measuring")
    scan = Scan(
        ct=ct,
        segmentation=segmentation,
        source_ct=source,
        source_lobes=source_lobes,
        stack=stack,
        thickness_mm=series.thickness_mm,
        automatic_lobes=automatic_lobes,
    )
    seen = observe(scan)
    if labels is None:
        _require_lungs(seen)
    elif not seen.histograms.volume_ml(Region.LUNGS):
        raise DeclinedError("The corrected outline has no lobe on this scan. Check that it is its.")
    if labels is None and (reader := request.second_reader()):
        request.on_stage("Checking with the second reader")
        seen = replace(seen, second_opinion=second_opinion(reader, ct))
    if seen.heart and seen.heart.hu > _ENHANCED_BLOOD_HU:  # headers often do not say
        series = series.model_copy(update={"contrast": True})
    regions, findings = assess(seen, series)
    if labels is None and any(figures.volume_ml for figures in regions.values()):
        _require_trachea(seen, segmentation)
    if segmentation.fell_back:
        findings.append(
            note("gpu_out_of_memory", "The GPU ran out of memory, so the CPU was used.")
        )
    return Examination(
        scan=scan, seen=seen, series=series, regions=regions, findings=tuple(findings)
    )


def _corrected(automatic: Segmentation, lobes: sitk.Image) -> Segmentation:
    """Keeps the fluid and air that the engine found outside the corrected lungs."""
    spaces = automatic.pleural_spaces and {
        side: space * (sitk.Resample(lobes, space, interpolator=sitk.sitkNearestNeighbor) == 0)
        for side, space in automatic.pleural_spaces.items()
    }
    return replace(automatic, lobes=lobes, pleural_spaces=spaces, fissure_support={}, confidence={})


def _require_own_sides(labels: sitk.Image) -> None:
    centres = centres_mm(labels)
    left, right = ([centres[lobe][0] for lobe in side.lobes if lobe in centres] for side in Side)
    if left and right and np.mean(left) < np.mean(right):
        raise DeclinedError("The corrected outline has the left lung on the patient's right.")


def _require_lungs(seen: Observations) -> None:
    lungs_ml = seen.histograms.volume_ml(Region.LUNGS)
    if lungs_ml - seen.histograms.volume_ml(Region.LUNGS, above_hu=-300) < _LEAST_AERATED_ML:
        raise NotAChestError(
            "No lungs were found. It is not a chest CT, or its values are not Hounsfield units."
        )


def _require_trachea(seen: Observations, segmentation: Segmentation) -> None:
    if (airways := segmentation.airways) is None:
        return
    airway_mm3 = np.count_nonzero(sitk.GetArrayViewFromImage(airways)) * np.prod(
        airways.GetSpacing()
    )
    if airway_mm3 / 1000 < _LEAST_AIRWAY_SHARE * seen.histograms.volume_ml(Region.LUNGS):
        raise NotAChestError(
            "No trachea was found, so what looks like lung is not taken for a chest."
        )
