"""What the node has received, made and delivered, read from its database."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from lobenode.node import database
from lobenode.node.config import StorageConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.database import ACTIVE, Delivery, Job, Result, Study, utc
from lobenode.reports.report import Report


class DeliveryStatus(BaseModel):
    destination: str
    delivered: bool
    attempts: int
    error: str | None


class JobStatus(BaseModel):
    id: int
    study_uid: str
    state: str
    version: int | None
    queued_at: datetime
    finished_at: datetime | None
    seconds: dict[str, float]
    """By stage."""
    reason: str | None
    report: Report | None
    deliveries: list[DeliveryStatus]


class Status(BaseModel):
    studies_arriving: int
    objects_undelivered: int
    studies_stalled: dict[str, str]
    """`held` or `failed`, by study UID."""
    jobs: list[JobStatus]
    """Newest first."""


def read_status(storage: StorageConfig, limit: int) -> Status:
    with database.opened(storage, writing=False) as sessions, sessions() as session:
        jobs = session.scalars(sa.select(Job).order_by(Job.id.desc()).limit(limit))
        stalled = sa.select(Study).where(Study.stalled.is_not(None))
        return Status(
            studies_arriving=session.query(Study).filter_by(needs_job=True).count(),
            objects_undelivered=session.query(Delivery).filter_by(delivered_at=None).count(),
            studies_stalled={s.uid: s.stalled or "" for s in session.scalars(stalled)},
            jobs=[job_status(job) for job in jobs],
        )


def latest_report(storage: StorageConfig, study_uid: str) -> Report:
    with database.opened(storage, writing=False) as sessions, sessions() as session:
        jobs = sa.select(Job).join(Study).where(Study.uid == study_uid).order_by(Job.id.desc())
        if (latest := session.scalar(jobs.limit(1))) is None:
            raise ConfigError(f"The study {study_uid} was not received. See `lobenode status`.")
        job = session.scalar(jobs.where(Job.report.is_not(None)).limit(1))
        if job is None or not is_settled(latest):
            raise ConfigError(
                f"The study {study_uid} has no settled result: its latest job is {latest.state}. "
                "See `lobenode status`."
            )
        return Report.model_validate(job.report)


def is_settled(latest: Job) -> bool:
    """Images that are held or not yet analysed may show that a result is another patient's."""
    return not (latest.study.needs_job or latest.study.stalled or latest.state in ACTIVE)


def job_status(job: Job) -> JobStatus:
    return JobStatus(
        id=job.id,
        study_uid=job.study.uid,
        state=job.state,
        version=job.version,
        queued_at=utc(job.queued_at),
        finished_at=job.finished_at and utc(job.finished_at),
        seconds=job.seconds or {},
        reason=job.reason,
        report=Report.model_validate(job.report) if job.report else None,
        deliveries=_deliveries(job.results),
    )


def _deliveries(results: list[Result]) -> list[DeliveryStatus]:
    """One line per destination, for all of a job's objects."""
    by_destination: dict[str, list[Delivery]] = {}
    for result in results:
        for delivery in result.deliveries:
            by_destination.setdefault(delivery.destination, []).append(delivery)
    return [
        DeliveryStatus(
            destination=name,
            delivered=all(item.delivered_at for item in items),
            attempts=max(item.attempts for item in items),
            error=next((item.error for item in items if item.error), None),
        )
        for name, items in by_destination.items()
    ]
