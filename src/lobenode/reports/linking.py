"""When two results may be taken for one patient's."""

import datetime
import hashlib
import re

from lobenode.dicom_io.attributes import years_between
from lobenode.dicom_io.selection import disagree
from lobenode.reports.matching import Person
from lobenode.reports.report import Patient, Region, Report

_STALE_AGE_YEARS = 4
_PLACEHOLDER = (
    r"(.)\1*|0?123456?7?8?9?0?|(ANON\w*|UNKNOWN|UNKNWN|UNK|NONE|NULL|NA|NOID|TEST|TEMP|DUMMY|PATIENT"
    r"|PATIENTID|ID|REMOVED|DEIDENTIFIED|EMERGENCY|PHANTOM)0*"
)


def patient_key(patient: Patient) -> str | None:
    """Equal for two results of one patient; None where the header could be anybody's."""
    letters = re.sub(r"[\W_]", "", patient.id or "").upper()
    born = patient.birth_date
    if not (letters and born and patient.sex) or re.fullmatch(_PLACEHOLDER, letters):
        return None
    if not datetime.date(1902, 1, 1) <= born <= datetime.date.today():
        return None
    facts = ascii([patient.id, patient.issuer, born.isoformat(), patient.sex.value])
    return hashlib.sha256(facts.encode()).hexdigest()


def are_different_people(a: Patient, b: Patient) -> bool:
    return any(
        disagree((str(getattr(patient, key) or "") for patient in (a, b)), exact=key == "id")
        for key in ("id", "issuer", "name", "birth_date", "sex")
    )


def contradicts(listed: Person, scanned: Patient) -> bool:
    """Whether a waiting list's entry has another sex or age than a scan with its ID."""
    if listed.sex and scanned.sex and listed.sex != scanned.sex:
        return True
    if not scanned.birth_date:
        return False
    if listed.birth_date:
        return listed.birth_date != scanned.birth_date
    age_years = years_between(scanned.birth_date, datetime.date.today())
    return abs(age_years - (listed.age_years or age_years)) > _STALE_AGE_YEARS


def scan_key(report: Report) -> str | None:
    """Equal for one scan under other UIDs, as an archive gives it when it corrects the patient."""
    study, lungs = report.study, report.regions[Region.LUNGS]
    if not (study.accession_number and lungs.volume_ml):
        return None
    facts = [
        study.accession_number,
        study.date,
        report.series.slices,
        lungs.volume_ml,
        lungs.mean_hu,
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
