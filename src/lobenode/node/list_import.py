"""What a file would change in the kept waiting list, and making those changes."""

import datetime
from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import Session

from lobenode.node import kept_list
from lobenode.node.config_section import ConfigError
from lobenode.node.kept_list import Entry
from lobenode.node.typed_values import problems_of
from lobenode.reports.matching import Person
from lobenode.reports.report import Verdict

Kind = Literal["unreadable", "new", "changed", "absent", "unchanged"]
"""In the order in which they are shown, those with a remark first."""


class Change(BaseModel):
    id: str
    kind: Kind
    """`absent` is an active entry that the file lacks."""
    before: Entry | None = None
    after: Entry | None = None
    scan_date: datetime.date | None = None
    scan_verdict: Verdict | None = None
    remarks: tuple[str, ...] = ()


def preview(session: Session, people: Sequence[Person]) -> list[Change]:
    """An empty cell, or a column that the file lacks, leaves what the entry has."""
    kept = {entry.id: entry for entry in kept_list.entries(session).values()}
    counts = Counter(person.id for person in people)
    changes = [_change(person, kept.get(person.id), counts[person.id]) for person in people]
    changes += [
        Change(id=entry.id, kind="absent", before=entry)
        for entry in kept.values()
        if entry.active and entry.id not in counts
    ]
    listed = [change for change in changes if change.after]
    linked = kept_list.with_scans(session, [c.after.person() for c in listed if c.after])
    for change, person in zip(listed, linked, strict=True):
        change.remarks += person.warnings
        if report := person.report:
            change.scan_date, change.scan_verdict = report.study.date, report.quality.verdict
    return sorted(changes, key=lambda c: (not c.remarks, get_args(Kind).index(c.kind)))


def apply(session: Session, changes: Sequence[Change], actor: str, *, deactivate: bool) -> None:
    """`deactivate` makes the absent entries inactive."""
    kept = {entry.id: (number, entry) for number, entry in kept_list.entries(session).items()}
    for change in changes:
        number, current = kept.get(change.id, (None, None))
        after = change.after
        if change.kind == "absent" and deactivate and change.before:
            after = change.before.model_copy(update={"active": False})
        if after is not None and change.kind != "unchanged":
            if current != change.before:
                raise ConfigError("The list was edited after the preview. Import the file again.")
            kept_list.save(session, after, number, actor)


def _change(person: Person, before: Entry | None, count: int) -> Change:
    problem = person.problem or ("Its ID is in the file more than once." if count > 1 else None)
    if "id" not in person.stated:
        problem = problem or "It has no ID."
    given = {key: getattr(person, key) for key in person.stated & Entry.model_fields.keys()}
    if person.operation_dates:
        given["operation_date"] = person.operation_dates[0]
    if "birth_date" in given:
        given["age_years"] = given["age_date"] = None
    elif before and (before.birth_date or given.get("age_years") == before.age_years):
        given.pop("age_years", None)
    elif "age_years" in given:
        given["age_date"] = None
    try:
        if problem is None:
            after = Entry.model_validate((dict(before) if before else {}) | given)
            remarks = list(person.warnings)
            if not after.active and "active" not in person.stated:
                remarks.append("They stay inactive, and so are not ranked. Edit their entry.")
            if "report" in person.stated:
                remarks.append("The column of scans is not used: scans are linked by the ID.")
            kind: Kind = "new" if before is None else "unchanged" if after == before else "changed"
            return Change(
                id=person.id, kind=kind, before=before, after=after, remarks=tuple(remarks)
            )
    except ValidationError as error:
        problem = problems_of(error.errors())
    return Change(id=person.id, kind="unreadable", remarks=(problem,))
