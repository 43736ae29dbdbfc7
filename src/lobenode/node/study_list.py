"""The node's studies, as the console lists and shows them."""

import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from lobenode.node.database import Job, JobState, Study, utc
from lobenode.node.status import JobStatus, is_settled, job_status
from lobenode.node.study_labels import search_words
from lobenode.reports.report import Report

PAGE_SIZE = 50

Shown = Literal["all", "pass", "review", "fail", "attention", "urgent"]

_MOST_WORDS = 8
_MOST_JOBS = 20


class StudyRow(BaseModel):
    id: int
    uid: str
    patient_id: str | None
    patient_name: str | None
    accession_number: str | None
    date: datetime.date | None
    description: str | None
    last_arrival: datetime.datetime
    state: str
    """`arriving`, `no CT`, or that of its latest job."""
    verdict: str | None
    urgent: bool


class StudyPage(BaseModel):
    studies: list[StudyRow]
    page: int
    more: bool


class StudyDetail(StudyRow):
    withheld: bool
    """An upload whose results go to no destination."""
    has_images: bool
    series_uid: str | None
    """That an administrator chose."""
    settled: bool
    result_job: int | None
    report: Report | None
    views: dict[str, Any]
    """`pdf` and `slices`, while they are kept; the slices with their number in each plane."""
    series: list[dict[str, Any]]
    jobs: list[JobStatus]
    """Newest first."""


def list_studies(session: Session, words: str, shown: Shown, page: int) -> StudyPage:
    """Newest first. Each word must be somewhere in the labels, or be the whole UID."""
    which = sa.select(Study.id)
    if words.strip():
        found = [
            Study.search.contains(word, autoescape=True)
            for word in search_words(words)[:_MOST_WORDS]
        ]
        which = which.where(
            sa.and_(sa.true(), *found) | (Study.uid == words.replace("\0", "").strip())
        )
    if shown == "attention":
        which = which.where(Study.stalled.is_not(None))
    elif shown == "urgent":
        which = which.where(Study.urgent)
    elif shown != "all":
        which = which.where(Study.verdict == shown, Study.stalled.is_distinct_from(JobState.HELD))
    newest = (Study.last_arrival.desc(), Study.id.desc())
    which = which.order_by(*newest).offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)
    state = sa.select(Job.state).where(Job.study_id == Study.id).order_by(Job.id.desc()).limit(1)
    rows = sa.select(Study, state.scalar_subquery()).where(
        Study.id.in_(session.scalars(which).all())
    )
    studies = [StudyRow(**_row(*row)) for row in session.execute(rows.order_by(*newest))]
    return StudyPage(studies=studies[:PAGE_SIZE], page=page, more=len(studies) > PAGE_SIZE)


def study_detail(session: Session, study: Study) -> StudyDetail:
    own = sa.select(Job).filter_by(study_id=study.id).order_by(Job.id.desc())
    jobs, standing = session.scalars(own.limit(_MOST_JOBS)).all(), standing_job(session, study)
    views = (standing.views or {}) if standing else {}
    return StudyDetail(
        **_row(study, jobs[0].state if jobs else None),
        withheld=study.withheld,
        has_images=study.has_files,
        series_uid=study.series_uid,
        settled=bool(jobs) and is_settled(jobs[0]),
        result_job=standing.id if standing else None,
        report=Report.model_validate(standing.report) if standing else None,
        views={name: view.get("counts") for name, view in views.items()},
        series=next((job.series for job in jobs if job.series), []),
        jobs=[job_status(job).model_copy(update={"report": None}) for job in jobs],
    )


def standing_job(session: Session, study: Study) -> Job | None:
    """None while the study is held, since its result may be another patient's."""
    if study.stalled == JobState.HELD:
        return None
    reported = sa.select(Job).filter_by(study_id=study.id).where(Job.report.is_not(None))
    return session.scalar(reported.order_by(Job.id.desc()).limit(1))


def _row(study: Study, job_state: str | None) -> dict[str, Any]:
    return {key: getattr(study, key) for key in StudyRow.model_fields if key != "state"} | {
        "last_arrival": utc(study.last_arrival),
        "state": "arriving" if study.needs_job else study.stalled or job_state or "no CT",
        "verdict": None if study.stalled == JobState.HELD else study.verdict,
    }
