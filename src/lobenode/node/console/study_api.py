"""Studies, as JSON. The pages call these same functions."""

from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, Form, HTTPException, Query, Response, UploadFile
from pydantic import BaseModel
from sqlalchemy.orm import Session

from lobenode.node import administration, donor_studies, study_list
from lobenode.node.console.access import Administrator, Visit, Visitor
from lobenode.node.database import Study
from lobenode.node.intake import Intake
from lobenode.node.study_list import Shown, StudyDetail, StudyPage
from lobenode.reports.pictures import Plane
from lobenode.reports.slices import slice_jpeg

router = APIRouter(prefix="/api/studies")

Number = Annotated[int, fastapi.Path(ge=1, lt=2**31)]


class Search(BaseModel):
    q: Annotated[str, Query(max_length=200)] = ""
    shown: Shown = "all"
    page: Annotated[int, Query(ge=1, le=10**6)] = 1


class Pull(BaseModel):
    accession_number: str
    source: str | None = None
    get: bool = False
    """By C-GET instead of C-MOVE."""


class Rerun(BaseModel):
    series_uid: str | None = None
    """Empty for the node's own choice; absent to keep the last."""


@router.get("")
def studies(visit: Visitor, search: Annotated[Search, Query()]) -> StudyPage:
    """Newest first. `q` is words of the name, ID, accession number, date or description."""
    visit.viewed("the list of studies")
    with visit.node.reader() as session:
        return study_list.list_studies(session, search.q, search.shown, search.page)


@router.post("/upload")
def upload(visit: Visitor, file: UploadFile, send: Annotated[bool, Form()] = False) -> list[int]:
    """A donor's study as a zip, at top priority. Its results go to no PACS without `send`."""
    node = visit.node
    with node.spool.temporary_copy(file.file, ".zip") as archive:
        intake = Intake(node.config, node.spool, node.writer)
        return donor_studies.upload(archive, intake, node.writer, visit.actor, send=send)


@router.post("/pull")
def pull(visit: Visitor, wanted: Pull) -> list[int]:
    """Fetches a study from an archive, at top priority."""
    pulled = administration.pull(
        visit.node.config,
        wanted.source or None,
        "AccessionNumber",
        wanted.accession_number,
        get=wanted.get,
        actor=visit.actor,
    )
    whole = [uid for uid, came, lost in pulled if came and not lost]
    numbers = donor_studies.hurry(whole, visit.node.writer)
    if len(numbers) < len(pulled):
        raise HTTPException(502, "Not all of the study came from the archive. Try again.")
    return numbers


@router.get("/{number}")
def study(visit: Visitor, number: Number) -> StudyDetail:
    """Its report, why its series was chosen, and its jobs with their timings and deliveries."""
    with visit.node.reader() as session:
        detail = study_list.study_detail(session, find_study(session, number))
    visit.viewed("its report", detail.uid)
    return detail


@router.get("/{number}/report.pdf", response_class=Response)
def pdf(visit: Visitor, number: Number) -> Response:
    """The report for people."""
    uid, _, path = _view(visit, number, "pdf")
    visit.viewed("its PDF", uid)
    return Response(path.read_bytes(), media_type="application/pdf")


@router.get("/{number}/slices/{plane}/{index}", response_class=Response)
def picture(
    visit: Visitor, number: Number, plane: Plane, index: int, lobes: bool = True
) -> Response:
    """A JPEG, counted from 0 from the head, the front or the patient's right."""
    uid, job, path = _view(visit, number, "slices")
    if job not in visit.login.slices_audited:
        visit.viewed("its slices", uid)
        visit.login.slices_audited.add(job)
    try:
        if index >= 0:
            return Response(slice_jpeg(path, plane, index, lobes=lobes), media_type="image/jpeg")
    except IndexError:
        pass
    raise HTTPException(404, "There is no such slice.")


@router.post("/{number}/run")
def run_again(visit: Administrator, number: Number, rerun: Rerun) -> list[str]:
    """Analyses it again, on another series if one is named. For administrators."""
    with visit.node.writer.begin() as session:
        found = find_study(session, number)
        return [administration.run_again(session, found, visit.actor, rerun.series_uid)]


@router.post("/{number}/resend")
def resend(visit: Administrator, number: Number) -> list[str]:
    """Sends its results again, or an upload's for the first time. For administrators."""
    with visit.node.reader() as session:
        jobs = study_list.study_detail(session, find_study(session, number)).jobs
    if not (issued := [job.id for job in jobs if job.version]):
        raise HTTPException(400, "The study has no results to send.")
    return administration.retry(visit.node.config, issued[:1], resend=True, actor=visit.actor)


def find_study(session: Session, number: int) -> Study:
    if (found := session.get(Study, number)) is None:
        raise HTTPException(404, "There is no such study.")
    return found


def _view(visit: Visit, number: int, name: str) -> tuple[str, int, Path]:
    with visit.node.reader() as session:
        found = find_study(session, number)
        job = study_list.standing_job(session, found)
        if job is None or name not in (views := job.views or {}):
            raise HTTPException(404, "The study has no result, or its pictures have expired.")
        return found.uid, job.id, visit.node.spool.root / views[name]["path"]
