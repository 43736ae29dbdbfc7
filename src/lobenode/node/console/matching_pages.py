"""The pages for the waiting list and size matching. A form that is refused keeps what was typed."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response, UploadFile
from pydantic import ValidationError

from lobenode.node import kept_list, study_list
from lobenode.node.config_section import ConfigError
from lobenode.node.console import matching_api, study_api
from lobenode.node.console.access import Visit, Visitor
from lobenode.node.console.rendering import go_to, page
from lobenode.node.console.study_api import Number, find_study
from lobenode.node.kept_list import Entry
from lobenode.node.typed_values import problems_of
from lobenode.reports.predicted_tlc import NoPredictionError

router = APIRouter(include_in_schema=False)


async def _typed(request: Request) -> dict[str, str]:
    fields = (await request.form()).items()
    return {"active": "false"} | {key: str(value) for key, value in fields if value}


Typed = Annotated[dict[str, str], Depends(_typed)]


@router.get("/match")
def match(request: Request, visit: Visitor) -> Response:
    typed, found, problem, number = dict(request.query_params), None, None, None
    try:
        number = matching_api.Donor.model_validate({"study": typed.get("study")}).study
        donor = matching_api.Donor.model_validate(typed)
        if any(dict(donor).values()):
            found = matching_api.match(visit, donor)
    except ValidationError as error:
        problem = problems_of(error.errors())
    except (ConfigError, NoPredictionError) as error:
        problem = str(error)
    with visit.node.reader() as session:
        scans = study_list.list_studies(session, "", "urgent", 1).studies
        if number and number not in [scan.id for scan in scans]:
            scans.insert(0, study_list.study_detail(session, find_study(session, number)))
    if scans and not found:
        visit.viewed("the list of donors' studies")
    code = 400 if problem else 200
    return page(request, "match", code, typed=typed, match=found, problem=problem, scans=scans)


@router.get("/list")
def waiting_list(request: Request, visit: Visitor) -> Response:
    entries = matching_api.entries(visit)
    with visit.node.reader() as session:
        people = kept_list.with_scans(session, [entry.person() for entry in entries.values()])
    return page(request, "list", people=dict(zip(entries, people, strict=True)))


@router.get("/list/new")
def new_entry(request: Request, visit: Visitor, study: int | None = None) -> Response:
    typed: dict[str, object] = {"active": True}
    if study and 0 < study < 2**31 and (report := study_api.study(visit, study).report):
        typed |= report.patient.model_dump(include={"id", "birth_date", "sex", "height_cm"})
    return page(request, "entry", typed=typed, number=None)


@router.post("/list/new")
def add(request: Request, visit: Visitor, typed: Typed) -> Response:
    return _saved(request, visit, typed, None)


@router.post("/list/import")
def preview(request: Request, visit: Visitor, file: UploadFile) -> Response:
    return page(request, "import", preview=matching_api.preview(visit, file))


@router.post("/list/confirm")
def confirm(visit: Visitor, confirmation: Annotated[matching_api.Confirmation, Form()]) -> Response:
    matching_api.confirm(visit, confirmation)
    return go_to("/list")


@router.get("/list/{number}")
def entry(request: Request, visit: Visitor, number: Number) -> Response:
    if (found := matching_api.entries(visit).get(number)) is None:
        raise HTTPException(404, "That entry is no longer on the list.")
    return page(request, "entry", typed=dict(found), number=number)


@router.post("/list/{number}")
def change(request: Request, visit: Visitor, number: Number, typed: Typed) -> Response:
    return _saved(request, visit, typed, number)


@router.post("/list/{number}/remove")
def remove(visit: Visitor, number: Number) -> Response:
    matching_api.remove(visit, number)
    return go_to("/list")


def _saved(request: Request, visit: Visit, typed: dict[str, str], number: int | None) -> Response:
    try:
        given = Entry.model_validate(typed)
        if number is None:
            matching_api.add(visit, given)
        else:
            matching_api.change(visit, number, given)
    except (ValidationError, ConfigError) as error:
        problem = problems_of(error.errors()) if isinstance(error, ValidationError) else str(error)
        shown = typed | {"active": typed["active"] != "false"}
        return page(request, "entry", 400, typed=shown, number=number, problem=problem)
    return go_to("/list")
