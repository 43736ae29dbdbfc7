"""Ranks grafts and candidates by size. It weighs nothing else, and allocates nothing."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from pydantic import Field

from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.reports.predicted_tlc import Equation, NoPredictionError, Sex, predicted_tlc_l
from lobenode.reports.report import NOTICE, Region, Report, Value, Verdict

RULE = (
    "Ranking: grafts within the band first; whole lungs before reduced grafts; then the "
    "predicted-TLC ratio nearest to 1. A candidate ranks by their best graft. "
    "It weighs size only, and allocates nothing."
)
CT_CAVEAT = (
    "Ratios that use a CT volume have no validated band: a supine CT volume is not a total lung "
    "capacity."
)

# Supine volumes of 32 healthy adults (PMC7490509), in per cent.
_SHARE = {Lobe.LUL: 23.1, Lobe.LLL: 23.2, Lobe.RUL: 17.9, Lobe.RML: 9.3, Lobe.RLL: 26.5}


class Operation(StrEnum):
    BILATERAL = "bilateral"
    LEFT = "left"
    RIGHT = "right"

    @property
    def sides(self) -> tuple[Side, ...]:
        return tuple(Side) if self is Operation.BILATERAL else (Side(self),)


class BloodGroup(StrEnum):
    O = "O"  # noqa: E741
    A = "A"
    B = "B"
    AB = "AB"

    def can_give_to(self, recipient: "BloodGroup") -> bool:
        return self in (BloodGroup.O, recipient) or recipient is BloodGroup.AB


class Band(StrEnum):
    UNDERSIZED = "undersized"
    MATCHED = "matched"
    OVERSIZED = "oversized"


_LUL, _LLL, _RUL, _RML, _RLL = Lobe
_WHOLE = (
    ("Bilateral", Operation.BILATERAL, tuple(Lobe)),
    ("Single left", Operation.LEFT, Side.LEFT.lobes),
    ("Single right", Operation.RIGHT, Side.RIGHT.lobes),
)
_REDUCED = (
    ("Bilateral without the middle lobe", Operation.BILATERAL, (_LUL, _LLL, _RUL, _RLL)),
    ("Left lung, right lower lobe", Operation.BILATERAL, (_LUL, _LLL, _RLL)),
    ("Left lower lobe, right middle and lower lobes", Operation.BILATERAL, (_LLL, _RML, _RLL)),
    ("Both lower lobes", Operation.BILATERAL, (_LLL, _RLL)),
    ("Both upper lobes and the middle lobe", Operation.BILATERAL, (_LUL, _RUL, _RML)),
    ("Left upper lobe", Operation.LEFT, (_LUL,)),
    ("Left lower lobe", Operation.LEFT, (_LLL,)),
    ("Right upper and lower lobes", Operation.RIGHT, (_RUL, _RLL)),
    ("Right middle and lower lobes", Operation.RIGHT, (_RML, _RLL)),
    ("Right upper and middle lobes", Operation.RIGHT, (_RUL, _RML)),
    ("Right lower lobe", Operation.RIGHT, (_RLL,)),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Person:
    """What is given outright wins over the scan's header, which is older."""

    id: str
    sex: Sex | None = None
    age_years: float | None = None
    height_cm: float | None = None
    report: Report | None = None
    operations: tuple[Operation, ...] = tuple(Operation)
    birth_date: datetime.date | None = None
    operation_dates: tuple[datetime.date, ...] = ()
    """Of the operations on their lungs so far."""
    problem: str | None = None
    """Why their entry could not be read."""
    warnings: tuple[str, ...] = ()
    blood_group: BloodGroup | None = None
    diagnosis: str | None = None
    active: bool = True
    stated: frozenset[str] = frozenset()
    """The fields that a file gave."""

    @classmethod
    def described(
        cls,
        role: str,
        report: Report | None,
        sex: Sex | None,
        age_years: float | None,
        height_cm: float | None,
        blood_group: BloodGroup | None = None,
    ) -> "Person":
        return cls(
            id=(report.patient.id if report else None) or role,
            sex=sex,
            age_years=age_years,
            height_cm=height_cm,
            blood_group=blood_group,
            report=report,
        )


