"""When two results may be taken for one patient's."""

import datetime
import hashlib
import re

from lobenode.reports.report import Patient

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
