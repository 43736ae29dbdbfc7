"""The DICOM objects of a result or a notice, in each destination's style."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset

from lobenode.dicom_io.derived import MANUFACTURER, Derivation, Equipment, SeriesLabel
from lobenode.dicom_io.documents import encapsulated_pdf, secondary_capture
from lobenode.dicom_io.reference import EncodedObject, Reference
from lobenode.dicom_io.seg import build_seg
from lobenode.dicom_io.stack import Stack
from lobenode.node.examination import Examination
from lobenode.node.output_style import Output, OutputStyle
from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import LOW_ATTENUATION, range_segment, segment_of
from lobenode.reports.opacity import opacity_planes
from lobenode.reports.pdf import Document, notice_document
from lobenode.reports.report import NOTICE, Region, Report, Software
from lobenode.reports.sources import patient_of, study_of
from lobenode.reports.sr import build_notice_sr, build_sr

_KINDS = {
    Output.SEG: "SEG",
    Output.SR: "SR",
    Output.PDF: "PDF",
    Output.IMAGE: "report",
    Output.DENSITY_SEG: "density",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Drawing:
    """All that the SEGs need, so that the CT can be freed before they are built."""

    stack: Stack
    lobes: sitk.Image
    present: list[Lobe]
    ranges: NDArray[np.uint8] | None
    range_values: list[int]

    @classmethod
    def of(cls, examination: Examination, styles: Sequence[OutputStyle]) -> "Drawing":
        wanted = any(Output.DENSITY_SEG in style.outputs for style in styles)
        ranges, values = _density_ranges(examination) if wanted else (None, [])
        histograms = examination.seen.histograms
        return cls(
            stack=examination.stack,
            lobes=examination.scan.source_lobes,
            present=[lobe for lobe in Lobe if histograms.volume_ml(Region.of(lobe))],
            ranges=ranges,
            range_values=values,
        )


def result_objects(
    report: Report,
    drawing: Drawing,
    document: Document,
    style: OutputStyle,
    replaces: Sequence[Reference],
) -> Iterator[EncodedObject]:
    stack = drawing.stack
    derivation = Derivation(stack.header, _equipment(report.software))
    revision, outputs = report.revision, style.outputs
    outline = "corrected" if revision.corrected else "automatic"
    label = partial(
        _label, style, revision.version, f"{outline}, quality: {report.quality.verdict}"
    )
    write_seg = partial(
        build_seg,
        stack=stack,
        derivation=derivation,
        notice=NOTICE,
        seg_type=style.seg.type,
        syntax=style.seg.transfer_syntax,
        empty_frames=style.seg.empty_frames,
    )

    def encoded(output: Output, dataset: Dataset) -> EncodedObject:
        if output in (Output.SR, Output.PDF):
            derivation.name_predecessors(dataset, replaces)
        return derivation.encode(output, dataset)

    segments = [segment_of(lobe, automatic=not revision.corrected) for lobe in drawing.present]
    seg = None
    if Output.SEG in outputs:
        labels = sitk.GetArrayViewFromImage(drawing.lobes)
        seg = write_seg(labels, segments, series=label(Output.SEG), content_label="LOBES")
        yield encoded(Output.SEG, seg)
        del seg.PixelData
    if Output.SR in outputs:
        evidence = [item.header for item in stack.slices]
        yield encoded(
            Output.SR, build_sr(report, evidence, seg, segments, derivation, label(Output.SR))
        )
    if Output.PDF in outputs:
        pdf = encapsulated_pdf(document.pdf, "Lung lobe report", derivation, label(Output.PDF))
        yield encoded(Output.PDF, pdf)
    if Output.IMAGE in outputs:
        page = secondary_capture(document.first_page, derivation, label(Output.IMAGE))
        yield encoded(Output.IMAGE, page)
    if Output.DENSITY_SEG in outputs and drawing.ranges is not None and drawing.range_values:
        series, segments = label(Output.DENSITY_SEG), list(map(range_segment, drawing.range_values))
        seg = write_seg(drawing.ranges, segments, series=series, content_label="DENSITY")
        yield encoded(Output.DENSITY_SEG, seg)


def notice_object(
    source: Dataset, reason: str, software: Software, version: int, style: OutputStyle
) -> EncodedObject | None:
    """One object, of the kind that the most viewers show among those the destination takes."""
    derivation = Derivation(source, _equipment(software))
    document = notice_document(patient_of(source), study_of(source), reason, version)
    label = partial(_label, style, version, "no result")
    if Output.IMAGE in style.outputs:
        dataset = secondary_capture(document.first_page, derivation, label(Output.IMAGE))
    elif Output.PDF in style.outputs:
        dataset = encapsulated_pdf(document.pdf, "No lung report", derivation, label(Output.PDF))
    elif Output.SR in style.outputs:
        dataset = build_notice_sr(reason, derivation, label(Output.SR))
    else:
        return None
    return derivation.encode("notice", dataset)


def _equipment(software: Software) -> Equipment:
    return Equipment(
        name=MANUFACTURER,
        version=software.version,
        algorithm=software.engine,
        algorithm_version=software.weights,
    )


def _label(style: OutputStyle, version: int, remark: str, output: Output) -> SeriesLabel:
    description = f"{style.series_description} {_KINDS[output]} v{version} ({remark})"
    return SeriesLabel(style.series_number + list(Output).index(output), description[:64])


def _density_ranges(examination: Examination) -> tuple[NDArray[np.uint8], list[int]]:
    """What the report withholds is not drawn either."""
    scan, regions = examination.scan, examination.regions
    hu, lobes = (sitk.GetArrayViewFromImage(image) for image in (scan.source_ct, scan.source_lobes))
    measured = np.array([False, *(bool(regions[Region.of(lobe)].volume_ml) for lobe in Lobe)])
    ranges, values = np.zeros(hu.shape, np.uint8), np.zeros(LOW_ATTENUATION + 1, bool)
    for index, opacity in opacity_planes(scan.source_ct, scan.source_lobes):
        ranges[index] = opacity
    for plane, density, lobe in zip(ranges, hu, lobes, strict=True):
        if not examination.series.sharp_kernel:
            plane[density < -950] = LOW_ATTENUATION
        plane *= measured[lobe]
        values[plane] = True
    return ranges, (np.flatnonzero(values[1:]) + 1).tolist()
