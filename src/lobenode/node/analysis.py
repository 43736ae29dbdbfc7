"""From a study's images to its results. `analyze`, `batch` and the node's worker all call this."""

import datetime
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode import __version__
from lobenode.dicom_io.derived import MANUFACTURER
from lobenode.dicom_io.headers import Series, read_series, text
from lobenode.dicom_io.reference import EncodedObject, Reference
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.selection import THIN_MM, rank_series
from lobenode.dicom_io.stack import image_axes
from lobenode.node.choosing import Choice, choose, with_expiratory_series
from lobenode.node.corrections import FileCorrection, given_correction
from lobenode.node.examination import Examination, examine
from lobenode.node.objects import Drawing, result_objects
from lobenode.node.output_style import OutputStyle
from lobenode.node.request import Context, IncompleteError, Request
from lobenode.reports.change import with_change
from lobenode.reports.expiration import Breath, doubts_of_expiration, with_expiration
from lobenode.reports.linking import contradicts
from lobenode.reports.pdf import Document, report_document
from lobenode.reports.pictures import overlays
from lobenode.reports.quality import note
from lobenode.reports.report import (
    Finding,
    Patient,
    Quality,
    Report,
    Revision,
    Software,
    SourceSeries,
    SourceStudy,
)
from lobenode.reports.severity import with_severity
from lobenode.reports.sizing import with_size_figures
from lobenode.reports.slices import lung_block
from lobenode.reports.sources import patient_of, study_of


@dataclass(frozen=True, slots=True, kw_only=True)
class Results:
    report: Report
    lobes: sitk.Image
    airways: sitk.Image | None
    document: Document
    objects: Mapping[OutputStyle, tuple[EncodedObject, ...]] = field(default_factory=dict)
    slices: NDArray[np.uint8] | None = None
    fingerprint: str = ""
    """The same for two results that say the same of the same images and patient."""


def analyse_study(paths: Sequence[Path], request: Request) -> Results:
    request.on_stage("Choosing the series")
    context, study = request.context, read_series(paths)
    candidates = rank_series(study, context.patterns)
    request.on_ranking(candidates)
    chosen = [
        replace(item, reason=f"Chosen by an administrator. {item.reason}")
        for item in candidates
        if item.series.uid == context.series_uid and item.stack
    ]
    best = (chosen or candidates)[0].stack
    if context.may_wait and (best is None or best.gaps or best.thickness_mm > THIN_MM):
        raise IncompleteError
    choice = choose(study, chosen or candidates, request)
    if context.may_wait and choice.inspired.failed:
        raise IncompleteError
    if choice.expired is None:
        choice = with_expiratory_series(choice, candidates, request)

    version, replaces = context.version, context.replaces
    if version is None:
        version, replaces = _earlier_results(study)
    replaced = tuple(reference.sop_instance_uid for reference in replaces)
    revision = choice.revision.model_copy(update={"version": version, "replaces": replaced})
    stack = choice.inspired.stack
    results = _results(
        replace(choice, revision=revision),
        patient_of(stack.header),
        study_of(stack.header),
        request,
    )
    request.on_stage("Writing the DICOM objects")
    drawing = Drawing.of(choice.inspired, context.styles)
    del choice
    report = results.report
    content = [
        report.model_dump_json(exclude={"revision": {"version", "replaces"}, "series": {"reason"}}),
        *(item.uid for item in stack.slices),
    ]
    objects = {
        style: tuple(result_objects(report, drawing, results.document, style, replaces))
        for style in dict.fromkeys(context.styles)
    }
    fingerprint = hashlib.sha256(ascii(content).encode()).hexdigest()
    return replace(results, objects=objects, fingerprint=fingerprint)


