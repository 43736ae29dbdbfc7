"""The waiting list that the console keeps, and the scans that its entries link to."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from sqlalchemy.orm import Session

from lobenode.dicom_io.attributes import years_between
from lobenode.node import typed_values
from lobenode.node.config_section import ConfigError
from lobenode.node.database import ACTIVE, Action, Event, Job, Listing, Study
from lobenode.reports.linking import contradicts
from lobenode.reports.matching import BloodGroup, Operation, Person
from lobenode.reports.predicted_tlc import Sex
from lobenode.reports.report import Report, Verdict

MAX_ENTRIES = 10_000

_OLDEST_YEARS = 120
_FIRST_BIRTH_DATE = datetime.date(1900, 1, 1)


def typed(parse: Callable[[str], object]) -> BeforeValidator:
    """Reads a form's text, or JSON's number, as a waiting list's cell is read."""

    def read(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return parse(words) if (words := str(value).strip()) else None
        return value

    return BeforeValidator(read)


TypedSex = Annotated[Sex | None, typed(typed_values.sex)]
TypedAge = Annotated[float | None, typed(typed_values.age_years)]
TypedHeight = Annotated[float | None, typed(typed_values.height_cm)]
TypedBloodGroup = Annotated[BloodGroup | None, typed(typed_values.blood_group)]
TypedDay = Annotated[datetime.date | None, typed(typed_values.day)]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    id: str = Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f]+$")
    """As in the PACS, since scans are linked by it."""
    birth_date: TypedDay = None
    age_years: TypedAge = None
    age_date: TypedDay = None
    """For a list without birth dates: the day on which the age held."""
    sex: TypedSex = None
    height_cm: TypedHeight = None
    blood_group: TypedBloodGroup = None
    diagnosis: str | None = Field(default=None, max_length=200, pattern=r"^[^\x00]*$")
    operations: Annotated[tuple[Operation, ...], typed(typed_values.operations)] = Field(
        default=tuple(Operation), min_length=1
    )
    active: bool = True
    operation_date: TypedDay = None

    @model_validator(mode="before")
    @classmethod
    def _dated_age(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("age_years") and not given.get("age_date"):
            return given | {"age_date": datetime.date.today()}
        return given

    @model_validator(mode="after")
    def _can_be_sized(self) -> Self:
        if not (self.sex and self.height_cm and (self.birth_date or self.age_years is not None)):
            raise ValueError("Give the birth date, the sex and the height.")
        born = self.birth_date or _FIRST_BIRTH_DATE
        if not _FIRST_BIRTH_DATE <= born <= datetime.date.today() or not (
            0 <= (self.age_years or 0) <= _OLDEST_YEARS
        ):
            raise ValueError("The birth date or the age is implausible.")
        return self

    def age_on(self, day: datetime.date) -> float:
        if self.birth_date:
            return years_between(self.birth_date, day)
        return (self.age_years or 0) + years_between(self.age_date or day, day)

    def person(self) -> Person:
        return Person(
            **self.model_dump(exclude={"age_years", "age_date", "operation_date"}),
            age_years=self.age_on(datetime.date.today()),
            operation_dates=(self.operation_date,) if self.operation_date else (),
        )


def entries(session: Session) -> dict[int, Entry]:
    """By their numbers, which name them where a patient's ID must not."""
    listed = session.execute(sa.select(Listing.id, Listing.entry).order_by(Listing.patient_id))
    return {number: Entry.model_validate(entry) for number, entry in listed}


def save(session: Session, entry: Entry, number: int | None, actor: str) -> int:
    """Without a number, as a new entry."""
    holder = session.scalar(sa.select(Listing.id).filter_by(patient_id=entry.id))
    if holder not in (None, number):
        raise ConfigError("That ID is on the list already. Edit its entry.")
    if number is None and session.query(Listing).count() >= MAX_ENTRIES:
        raise ConfigError(f"The list is full, at {MAX_ENTRIES} entries. Remove those not in use.")
    listing = Listing() if number is None else _listing(session, number)
    listing.patient_id, listing.entry = entry.id, entry.model_dump(mode="json")
    session.add(listing)
    session.flush()
    _record(session, listing, "saved", actor)
    return listing.id


def remove(session: Session, number: int, actor: str) -> None:
    session.delete(listing := _listing(session, number))
    _record(session, listing, "removed", actor)


def with_scans(session: Session, people: Sequence[Person]) -> list[Person]:
    """Gives each their latest routed scan that has not failed, or else their latest."""
    other = sa.orm.aliased(Job)
    busy = sa.exists().where(other.study_id == Study.id, other.state.in_(ACTIVE))
    standing = sa.select(sa.func.max(other.id))
    standing = standing.where(other.study_id == Study.id, other.report.is_not(None))
    unsettled = Study.needs_job | Study.stalled.is_not(None) | busy
    found = (
        sa.select(Study.patient_id, unsettled, Job.report)
        .outerjoin(Job, Job.id == standing.correlate(Study).scalar_subquery())
        .where(Study.patient_id.in_([person.id for person in people]), ~Study.uploaded)
        .order_by(Study.id.desc())
    )
    reports, pending = defaultdict(list), set()
    for patient_id, waiting, stored in session.execute(found):
        if waiting:
            pending.add(patient_id)
        elif stored:
            reports[patient_id].append(Report.model_validate(stored))
    return [_linked(person, reports[person.id], person.id in pending) for person in people]


def _linked(person: Person, reports: Sequence[Report], pending: bool) -> Person:
    def is_theirs(report: Report) -> bool:
        return report.patient.id == person.id and not contradicts(person, report.patient)

    def day(report: Report) -> datetime.date:
        return report.study.date or datetime.date.min

    own, warnings = list(filter(is_theirs, reports)), list(person.warnings)
    if pending:
        warnings.append("A study with this ID is being analysed, held or failed, and is not used.")
    if len(own) < len(reports):
        warnings.append("A scan with this ID has another birth date or sex, and is not used.")
    done = [date for date in person.operation_dates if date <= datetime.date.today()]
    current = [report for report in own if not done or day(report) > max(done)]
    if own and not current:
        warnings.append("Their scans are from before the operation, and are not used.")
    latest = max(
        current,
        key=lambda report: (report.quality.verdict is not Verdict.FAIL, day(report)),
        default=None,
    )
    if latest and not (latest.patient.birth_date and person.birth_date):
        warnings.append("The scan is linked without a birth date. Check that it is theirs.")
    return replace(person, report=latest, warnings=tuple(warnings))


def _listing(session: Session, number: int) -> Listing:
    if (listing := session.get(Listing, number)) is None:
        raise ConfigError("That entry is no longer on the list.")
    return listing


def _record(session: Session, listing: Listing, done: str, actor: str) -> None:
    detail = f"waiting list entry {listing.id} {done}"
    session.add(Event(action=Action.CHANGED, actor=actor, detail=detail))
