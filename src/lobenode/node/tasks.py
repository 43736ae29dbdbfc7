"""The work that a worker process is given, and what it gives back: plain values both."""

import io
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lobenode import __version__
from lobenode.dicom_io.headers import read_series, text
from lobenode.dicom_io.reference import EncodedObject
from lobenode.dicom_io.refusal import DeclinedError, MixedPatientsError, NotAChestError
from lobenode.dicom_io.selection import names_chest, require_one_patient
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node.config import PipelineConfig
from lobenode.node.output_style import OutputStyle
from lobenode.node.request import Context, Request
from lobenode.node.result_files import result_files
from lobenode.node.spool import digest
from lobenode.node.study_files import is_volume_file, study_files
from lobenode.reports.report import Patient, Report, Software
from lobenode.reports.sources import patient_of

if TYPE_CHECKING:
    from lobenode.node.analysis import Results

_MOST_SERIES_KEPT = 100


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """A file for the console."""

    content: bytes
    suffix: str
    counts: Mapping[str, int] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    report: Report | None = None
    reason: str | None = None
    """Why there is no report."""
    patient: Patient | None = None
    """Whose images came to nothing."""
    correction: str | None = None
    """The UID of a corrected SEG that came to nothing."""
    fingerprint: str = ""
    objects: Mapping[OutputStyle, Sequence[EncodedObject]] = field(default_factory=dict)
    views: Mapping[str, View] = field(default_factory=dict)
    series: list[dict[str, Any]] | None = None
    seconds: dict[str, float] | None = None


_engine = cache(PipelineConfig.load)
_second_reader = cache(PipelineConfig.load_second_reader)


def request_for(pipeline: PipelineConfig, context: Context) -> Request:
    return Request(
        engine=lambda: _engine(pipeline),
        second_reader=lambda: _second_reader(pipeline),
        context=context,
    )


def warm_up(paths: Sequence[Path], pipeline: PipelineConfig) -> str:
    import lobenode.node.analysis  # noqa: F401

    engines = filter(None, (_engine(pipeline), _second_reader(pipeline)))
    return "; second reader ".join(f"{e.name}, weights {e.version}" for e in engines)


def analyse_routed(paths: Sequence[Path], pipeline: PipelineConfig, context: Context) -> Outcome:
    from lobenode.node.analysis import analyse_study

    stages: list[tuple[str, float]] = []
    series: list[dict[str, Any]] = []
    request = replace(
        request_for(pipeline, context),
        on_stage=lambda stage: stages.append((stage.split()[0].lower(), time.monotonic())),
        on_ranking=lambda ranked: series.extend(c.summary() for c in ranked[:_MOST_SERIES_KEPT]),
        slices=True,
    )
    try:
        results = analyse_study(paths, request)
        outcome = Outcome(
            report=results.report,
            fingerprint=results.fingerprint,
            objects=results.objects,
            views=_views(results),
        )
    except MixedPatientsError:
        raise
    except DeclinedError as error:
        outcome = notify(paths, pipeline, context, str(error), isinstance(error, NotAChestError))
    seconds: dict[str, float] = defaultdict(float)
    for (stage, began), (_, ended) in pairwise([*stages, ("", time.monotonic())]):
        seconds[stage] = round(seconds[stage] + ended - began, 2)
    return replace(outcome, series=series or None, seconds=dict(seconds))


def _views(results: "Results") -> dict[str, View]:
    import numpy as np

    from lobenode.reports.slices import slice_counts

    views = {"pdf": View(content=results.document.pdf, suffix=".pdf")}
    if results.slices is not None:
        np.save(stored := io.BytesIO(), results.slices)
        counts = slice_counts(results.slices)
        views["slices"] = View(content=stored.getvalue(), suffix=".npy", counts=counts)
    return views


def notify(
    paths: Sequence[Path],
    pipeline: PipelineConfig,
    context: Context,
    reason: str,
    no_lungs: bool = False,
) -> Outcome:
    """With a notice, unless nobody can be expecting a lung report of this study."""
    from lobenode.node.corrections import find_corrections
    from lobenode.node.objects import notice_object

    try:
        study = read_series(paths)
    except DeclinedError:
        return Outcome(reason=reason)
    headers = [i.header for s in study for i in s.instances if i.header.SOPClassUID in CT_CLASSES]
    require_one_patient(headers)
    firsts = {text(header, "SeriesInstanceUID"): header for header in headers}.values()
    named = {names_chest(header, context.patterns) for header in firsts}
    correction = next(find_corrections(study), None)
    patient = patient_of(headers[0]) if headers else None
    if not (correction or True in named or (named == {None} and not no_lungs)):
        return Outcome(reason=reason, patient=patient)
    source = correction.seg.header if correction and not headers else headers[0]
    software = Software(version=__version__, engine=pipeline.engine, weights="none")
    notices = {
        style: notice_object(source, reason, software, context.version or 1, style)
        for style in context.styles
    }
    corrected = correction.revision.correction if correction else None
    return Outcome(
        reason=reason,
        patient=patient,
        correction=corrected,
        fingerprint=digest(f"notice {patient_of(source)!a} {corrected}".encode()),
        objects={style: [notice] for style, notice in notices.items() if notice},
    )


def analyse_case(
    paths: Sequence[Path], pipeline: PipelineConfig, context: Context
) -> dict[str, bytes]:
    return result_files(analyse_sources(paths, request_for(pipeline, context)))


def analyse_sources(sources: Sequence[Path], request: Request) -> "Results":
    """Of one volume file, or of a study's folders, zips and files."""
    from lobenode.node.analysis import analyse_study, analyse_volume
    from lobenode.node.volume_files import read_volume_file

    if is_volume_file(sources[0]):
        return analyse_volume(read_volume_file(sources[0]), request)
    with ExitStack() as stack:
        paths = [path for source in sources for path in stack.enter_context(study_files(source))]
        return analyse_study(paths, request)