class Criteria(Value):
    equation: Equation = Equation.GLI
    undersized_below: float = Field(default=0.8, gt=0, le=1)
    oversized_above: float = Field(default=1.2, ge=1, le=3)
    small_chest_below: float = Field(default=0.6, ge=0, lt=1)
    large_chest_above: float = Field(default=1.1, ge=1, le=3)


class Scan(Value):
    date: datetime.date | None
    verdict: Verdict
    findings: tuple[str, ...]
    left_cavity_ml: float | None
    right_cavity_ml: float | None


class Sizing(Value):
    id: str
    sex: Sex | None
    age_years: float | None
    height_cm: float | None
    blood_group: BloodGroup | None
    diagnosis: str | None
    predicted_tlc_l: float | None
    scan: Scan | None
    problem: str | None
    warnings: tuple[str, ...]


class Graft(Value):
    name: str
    reduced: bool
    predicted_tlc_ratio: float
    band: Band
    predicted_tlc_to_ct_cavity_ratio: float | None
    ct_volume_to_ct_cavity_ratio: float | None


class Candidate(Sizing):
    rank: int | None = None
    abo_compatible: bool | None = None
    """None where either blood group is not known. It does not change the rank."""
    predicted_tlc_ratio: float | None = None
    band: Band | None = None
    chest: str | None = None
    """Small, large or uneven, where the CT contradicts the prediction that the band rests on."""
    grafts: tuple[Graft, ...] = ()


class Match(Value):
    notice: str = NOTICE
    rule: str = RULE
    ct_caveat: str = CT_CAVEAT
    criteria: Criteria
    donor: Sizing
    candidates: tuple[Candidate, ...]
    """Those who cannot be ranked come first, so that no one is overlooked."""


def match(donor: Person, recipients: Sequence[Person], criteria: Criteria) -> Match:
    donor_sizing, donor_l = _size(donor, criteria.equation)
    if donor_l is None:
        raise NoPredictionError(f"The donor cannot be sized. {donor_sizing.problem}")
    candidates = [
        _candidate(donor, donor_l, person, criteria) for person in recipients if person.active
    ]
    ranked = sorted((c for c in candidates if c.grafts), key=lambda c: _order(c.grafts[0]))
    listed = [candidate for candidate in candidates if not candidate.grafts]
    listed += [c.model_copy(update={"rank": rank}) for rank, c in enumerate(ranked, 1)]
    return Match(criteria=criteria, donor=donor_sizing, candidates=tuple(listed))


def _size(person: Person, equation: Equation) -> tuple[Sizing, float | None]:
    sex, age_years, height_cm = person.sex, person.age_years, person.height_cm
    problem, warnings, scan, litres = person.problem, person.warnings, None, None
    if (report := person.report) is not None:
        patient = report.patient
        if sex and patient.sex and sex is not patient.sex:
            problem = problem or f"The sex is given as {sex}, but the scan's is {patient.sex}."
        sex, height_cm = sex or patient.sex, height_cm or patient.height_cm
        if age_years is None and (age_years := patient.age_years) is not None:
            warnings += ("The age is that at the time of the scan.",)
        scan = Scan(
            date=report.study.date,
            verdict=report.quality.verdict,
            findings=tuple(f.message for f in report.quality.findings if f.verdict != Verdict.PASS),
            left_cavity_ml=_ct_ml(person, [Region.LEFT_CAVITY]),
            right_cavity_ml=_ct_ml(person, [Region.RIGHT_CAVITY]),
        )
    try:
        litres = None if problem else predicted_tlc_l(equation, sex, age_years, height_cm)
    except NoPredictionError as error:
        problem = str(error)
    sizing = Sizing(
        id=person.id,
        sex=sex,
        age_years=age_years,
        height_cm=height_cm,
        blood_group=person.blood_group,
        diagnosis=person.diagnosis,
        predicted_tlc_l=litres and round(litres, 2),
        scan=scan,
        problem=problem,
        warnings=warnings,
    )
    return sizing, litres


