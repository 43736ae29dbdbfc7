"""Ranks a study's series by description and geometry, from headers alone."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pydicom import Dataset

from lobenode.dicom_io.attributes import age_years, has_contrast, has_sharp_kernel, positive_number
from lobenode.dicom_io.headers import Series, text
from lobenode.dicom_io.refusal import DeclinedError, MixedPatientsError
from lobenode.dicom_io.slices import CT_CLASSES, image_type
from lobenode.dicom_io.stack import Stack, build_stacks

PREFER = (
    "lungs?|chest\\w*|thora\\w*|tora\\w*|thx|pulm\\w*|lunge\\w*|longen|poumons?|polmon\\w*|pluc\\w*",
    "par[ae]nch[yi]m[ae]?|mediastin\\w*|srodpiersi\\w*|klatk\\w*|hrct|insp\\w*|ctpa",
    "cap|c[-/ ]a[-/ ]p|tap|ch|lg",
    # Chinese, Japanese, Korean and Russian, escaped so that config.yaml can list them in ASCII.
    r"\u80f8\u90e8?|\u80ba\w*|\ud749\ubd80",
    r"\u043b\u0435\u0433\u043a\w*|\u0433\u0440\u0443\u0434\u043d\w*",
)
EXPIRATORY = (
    "exp|exs?pir\\w*|exsp|espir\\w*|ex?p[ie]riu?m|wydech\\w*",
    r"\u547c\u6c17|\u547c\u6c14|\u0432\u044b\u0434\u043e\u0445\w*",
)
AVOID = (*EXPIRATORY, "prone|decub\\w*|bauchlage|procubitus|mono ?e\\w*|suppress\\w*")
EXCLUDE = (
    "scouts?|topogra\\w*|locali[sz]er|surv+iew|scano\\w*",
    "mips?|min ?ip",
    "(pre)?monitoring|smart ?prep|locator|tracker",
    "dose (report|info|record)|iodine",
)

PATIENT_KEYWORDS = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
)

_ELSEWHERE = (
    "abd\\w*|a ?/ ?p|pelv\\w*|liver|leber|foie|higado|pancrea\\w*|kid\\w*|renal|nephro\\w*|bladder",
    "delay\\w*|head|brain|kopf|schaedel|cran\\w*|skull|neck|hals|spine|knee|hip|leg|extremity",
)
_BOTH_PHASES = (
    r"insp\w*",
    r"in\W*([-/+&]|and|und)\W*ex\w*",
    r"ex\w*\W*([-/+&]|and|und)\W*(\d+ ?% ?)?in",
)
_LIVER_FIRST = ("pre liver",)  # the first pass of a protocol whose name goes on to the lungs
_ADULT_LUNGS_MM = 200
_CHEST_MM = 450
_ADULT_YEARS = 14
THIN_MM = 3.0
_DESCRIPTIONS = ("BodyPartExamined", "StudyDescription", "SeriesDescription", "ProtocolName")


@dataclass(frozen=True, slots=True, kw_only=True)
class Patterns:
    prefer: Sequence[str] = PREFER
    avoid: Sequence[str] = AVOID
    exclude: Sequence[str] = EXCLUDE


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    series: Series
    stack: Stack | None
    """None when the series cannot be analysed."""
    reason: str
    merit: tuple[float, ...] = ()
    named_chest: bool = False
    other_phases: tuple[Stack, ...] = ()
    """The further acquisitions in the series."""

    @property
    def stacks(self) -> tuple[Stack, ...]:
        return (self.stack, *self.other_phases) if self.stack else ()

    @property
    def expiratory(self) -> bool:
        """Not where the description names both phases, as a protocol's name does."""
        description = self.series.text("SeriesDescription")
        both = find_word(_BOTH_PHASES, description)
        return bool(find_word(EXPIRATORY, description)) and not both

    @property
    def label(self) -> str:
        return f"Series {self.series.text('SeriesNumber')[:12] or 'without a number'}"

    @property
    def is_ct(self) -> bool:
        return _is_ct(self.series)

    def summary(self) -> dict[str, object]:
        return {
            "uid": self.series.uid,
            "number": self.series.text("SeriesNumber") or None,
            "description": self.series.text("SeriesDescription") or None,
            "files": len(self.series.instances),
            "usable": self.stack is not None,
            "reason": self.reason,
        }


@cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Matches whole words only: "exp" must not find "EXPERIMENTAL", nor "dose" "iDose"."""
    re.compile(pattern)  # alone first: the brackets around it could balance a stray one
    return re.compile(rf"(?<![^\W\d])(?:{without_accents(pattern)})(?![^\W\d])", re.IGNORECASE)


def find_word(patterns: Sequence[str], description: str) -> str | None:
    folded = without_accents(description)
    matches = (compile_pattern(pattern).search(folded) for pattern in patterns)
    return next((match.group() for match in matches if match), None)


def names_chest(header: Dataset, patterns: Patterns) -> bool | None:
    """False if the header names another part of the body, None if it names none."""
    words = " | ".join(text(header, keyword) for keyword in _DESCRIPTIONS)
    if find_word(patterns.prefer, words):
        return True
    return False if find_word(_ELSEWHERE, words) else None


def rank_series(study: Sequence[Series], patterns: Patterns) -> list[Candidate]:
    """Best first; those that cannot be analysed last."""
    ct = [item.header for series in study if _is_ct(series) for item in series.instances]
    if (count := len({text(header, "StudyInstanceUID") for header in ct})) > 1:
        raise DeclinedError(f"The CT images belong to {count} studies. Give one study at a time.")
    require_one_patient(ct)
    judged = [_judge(series, patterns) for series in study]
    chests = [
        item.stack
        for item in judged
        if item.stack and item.named_chest and _ADULT_LUNGS_MM <= item.stack.length_mm <= _CHEST_MM
    ]
    candidates = [_beside(item, chests) for item in judged]
    candidates.sort(key=lambda candidate: _series_number(candidate.series))
    return sorted(candidates, key=lambda c: (c.merit, c.is_ct), reverse=True)


def require_one_patient(headers: Sequence[Dataset]) -> None:
    for keyword in PATIENT_KEYWORDS:
        if disagree({text(header, keyword) for header in headers}, exact=keyword == "PatientID"):
            raise MixedPatientsError(
                f"The study's CT images disagree on the {keyword}. Correct the study and send it "
                "again."
            )


def disagree(values: Iterable[str], *, exact: bool) -> bool:
    """Unless exact, they may differ in spelling, and some may be empty."""
    if exact:
        return len({value.strip() for value in values}) > 1
    first_forms = (value.split("=")[0] for value in values)
    return (
        len({re.sub(r"\W", "", without_accents(value)).upper() for value in first_forms} - {""}) > 1
    )


def _judge(series: Series, patterns: Patterns) -> Candidate:
    try:
        description = series.text("SeriesDescription")
        if _is_ct(series) and (word := find_word(patterns.exclude, description)):
            raise DeclinedError(f"'{word}' in its description matches selection.exclude.")
        judged = [_judge_stack(series, stack, patterns) for stack in build_stacks(series)]
    except DeclinedError as error:
        return Candidate(series=series, stack=None, reason=str(error))
    except Exception as error:  # pydicom parses a damaged element only when it is asked for
        return Candidate(series=series, stack=None, reason=f"Damaged ({type(error).__name__}).")
    best = max(judged, key=lambda candidate: candidate.merit)
    if len(judged) == 1:
        return best
    return replace(
        best,
        reason=f"{best.reason} One of {len(judged)} acquisitions in the series.",
        other_phases=tuple(c.stack for c in judged if c is not best and c.stack),
    )


def _judge_stack(series: Series, stack: Stack, patterns: Patterns) -> Candidate:
    description = series.text("SeriesDescription")
    preferred = find_word(patterns.prefer, description)
    avoided = find_word(patterns.avoid, description)
    elsewhere = find_word(_LIVER_FIRST if preferred else _ELSEWHERE, description)
    long_enough = stack.length_mm >= _ADULT_LUNGS_MM
    derived = "DERIVED" in image_type(stack.header)
    contrast, sharp = has_contrast(stack.header), has_sharp_kernel(stack.header)
    remarks = {
        f"Axial, {len(stack.slices)} slices of {stack.thickness_mm:g} mm": True,
        f"{stack.length_mm:.0f} mm long": True,
        "short for adult lungs": not long_enough,
        f"tilted by {stack.tilt_degrees:.1f}°": stack.tilt_degrees,
        "unevenly spaced": not stack.even and not stack.gaps,
        f"with {len(stack.gaps)} gap{'s' * (len(stack.gaps) > 1)}": stack.gaps,
        f"'{elsewhere}' is not the chest": elsewhere,
        f"'{avoided}' is avoided": avoided,
        f"'{preferred}' is preferred": preferred,
        "derived": derived,
        "with contrast": contrast,
        "sharp kernel": sharp,
    }
    merit = (
        not elsewhere,
        # A child's lungs are short, so the description may outweigh the length.
        long_enough or (bool(preferred) and _is_child(stack.header)),
        not avoided,
        not stack.gaps,
        stack.thickness_mm <= THIN_MM,
        bool(preferred),
        not derived,
        not contrast,
        not sharp,
        -stack.thickness_mm,
        stack.length_mm,
    )
    reason = ", ".join(remark for remark, applies in remarks.items() if applies) + "."
    return Candidate(
        series=series,
        stack=stack,
        reason=reason,
        merit=merit,
        named_chest=bool(preferred and not elsewhere),
    )


def _beside(candidate: Candidate, chests: Sequence[Stack]) -> Candidate:
    """Puts back an unnamed series that lies elsewhere than those named as the chest."""
    if candidate.stack is None or candidate.named_chest:
        return candidate
    frame = text(candidate.stack.header, "FrameOfReferenceUID")
    low, high = _z_range_mm(candidate.stack)
    ranges = [_z_range_mm(c) for c in chests if text(c.header, "FrameOfReferenceUID") == frame]
    if not ranges or any(min(high, b) - max(low, a) > 0.6 * (b - a) for a, b in ranges):
        return candidate
    reason = f"{candidate.reason} It lies beside the series named as the chest."
    return replace(candidate, reason=reason, merit=(False, *candidate.merit[1:]))


def _z_range_mm(stack: Stack) -> list[float]:
    return sorted(stack.slices[end].position_mm[2] for end in (0, -1))


def _is_child(header: Dataset) -> bool:
    return (age_years(header) or _ADULT_YEARS) < _ADULT_YEARS


def _series_number(series: Series) -> float:
    return positive_number(series.instances[0].header, "SeriesNumber") or 0


def _is_ct(series: Series) -> bool:
    return any(item.header.SOPClassUID in CT_CLASSES for item in series.instances)


def without_accents(words: str) -> str:
    """Without accents, and with spaces for underscores."""
    letters = unicodedata.normalize(
        "NFKD", words.replace("_", " ").replace("ł", "l").replace("Ł", "L")
    )
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", bare)
