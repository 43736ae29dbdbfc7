"""The patient, study and series of a report, as the headers state them."""

import statistics

from pydicom import Dataset

from lobenode.dicom_io import attributes
from lobenode.dicom_io.headers import text
from lobenode.dicom_io.selection import Candidate
from lobenode.dicom_io.stack import Stack
from lobenode.reports.predicted_tlc import Sex
from lobenode.reports.report import Patient, SourceSeries, SourceStudy


def patient_of(header: Dataset) -> Patient:
    return Patient(
        id=stated(header, "PatientID"),
        issuer=stated(header, "IssuerOfPatientID"),
        name=stated(header, "PatientName"),
        birth_date=attributes.date_of(header, "PatientBirthDate"),
        sex={"M": Sex.MALE, "F": Sex.FEMALE}.get(attributes.sex_letter(header) or ""),
        age_years=attributes.age_years(header),
    )


def study_of(header: Dataset) -> SourceStudy:
    return SourceStudy(
        uid=stated(header, "StudyInstanceUID"),
        date=attributes.date_of(header, "StudyDate"),
        accession_number=stated(header, "AccessionNumber"),
    )


def series_of(candidate: Candidate, stack: Stack, *, lossy: bool) -> SourceSeries:
    header, headers = stack.header, [item.header for item in stack.slices[::10]]
    sharp = set(map(attributes.has_sharp_kernel, headers))
    currents = [
        current
        for own in headers
        for keyword in ("XRayTubeCurrent", "XRayTubeCurrentInmA")
        if (current := attributes.positive_number(own, keyword))
    ]
    scanner = filter(None, (stated(header, k) for k in ("Manufacturer", "ManufacturerModelName")))
    return SourceSeries(
        uid=candidate.series.uid,
        description=stated(header, "SeriesDescription"),
        slices=len(stack.slices),
        thickness_mm=stack.thickness_mm,
        reason=candidate.reason,
        kernel=stated(header, "ConvolutionKernel"),
        sharp_kernel=True if True in sharp else None if None in sharp else False,
        contrast=any(map(attributes.has_contrast, headers)),
        lossy=lossy,
        expiratory=candidate.expiratory,
        scanner=" ".join(scanner) or None,
        kvp=attributes.positive_number(header, "KVP"),
        tube_current_ma=round(statistics.mean(currents)) if currents else None,
    )


def stated(header: Dataset, keyword: str) -> str | None:
    return text(header, keyword).replace("\0", "").strip()[:1000] or None
