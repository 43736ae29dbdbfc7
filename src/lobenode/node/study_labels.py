"""What a study is listed and found by."""

from typing import Any

from lobenode.dicom_io.selection import without_accents
from lobenode.reports.report import Patient, SourceStudy


def study_labels(patient: Patient, study: SourceStudy, description: str | None) -> dict[str, Any]:
    """By the columns of the table `study`."""
    facts = (patient.id, patient.name, study.accession_number, study.date, description)
    return {
        "patient_id": patient.id,
        "patient_name": patient.name,
        "accession_number": study.accession_number,
        "date": study.date,
        "description": description,
        "search": " ".join(search_words(" ".join(str(fact) for fact in facts if fact))) or None,
    }


def search_words(typed: str) -> list[str]:
    plain = without_accents(typed).casefold()
    return plain.translate(dict.fromkeys(map(ord, "^=,\0"), " ")).split()
