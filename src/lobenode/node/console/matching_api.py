"""The waiting list and size matching, as JSON. The pages call these same functions."""

import datetime
import secrets
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, UploadFile
from pydantic import BaseModel, Field

from lobenode.node import kept_list, list_import
from lobenode.node.config_section import ConfigError
from lobenode.node.console.access import Visit, Visitor
from lobenode.node.console.study_api import Number, find_study
from lobenode.node.kept_list import Entry, TypedAge, TypedBloodGroup, TypedHeight, TypedSex, typed
from lobenode.node.list_import import Change
from lobenode.node.recipients import recipients
from lobenode.node.status import latest_report
from lobenode.node.waiting_list import read_waiting_list
from lobenode.reports import matching

router = APIRouter(prefix="/api")


class Donor(BaseModel):
    sex: TypedSex = None
    age: TypedAge = None
    height: TypedHeight = None
    blood_group: TypedBloodGroup = None
    study: Annotated[Annotated[int, Field(ge=1, lt=2**31)] | None, typed(int)] = None
    """The number of the donor's CT."""


class Preview(BaseModel):
    key: str
    changes: list[Change]


class Confirmation(BaseModel):
    key: str
    deactivate: bool = False
    """Whether active entries that the file lacks become inactive."""


@router.get("/match")
def match(visit: Visitor, donor: Annotated[Donor, Query()]) -> matching.Match:
    """Ranks the active candidates, as `lobenode match --json` does."""
    config, report = visit.node.config, None
    if donor.study is not None:
        with visit.node.reader() as session:
            uid = find_study(session, donor.study).uid
        report = latest_report(config.storage, uid)
        visit.viewed("its figures, as a donor's", uid)
    visit.viewed("a ranking of the waiting list")
    given = matching.Person.described(
        "Donor", report, donor.sex, donor.age, donor.height, donor.blood_group
    )
    return matching.match(given, recipients(config, actor=visit.actor), config.matching)


@router.get("/list")
def entries(visit: Visitor) -> dict[int, Entry]:
    """The waiting list, by the entries' numbers."""
    _require_kept_list(visit)
    visit.viewed("the waiting list")
    with visit.node.reader() as session:
        return kept_list.entries(session)


@router.post("/list")
def add(visit: Visitor, entry: Entry) -> int:
    """Lists a patient, and gives the entry's number."""
    _require_kept_list(visit)
    with visit.node.writer.begin() as session:
        return kept_list.save(session, entry, None, visit.actor)


@router.post("/list/import")
def preview(visit: Visitor, file: UploadFile) -> Preview:
    """What a CSV or xlsx file would change, and the scans that it would link. Changes nothing."""
    _require_kept_list(visit)
    suffix = ".xlsx" if (file.filename or "").lower().endswith(".xlsx") else ".csv"
    with visit.node.spool.temporary_copy(file.file, suffix) as copy:
        try:
            people = read_waiting_list(copy, lambda _: None, datetime.date.today())
        except ConfigError as error:
            raise ConfigError(str(error).replace(str(copy), "The file")) from None
    visit.viewed("the waiting list, against a file")
    with visit.node.reader() as session:
        found = Preview(key=secrets.token_urlsafe(8), changes=list_import.preview(session, people))
    visit.login.previewed = found.key, found.changes
    return found


@router.post("/list/confirm")
def confirm(visit: Visitor, confirmation: Confirmation) -> None:
    """Makes the changes of the last preview."""
    key, changes = visit.login.previewed or (None, [])
    if key != confirmation.key:
        raise HTTPException(400, "That preview is no longer the latest. Import the file again.")
    with visit.node.writer.begin() as session:
        list_import.apply(session, changes, visit.actor, deactivate=confirmation.deactivate)
    visit.login.previewed = None


@router.put("/list/{number}")
def change(visit: Visitor, number: Number, entry: Entry) -> None:
    """Replaces an entry."""
    _require_kept_list(visit)
    with visit.node.writer.begin() as session:
        kept_list.save(session, entry, number, visit.actor)


@router.delete("/list/{number}")
def remove(visit: Visitor, number: Number) -> None:
    """Takes an entry off the list."""
    _require_kept_list(visit)
    with visit.node.writer.begin() as session:
        kept_list.remove(session, number, visit.actor)


def _require_kept_list(visit: Visit) -> None:
    if visit.node.config.matching.waiting_list:
        raise HTTPException(
            409,
            "The waiting list is the file that matching.waiting_list names. To keep it here "
            "instead, have the administrator remove that setting, and import the file.",
        )
