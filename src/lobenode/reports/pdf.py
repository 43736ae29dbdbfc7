"""The report for people, and the notice that stands in for it. Typst sets them from report.typ."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import typst
from numpy.typing import NDArray
from PIL import Image

from lobenode.reports.coding import COLOURS
from lobenode.reports.figures import MEASUREMENTS, Figures
from lobenode.reports.measuring import Histograms
from lobenode.reports.pictures import Picture
from lobenode.reports.report import NOTICE, Patient, Region, Report, SourceStudy, Verdict

_FONT_PACKAGES = (
    "fontpkg_arimo",
    "fontpkg_noto_sans_arabic",
    "fontpkg_noto_sans_devanagari",
    "fontpkg_noto_sans_thai",
    "noto_cjk_sans_jp_regular",
)
_PIXELS_PER_INCH = 130
_LONGEST_NAME = 200
_VERDICTS = {
    Verdict.PASS: (
        "PASS",
        "No check doubts the outline. Look at it before relying on the figures.",
    ),
    Verdict.REVIEW: ("REVIEW", "Check the outline and the findings before using any figure."),
    Verdict.FAIL: ("FAIL", "Figures are withheld. Do not use this scan for size matching."),
}
_UNITS = {"cm3": "mL", "[hnsf'U]": "HU", "{ratio}": "", "1": ""}
_FAMILIAR = {
    "mean_hu": "Mean density",
    "laa950_percent": "LAA-950 (below -950 HU)",
    "laa910_percent": "LAA-910 (below -910 HU)",
    "perc15_hu": "Perc15 (15th percentile)",
    "haa_percent": "HAA (-600 to -250 HU)",
    "heterogeneity_points": "LAA-950, upper minus lower lobe",
}
_COLUMNS = (
    Region.RUL,
    Region.RML,
    Region.RLL,
    Region.RIGHT_LUNG,
    Region.LUL,
    Region.LLL,
    Region.LEFT_LUNG,
    Region.LUNGS,
)
_SIZE_COLUMNS = (Region.RIGHT_LUNG, Region.LEFT_LUNG, Region.LUNGS)
_FIRST_PAGE = (
    "volume_ml",
    "share_percent",
    "mean_hu",
    "laa950_percent",
    "ground_glass_percent",
    "consolidation_percent",
)
_SIZE = (
    "height_mm",
    "width_mm",
    "predicted_tlc_gli_l",
    "tlc_lower_limit_gli_l",
    "predicted_tlc_ecsc_l",
    "ct_to_predicted_tlc_ratio",
)
_HISTOGRAM_HU = (-1048, 152)
_HISTOGRAM_STEP_HU = 16


@dataclass(frozen=True)
class Document:
    content: dict[str, Any]

    @cached_property
    def pdf(self) -> bytes:
        return self._compile("pdf", self.content)

    @cached_property
    def first_page(self) -> NDArray[np.uint8]:
        png = self._compile("png", self.content | {"details": None})
        return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))

    @staticmethod
    def _compile(kind: Any, content: dict[str, Any]) -> bytes:
        # Handed over as data, so that nothing in a name is ever read as markup.
        inputs = {"content": json.dumps(content)}
        made = _compiler().compile(format=kind, ppi=_PIXELS_PER_INCH, sys_inputs=inputs)
        if not isinstance(made, bytes):
            raise TypeError("The first page has run over.")
        return made


def report_document(
    report: Report, pictures: Sequence[Picture], histograms: Histograms
) -> Document:
    title, advice = _VERDICTS[report.quality.verdict]
    rest = [key for key in MEASUREMENTS if key not in _FIRST_PAGE + _SIZE]
    return Document(
        _heading(report.patient, report.study, "Lung lobe report", report.revision.version)
        | {
            "verdict": {"level": report.quality.verdict, "title": title, "advice": advice},
            "findings": [finding.message for finding in report.quality.findings],
            "summary": {
                "source": _source(report),
                "pictures": list(map(_picture, pictures)),
                "lobes": _table(report, _FIRST_PAGE, _COLUMNS, always=True),
                "size": _size_table(report),
                "size_note": _size_note(report),
            },
            "details": {
                "histogram": _histogram(report, histograms),
                "table": _table(report, rest, _COLUMNS),
                "method": _method(report),
            },
        }
    )


def notice_document(patient: Patient, study: SourceStudy, reason: str, version: int) -> Document:
    advice = "This study could not be analysed. No lung report will follow unless it is sent again."
    return Document(
        _heading(patient, study, "Lung lobe analysis: no result", version)
        | {
            "verdict": {"level": Verdict.FAIL, "title": "NO RESULT", "advice": advice},
            "findings": reason.splitlines(),
            "summary": None,
            "details": None,
        }
    )


@cache
def _compiler() -> typst.Compiler:
    folders = [Path(str(files(package))) for package in _FONT_PACKAGES]
    fonts = typst.Fonts(include_system_fonts=False, font_paths=folders)
    return typst.Compiler(Path(__file__).with_name("report.typ"), font_paths=fonts)


def _heading(patient: Patient, study: SourceStudy, title: str, version: int) -> dict[str, Any]:
    forms = (" ".join(form.replace("^", " ").split()) for form in (patient.name or "").split("="))
    facts = {
        "ID": patient.id or "not stated",
        "Born": patient.birth_date,
        "Sex": patient.sex,
        "Scan date": study.date or "not stated",
        "Accession": study.accession_number,
    }
    return {
        "title": f"{title}, version {version}",
        "name": _printable(" / ".join(filter(None, forms))) or "Name not stated",
        "facts": [[label, _printable(str(value))] for label, value in facts.items() if value],
        "notice": NOTICE,
    }


def _printable(words: str) -> str:
    return "".join(c if c.isprintable() else " " for c in words[:_LONGEST_NAME])


def _source(report: Report) -> str:
    series, revision = report.series, report.revision
    named = f"“{_printable(series.description)}”, " if series.description else ""
    kernel = f", kernel {_printable(series.kernel)}" if series.kernel else ""
    sentences = [f"Source: {named}{series.slices} slices of {series.thickness_mm:g} mm{kernel}."]
    sentences.append(_printable(revision.outline))
    if revision.replaces:
        sentences.append("This report replaces the earlier ones of this study.")
    return " ".join(sentences)


def _picture(picture: Picture) -> dict[str, Any]:
    width, height = picture.size
    source = base64.b64encode(picture.jpeg).decode()
    return {
        "svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
        f'<image width="{width}" height="{height}" href="data:image/jpeg;base64,{source}"/></svg>',
        "aspect": width / height,
        "caption": picture.caption,
        "marks": picture.marks,
    }


def _table(
    report: Report, keys: Sequence[str], regions: Sequence[Region], *, always: bool = False
) -> dict[str, Any]:
    rows = [_row(report, key, [report.regions[region] for region in regions]) for key in keys]
    return {
        "columns": [
            {
                "label": "\n".join(region.label.rsplit(" ", 1)),
                "marks": _marks(report, region=region),
                "colour": COLOURS[region.lobes[0]] if len(region.lobes) == 1 else None,
            }
            for region in regions
        ],
        "rows": [row for row in rows if always or any(row["cells"])],
    }


def _row(report: Report, key: str, columns: Sequence[Figures], label: str = "") -> dict[str, Any]:
    declared = MEASUREMENTS[key]
    unit = _UNITS.get(declared.unit, declared.unit)
    values = (getattr(figures, key) for figures in columns)
    return {
        "label": ", ".join(filter(None, (label or _FAMILIAR.get(key, declared.meaning), unit))),
        "marks": _marks(report, key=key),
        "cells": ["" if value is None else f"{value:.{declared.decimals}f}" for value in values],
    }


def _marks(report: Report, *, region: str = "", key: str = "") -> str:
    findings = enumerate(report.quality.findings, 1)
    return ",".join(str(n) for n, item in findings if region in item.regions or key in item.figures)


def _size_table(report: Report) -> dict[str, Any]:
    table = _table(report, _SIZE, _SIZE_COLUMNS)
    lungs = [report.regions[region] for region in _SIZE_COLUMNS]
    cavities = [report.regions[Region.RIGHT_CAVITY], report.regions[Region.LEFT_CAVITY], Figures()]
    table["rows"][:0] = [
        _row(report, "volume_ml", cavities, "Pleural cavity (lung, fluid and air)"),
        _row(report, "volume_ml", lungs, "Lung"),
    ]
    return table


def _size_note(report: Report) -> str:
    patient = report.patient
    sentences = ["A supine CT volume is not a total lung capacity (TLC), and is usually smaller."]
    if not patient.height_cm:
        sentences.append("No height was given, so no TLC is predicted.")
    elif patient.sex and patient.age_years:
        person = f"{patient.sex}, {patient.age_years:g} years, {patient.height_cm:g} cm"
        sentences.append(f"Predictions are for: {person}.")
    return " ".join(sentences)


def _histogram(report: Report, histograms: Histograms) -> dict[str, Any]:
    edges = np.arange(_HISTOGRAM_HU[0], _HISTOGRAM_HU[1] + 1, _HISTOGRAM_STEP_HU)
    curves = []
    for region in _COLUMNS:
        if len(region.lobes) == 1 and report.regions[region].volume_ml:
            shares = histograms.shares(region, edges)
            colour = COLOURS[region.lobes[0]]
            curves.append({"label": region.label, "colour": colour, "percent": list(100 * shares)})
    return {"range_hu": _HISTOGRAM_HU, "step_hu": _HISTOGRAM_STEP_HU, "curves": curves}


def _method(report: Report) -> list[str]:
    software, paragraphs = report.software, []
    if series := report.expiratory_series:
        named = f"“{_printable(series.description)}”, " if series.description else ""
        paragraphs.append(
            f"Expiration is from the series {named}{series.slices} slices of "
            f"{series.thickness_mm:g} mm. PRM is the parametric response map of the pair."
        )
    if report.baseline:
        paragraphs.append(f"Changes are since the scan of {report.baseline.date}.")
    if report.patient.fev1_l:
        paragraphs.append(f"The measured FEV1 is {report.patient.fev1_l:g} L.")
    made_by = f"lobenode {software.version}, engine {software.engine}, weights {software.weights}."
    if software.second_reader:
        made_by += f" Second reader {software.second_reader}, {software.second_reader_weights}."
    return [
        *paragraphs,
        "Ranges of density are not diagnoses. The opacity ranges leave out vessels and airway "
        "walls, and with them any opacity under about a centimetre wide. A dash is a figure that "
        "is withheld or does not apply. Raised numbers refer to the findings on page 1.",
        made_by,
    ]
