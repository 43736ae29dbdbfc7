"""The one typed report from which the SR, PDF, JSON and terminal's table are made."""

import datetime
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, computed_field

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.reports.figures import Figures
from lobenode.reports.predicted_tlc import Sex

NOTICE = "Automatic and unverified; not from a certified medical device."


class Region(StrEnum):
    LUNGS = "lungs"
    LEFT_LUNG = "left_lung"
    RIGHT_LUNG = "right_lung"
    LUL = "lul"
    LLL = "lll"
    RUL = "rul"
    RML = "rml"
    RLL = "rll"
    LEFT_CAVITY = "left_cavity"
    RIGHT_CAVITY = "right_cavity"

    @classmethod
    def of(cls, part: Lobe | Side) -> "Region":
        return cls[part.name if isinstance(part, Lobe) else f"{part.name}_LUNG"]

    @classmethod
    def cavity(cls, side: Side) -> "Region":
        return cls[f"{side.name}_CAVITY"]

    @property
    def lobes(self) -> tuple[Lobe, ...]:
        return tuple(
            lobe for lobe in Lobe if self in (Region.LUNGS, Region.of(lobe.side), Region.of(lobe))
        )

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Region.LUNGS: "Both lungs",
    Region.LEFT_LUNG: "Left lung",
    Region.RIGHT_LUNG: "Right lung",
    Region.LUL: "Left upper lobe",
    Region.LLL: "Left lower lobe",
    Region.RUL: "Right upper lobe",
    Region.RML: "Right middle lobe",
    Region.RLL: "Right lower lobe",
    Region.LEFT_CAVITY: "Left pleural cavity",
    Region.RIGHT_CAVITY: "Right pleural cavity",
}


class Verdict(StrEnum):
    """From best to worst."""

    PASS = "pass"
    REVIEW = "review"
    FAIL = "fail"


class Value(BaseModel):
    model_config = ConfigDict(frozen=True)


class Finding(Value):
    code: str
    verdict: Verdict
    message: str
    regions: tuple[str, ...] = ()
    """It marks every figure of these regions."""
    figures: tuple[str, ...] = ()
    """And these figures in every region."""


class Quality(Value):
    findings: tuple[Finding, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        verdicts = (finding.verdict for finding in self.findings)
        return max(verdicts, key=list(Verdict).index, default=Verdict.PASS)


class Patient(Value):
    id: str | None = None
    issuer: str | None = None
    name: str | None = None
    birth_date: datetime.date | None = None
    sex: Sex | None = None
    age_years: float | None = None
    """At the time of the scan."""
    height_cm: float | None = None
    fev1_l: float | None = None


class SourceStudy(Value):
    uid: str | None = None
    date: datetime.date | None = None
    accession_number: str | None = None


class SourceSeries(Value):
    uid: str | None = None
    description: str | None = None
    slices: int
    thickness_mm: float
    reason: str | None = None
    """Why it was chosen."""
    kernel: str | None = None
    sharp_kernel: bool | None = None
    contrast: bool = False
    lossy: bool = False
    expiratory: bool = False
    scanner: str | None = None
    kvp: float | None = None
    tube_current_ma: float | None = None


class Revision(Value):
    version: int = 1
    replaces: tuple[str, ...] = ()
    """The SOP instance UIDs of the results before it."""
    corrected: bool = False
    corrected_by: str | None = None
    correction: str | None = None
    """The SOP instance UID of the corrected SEG, or the name of the file."""

    @property
    def outline(self) -> str:
        if not self.corrected:
            return "The outline is automatic."
        author = " ".join((self.corrected_by or "").replace("^", " ").split())
        return f"The outline was corrected by {author or 'a person not named'} ({self.correction})."


class Software(Value):
    version: str
    engine: str
    weights: str
    second_reader: str | None = None
    second_reader_weights: str | None = None


class Report(Value):
    format_version: int = 1
    notice: str = NOTICE
    software: Software
    patient: Patient
    study: SourceStudy
    series: SourceSeries
    expiratory_series: SourceSeries | None = None
    baseline: SourceStudy | None = None
    revision: Revision = Revision()
    quality: Quality
    regions: dict[str, Figures]