def _candidate(donor: Person, donor_l: float, recipient: Person, criteria: Criteria) -> Candidate:
    sizing, recipient_l = _size(recipient, criteria.equation)
    groups = donor.blood_group, recipient.blood_group
    compatible = groups[0].can_give_to(groups[1]) if groups[0] and groups[1] else None
    if recipient_l is None:
        return Candidate(**dict(sizing), abo_compatible=compatible)

    chests, warnings = set(), list(sizing.warnings)
    for side in Side:
        if (cavity_ml := _ct_ml(recipient, [Region.cavity(side)])) is None:
            if _ct_ml(recipient, [Region.of(side)]):
                warnings.append(
                    f"The CT gives no {side} cavity, so that chest's size is unchecked."
                )
            continue
        part = cavity_ml / (1000 * recipient_l * _share(side.lobes))
        if not criteria.small_chest_below <= part <= criteria.large_chest_above:
            chests.add(size := "small" if part < criteria.small_chest_below else "large")
            warnings.append(
                f"On CT the {side} chest is much {size.removesuffix('e')}er than predicted "
                f"({part:.0%}). Do not go by the band alone."
            )

    ratio = round(donor_l / recipient_l, 2)
    band = _band(ratio, criteria)
    grafts = []
    for graft in _WHOLE + (_REDUCED if band is Band.OVERSIZED else ()):
        name, operation, lobes = graft
        if operation not in recipient.operations:
            continue
        graft_ml = 1000 * donor_l * _share(lobes)
        replaced = sum(_share(side.lobes) for side in operation.sides)
        graft_ratio = round(graft_ml / (1000 * recipient_l * replaced), 2)
        cavity_ml = _ct_ml(recipient, [Region.cavity(side) for side in operation.sides])
        graft_ct_ml = _ct_ml(donor, [Region.of(lobe) for lobe in lobes])
        grafts.append(
            Graft(
                name=name,
                reduced=graft in _REDUCED,
                predicted_tlc_ratio=graft_ratio,
                band=_band(graft_ratio, criteria),
                predicted_tlc_to_ct_cavity_ratio=_ratio(graft_ml, cavity_ml),
                ct_volume_to_ct_cavity_ratio=_ratio(graft_ct_ml, cavity_ml),
            )
        )
    return Candidate(
        **sizing.model_dump(exclude={"warnings"}),
        warnings=tuple(warnings),
        abo_compatible=compatible,
        predicted_tlc_ratio=ratio,
        band=band,
        chest="uneven" if len(chests) > 1 else next(iter(chests), None),
        grafts=tuple(sorted(grafts, key=_order)),
    )


def _order(graft: Graft) -> tuple[bool, bool, float]:
    return graft.band is not Band.MATCHED, graft.reduced, abs(math.log(graft.predicted_tlc_ratio))


def _band(ratio: float, criteria: Criteria) -> Band:
    """Of the ratio as it is printed, so that the two never seem to disagree."""
    if ratio < criteria.undersized_below:
        return Band.UNDERSIZED
    return Band.OVERSIZED if ratio > criteria.oversized_above else Band.MATCHED


def _ct_ml(person: Person, regions: Sequence[Region]) -> float | None:
    """No volume of a failed scan enters a match."""
    if person.report is None or person.report.quality.verdict is Verdict.FAIL:
        return None
    volumes = [person.report.regions[region].volume_ml or 0 for region in regions]
    return sum(volumes) if all(volumes) else None


def _share(lobes: Sequence[Lobe]) -> float:
    return sum(_SHARE[lobe] for lobe in lobes) / 100


def _ratio(a: float | None, b: float | None) -> float | None:
    return round(a / b, 2) if a and b else None
