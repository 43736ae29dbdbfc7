"""Ranks a study's series by description and geometry, from headers alone."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from lobenode.dicom_io.attributes import has_contrast, has_sharp_kernel
from lobenode.dicom_io.headers import Series, text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.stack import CT_CLASSES, Stack, build_stack, image_type

PREFER = (
    "lungs?|chest|thora\\w*|tora\\w*|pulm\\w*|lunge\\w*|poumons?|polmon\\w*|pluca",
    "par[ae]nch\\w*|hrct|insp\\w*",
)
EXPIRATORY = "exp|exs?pir\\w*|exsp|espir\\w*"
AVOID = (EXPIRATORY, "prone|decub\\w*")
EXCLUDE = (
    "scout|topogra\\w*|locali[sz]er|surview|scano\\w*",
    "mips?|min ?ip",
    "(pre)?monitoring|smart ?prep|locator|tracker",
    "dose (report|info|record)|vnc|iodine",
)

_ADULT_LUNGS_MM = 200
_THIN_MM = 3.0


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


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Matches whole words only: "exp" must not find "EXPERIMENTAL", nor "dose" "iDose"."""
    re.compile(pattern)  # alone first: the brackets around it could balance a stray one
    return re.compile(rf"(?<![^\W\d])(?:{_fold(pattern)})(?![^\W\d])", re.IGNORECASE)


def find_word(patterns: Sequence[str], description: str) -> str | None:
    folded = _fold(description)
    matches = (compile_pattern(pattern).search(folded) for pattern in patterns)
    return next((match.group() for match in matches if match), None)


def rank_series(study: Sequence[Series], patterns: Patterns) -> list[Candidate]:
    """Best first; those that cannot be analysed last."""
    ct = [item.header for series in study if _is_ct(series) for item in series.instances]
    if (count := len({text(header, "StudyInstanceUID") for header in ct})) > 1:
        raise DeclinedError(f"The CT images belong to {count} studies. Give one study at a time.")
    if len({text(header, "PatientID").strip() for header in ct}) > 1:
        raise DeclinedError(
            "The study's CT images disagree on the PatientID. Correct the study and send it again."
        )
    candidates = [_judge(series, patterns) for series in study]
    return sorted(candidates, key=lambda c: (c.merit, c.is_ct), reverse=True)


def _judge(series: Series, patterns: Patterns) -> Candidate:
    description = series.text("SeriesDescription")
    try:
        if _is_ct(series) and (word := find_word(patterns.exclude, description)):
            raise DeclinedError(f"'{word}' in its description matches selection.exclude.")
        stack = build_stack(series)
    except DeclinedError as error:
        return Candidate(series=series, stack=None, reason=str(error))
    except Exception as error:  # pydicom parses a damaged element only when it is asked for
        return Candidate(series=series, stack=None, reason=f"Damaged ({type(error).__name__}).")

    preferred = find_word(patterns.prefer, description)
    avoided = find_word(patterns.avoid, description)
    long_enough = stack.length_mm >= _ADULT_LUNGS_MM
    header = stack.slices[0].header
    derived = "DERIVED" in image_type(header)
    contrast, sharp = has_contrast(header), has_sharp_kernel(header)
    remarks = {
        f"Axial, {len(stack.slices)} slices of {stack.thickness_mm:g} mm": True,
        f"{stack.length_mm:.0f} mm long": True,
        "short for adult lungs": not long_enough,
        f"'{avoided}' is avoided": avoided,
        f"'{preferred}' is preferred": preferred,
        "derived": derived,
        "with contrast": contrast,
        "sharp kernel": sharp,
    }
    merit = (
        long_enough,
        not avoided,
        stack.thickness_mm <= _THIN_MM,
        bool(preferred),
        not derived,
        not contrast,
        not sharp,
        -stack.thickness_mm,
        stack.length_mm,
    )
    reason = ", ".join(remark for remark, applies in remarks.items() if applies) + "."
    return Candidate(series=series, stack=stack, reason=reason, merit=merit)


def _is_ct(series: Series) -> bool:
    return any(item.header.SOPClassUID in CT_CLASSES for item in series.instances)


def _fold(words: str) -> str:
    """Without accents, and with spaces for underscores."""
    letters = unicodedata.normalize(
        "NFKD", words.replace("_", " ").replace("ł", "l").replace("Ł", "L")
    )
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
