"""What a header says of the patient and the protocol, as far as it can be understood."""

import re
from datetime import date

from pydicom import Dataset

from lobenode.dicom_io.headers import text

_SHARP = r".*(LUNG|BONE|SHARP|EDGE).*|[DEL]|Y[A-D]|[BHIQU][A-Z]?[5-9]\d\w?|FC(3\d|5\d|8\d)\w*"
_SOFT = r".*(STANDARD|SOFT).*|STD\+?|[ABC]|[BIQ][A-Z]?[1-4]\d\w?|FC[01]\d\w*"
_NO_CONTRAST = r"|NO|NONE|N|N/?A|0|NO CONTRAST|NATIVE?|WITHOUT"
_YEARS = {"D": 1 / 365.25, "W": 7 / 365.25, "M": 1 / 12, "Y": 1}


def date_of(header: Dataset, keyword: str) -> date | None:
    try:
        return date.fromisoformat(text(header, keyword).strip().replace(".", ""))
    except ValueError:
        return None


def age_years(header: Dataset) -> float | None:
    """The stated age comes first: de-identification often leaves it and falsifies the dates."""
    if stated := re.fullmatch(r"(\d{1,3})([DWMY])", text(header, "PatientAge").strip()):
        return round(int(stated[1]) * _YEARS[stated[2]], 1) or None
    born, scanned = date_of(header, "PatientBirthDate"), date_of(header, "StudyDate")
    if born and scanned and born.year > 1901 and born < scanned:
        return years_between(born, scanned)
    return None


def years_between(born: date, day: date) -> float:
    return round((day - born).days / 365.25, 1)


def has_sharp_kernel(header: Dataset) -> bool | None:
    """None for a kernel that is not stated, or not known to us."""
    kernel = text(header, "ConvolutionKernel").upper().split("\\")[0].split("/")[-1].strip()
    kernel = kernel or text(header, "ConvolutionKernelGroup")
    if re.fullmatch(_SHARP, kernel) or text(header, "ConvolutionKernelGroup") in ("LUNG", "BONE"):
        return True
    return False if re.fullmatch(_SOFT, kernel) else None


def has_contrast(header: Dataset) -> bool:
    if text(header, "ContrastBolusAgentAdministered") == "YES":
        return True
    return not re.fullmatch(_NO_CONTRAST, text(header, "ContrastBolusAgent").strip().upper())


def sex_letter(header: Dataset) -> str | None:
    """M or F; some systems spell the word out."""
    spelt = text(header, "PatientSex").strip().upper()
    return {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F"}.get(spelt)


def positive_number(header: Dataset, keyword: str) -> float | None:
    try:
        value = float(text(header, keyword))
    except ValueError:
        return None
    return value if 0 < value < 1e6 else None
