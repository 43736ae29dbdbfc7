"""From a study's images to its results. `analyze` and the node's worker both call this."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import SimpleITK as sitk

from lobenode import __version__
from lobenode.dicom_io import attributes
from lobenode.dicom_io.derived import Derivation, EncodedObject, Equipment
from lobenode.dicom_io.headers import read_series, text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.seg import build_seg
from lobenode.dicom_io.selection import EXPIRATORY, Candidate, Patterns, find_word, rank_series
from lobenode.dicom_io.stack import Stack, image_axes
from lobenode.dicom_io.volume import is_lossy, read_volume
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import Engine
from lobenode.reports.coding import segment_of
from lobenode.reports.measuring import Histograms, measure_sides
from lobenode.reports.predicted_tlc import Sex
from lobenode.reports.quality import Acquisition, assess, note
from lobenode.reports.report import (
    NOTICE,
    Patient,
    Quality,
    Region,
    Report,
    Software,
    SourceSeries,
    SourceStudy,
    Verdict,
)
from lobenode.reports.sizing import with_size_figures
from lobenode.reports.sr import build_sr

_LEAST_AERATED_ML = 30
_LEAST_AIRWAY_SHARE = 0.001  # a tenth of the usual
_MOST_SERIES_TRIED = 3
_IDENTITY = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    patterns: Patterns
    engine: Callable[[], Engine]
    """Called only once there is something to segment, since loading torch takes seconds."""
    on_stage: Callable[[str], None] = lambda stage: None
    patient: Patient = field(default_factory=Patient)
    """What the user states; it wins over the header."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Results:
    report: Report
    lobes: sitk.Image
    present: tuple[Lobe, ...]
    objects: tuple[EncodedObject, ...] = ()
    fingerprint: str = ""
    """The same for two results that say the same of the same images and patient."""


def analyse_study(paths: Sequence[Path], request: Request) -> Results:
    request.on_stage("Choosing the series")
    candidates = rank_series(read_series(paths), request.patterns)
    usable = [(item, item.stack) for item in candidates if item.stack is not None]
    refusals = [f"{c.label}: {c.reason}" for c in candidates if c.stack is None and c.is_ct]

    # Headers only estimate what a series covers, so the next is tried if the lungs are not whole.
    best: tuple[Results, Stack] | None = None
    for candidate, stack in usable[:_MOST_SERIES_TRIED]:
        try:
            results = _analyse_series(candidate, stack, request)
        except DeclinedError as error:
            refusals.insert(0, f"{candidate.label}: {error}")
            continue
        if results.report.quality.verdict is not Verdict.FAIL:
            best = results, stack
            break
        best = best or (results, stack)
    if best is None:
        raise DeclinedError("\n".join(refusals[:10]) or "The study holds no CT images.")
    request.on_stage("Writing the SEG and the SR")
    return _with_objects(*best)


def analyse_volume(ct: sitk.Image, request: Request) -> Results:
    axial = image_axes(ct.GetDirection())[2]
    thickness_mm = round(ct.GetSpacing()[axial], 3)
    series = SourceSeries(slices=ct.GetSize()[axial], thickness_mm=thickness_mm)
    return _analyse(ct, SourceStudy(), series, Acquisition(thickness_mm=thickness_mm), request)


def _analyse_series(candidate: Candidate, stack: Stack, request: Request) -> Results:
    request.on_stage(f"Reading {len(stack.slices)} slices")
    header = stack.slices[0].header
    description = candidate.series.text("SeriesDescription")
    series = SourceSeries(
        uid=candidate.series.uid,
        description=description or None,
        slices=len(stack.slices),
        thickness_mm=stack.thickness_mm,
        reason=candidate.reason,
    )
    acquisition = Acquisition(
        thickness_mm=max(stack.thickness_mm, stack.spacing_mm[2]),
        lossy=is_lossy(stack),
        expiratory=bool(find_word([EXPIRATORY], description)),
        contrast=attributes.has_contrast(header),
        sharp_kernel=attributes.has_sharp_kernel(header),
    )
    study = SourceStudy(
        uid=text(header, "StudyInstanceUID"), date=attributes.date_of(header, "StudyDate")
    )
    patient = Patient(
        id=text(header, "PatientID") or None,
        sex={"M": Sex.MALE, "F": Sex.FEMALE}.get(text(header, "PatientSex").upper()),
        age_years=attributes.age_years(header),
    ).model_copy(update=request.patient.model_dump(exclude_none=True))
    return _analyse(
        read_volume(stack), study, series, acquisition, replace(request, patient=patient)
    )


def _analyse(
    ct: sitk.Image,
    study: SourceStudy,
    series: SourceSeries,
    acquisition: Acquisition,
    request: Request,
) -> Results:
    request.on_stage("Segmenting")
    engine = request.engine()
    segmentation = engine.segment(ct)
    request.on_stage("Measuring")
    histograms = Histograms.of(ct, segmentation.lobes)
    lungs_ml = histograms.volume_ml(Region.LUNGS)
    if lungs_ml - histograms.volume_ml(Region.LUNGS, above_hu=-300) < _LEAST_AERATED_ML:
        raise DeclinedError(
            "No lungs were found. It is not a chest CT, or its values are not Hounsfield units."
        )
    regions, findings = assess(
        histograms, segmentation, measure_sides(ct, segmentation), acquisition
    )
    measured = any(figures.volume_ml for figures in regions.values())
    if measured and segmentation.airway_ml < _LEAST_AIRWAY_SHARE * lungs_ml:
        raise DeclinedError(
            "No trachea was found, so what looks like lung is not taken for a chest."
        )
    regions, problems = with_size_figures(regions, request.patient)
    findings += [note("no_predicted_tlc", problem) for problem in problems]
    software = Software(version=__version__, engine=engine.name, weights=engine.version)
    return Results(
        report=Report(
            software=software,
            patient=request.patient,
            study=study,
            series=series,
            quality=Quality(findings=tuple(findings)),
            regions=regions,
        ),
        lobes=segmentation.lobes,
        present=tuple(lobe for lobe in Lobe if histograms.volume_ml(Region.of(lobe))),
    )


def _with_objects(results: Results, stack: Stack) -> Results:
    report = results.report
    software = report.software
    equipment = Equipment(
        name="lobenode",
        version=software.version,
        algorithm=software.engine,
        algorithm_version=software.weights,
    )
    derivation = Derivation(stack, equipment)
    segments = [segment_of(lobe) for lobe in results.present]
    suffix = f"(automatic, quality: {report.quality.verdict})"
    labels = sitk.GetArrayViewFromImage(results.lobes)
    seg = build_seg(labels, segments, derivation, description=f"Lung lobes {suffix}", notice=NOTICE)
    sr = build_sr(report, seg, segments, derivation, description=f"Lung volumes {suffix}")
    content = [
        report.model_dump_json(),
        *(text(stack.slices[0].header, keyword) for keyword in _IDENTITY),
        *(text(item.header, "SOPInstanceUID") for item in stack.slices),
    ]
    return replace(
        results,
        objects=(derivation.encode("seg", seg), derivation.encode("sr", sr)),
        fingerprint=hashlib.sha256(ascii(content).encode()).hexdigest(),
    )