def analyse_volume(ct: sitk.Image, request: Request) -> Results:
    axial = image_axes(ct.GetDirection())[2]
    series = SourceSeries(slices=ct.GetSize()[axial], thickness_mm=round(ct.GetSpacing()[axial], 3))
    labels, revision = None, Revision()
    if request.context.labels is not None:
        correction = given_correction(request.context.labels)
        if not isinstance(correction, FileCorrection):
            raise DeclinedError("A DICOM SEG belongs to DICOM images. Give the study's folder.")
        labels, revision = correction.on_stack(ct, None)[0], correction.revision
    choice = Choice(inspired=examine(ct, series, request, labels=labels), revision=revision)
    return _results(choice, Patient(), SourceStudy(), request)


def _earlier_results(study: Sequence[Series]) -> tuple[int, list[Reference]]:
    versions: dict[int, list[Reference]] = {0: []}
    for header in (item.header for series in study for item in series.instances):
        stated = re.search(r" v(\d{1,6}) \(", text(header, "SeriesDescription"))
        if stated and text(header, "Manufacturer") == MANUFACTURER:
            versions.setdefault(int(stated[1]), []).append(Reference.to(header))
    return max(versions) + 1, versions[max(versions)]


def _results(choice: Choice, stated: Patient, study: SourceStudy, request: Request) -> Results:
    context, inspired = request.context, choice.inspired
    regions, findings = inspired.regions, [*inspired.findings, *choice.findings]
    if choice.expired is not None:
        request.on_stage("Comparing inspiration with expiration")
        regions, remarks = with_expiration(_breath(inspired), _breath(choice.expired))
        findings += [*remarks, *doubts_of_expiration(choice.expired.findings, findings)]
    request.on_stage("Writing the report")
    if context.severity_score:
        regions = with_severity(regions)
    patient, operations, doubts = _known_patient(stated, context)
    findings += [*doubts, *context.remarks]
    regions, problems = with_size_figures(regions, patient)
    findings += [note("no_predicted_tlc", problem) for problem in problems]
    engine = request.engine()
    reader = request.second_reader() if inspired.seen.second_opinion else None
    report = Report(
        software=Software(
            version=__version__,
            engine=engine.name,
            weights=engine.version,
            second_reader=reader.name if reader else None,
            second_reader_weights=reader.version if reader else None,
        ),
        patient=patient,
        study=study,
        series=inspired.series,
        expiratory_series=choice.expired.series if choice.expired else None,
        revision=choice.revision,
        quality=Quality(findings=tuple(findings)),
        regions=regions,
    )
    earlier = context.earlier
    if context.version is not None:  # the node offers all of a patient's results, later ones too
        earlier = [r for r in earlier if r.study.date and study.date and r.study.date < study.date]
    report = with_change(report, earlier, operations)
    segmentation = inspired.scan.segmentation
    pictures = overlays(inspired.scan.ct, segmentation.lobes)
    return Results(
        report=report,
        lobes=segmentation.lobes,
        airways=segmentation.airways,
        document=report_document(report, pictures, inspired.seen.histograms),
        slices=lung_block(inspired.scan.ct, segmentation.lobes) if request.slices else None,
    )


def _known_patient(
    stated: Patient, context: Context
) -> tuple[Patient, list[datetime.date], list[Finding]]:
    """With what the user and the waiting list add, and why the list could not be used."""
    operations, findings = list(context.operations), []
    if listed := context.listed.get(stated.id or ""):
        if listed.problem or contradicts(listed, stated):
            cause = "cannot be read" if listed.problem else "has another sex or age than this scan"
            findings.append(note("waiting_list_unused", f"This ID's waiting list entry {cause}."))
            operations.append(datetime.date.max)
        else:
            operations += listed.operation_dates
            known = {"sex": stated.sex or listed.sex, "height_cm": listed.height_cm}
            stated = stated.model_copy(update=known)
    given = context.patient.model_dump(exclude_none=True)
    return stated.model_copy(update=given), operations, findings


def _breath(examination: Examination) -> Breath:
    return Breath(
        ct=examination.scan.ct,
        lobes=examination.scan.segmentation.lobes,
        histograms=examination.seen.histograms,
        regions=examination.regions,
        noisy=bool(examination.series.sharp_kernel),
    )
