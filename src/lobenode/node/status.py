"""What the node has received, made and delivered, read from its database."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from lobenode.node import database
from lobenode.node.config import ConfigError
from lobenode.node.database import Delivery, Job, JobState, Result, Study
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
    queued_at: datetime
    reason: str | None
    report: Report | None
    deliveries: list[DeliveryStatus]


class Status(BaseModel):
    studies_arriving: int
    objects_undelivered: int
    jobs: list[JobStatus]
    """Newest first."""


def read_status(storage: Path, limit: int) -> Status:
    with _reading(storage) as session:
        jobs = session.scalars(sa.select(Job).order_by(Job.id.desc()).limit(limit))
        return Status(
            studies_arriving=session.query(Study).filter_by(needs_job=True).count(),
            objects_undelivered=session.query(Delivery).filter_by(delivered_at=None).count(),
            jobs=[_job_status(job) for job in jobs],
        )


def latest_report(storage: Path, study_uid: str) -> Report:
    with _reading(storage) as session:
        jobs = sa.select(Job).join(Study).where(Study.uid == study_uid)
        latest = jobs.where(Job.state != JobState.UNCHANGED).order_by(Job.id.desc()).limit(1)
        job = session.scalar(latest)
        if job is None or job.report is None:
            state = "was not received" if job is None else f"has no result: its job is {job.state}"
            raise ConfigError(f"The study {study_uid} {state}. See `lobenode status`.")
        return Report.model_validate(job.report)


@contextmanager
def _reading(storage: Path) -> Iterator[Session]:
    if not (storage / database.DATABASE_FILE).exists():
        raise ConfigError(
            f"No node has run in {storage}. Give the config file that `lobenode serve` uses."
        )
    engine = database.connect(storage, writing=False)
    try:
        with Session(engine) as session:
            yield session
    finally:
        engine.dispose()


def _job_status(job: Job) -> JobStatus:
    return JobStatus(
        id=job.id,
        study_uid=job.study.uid,
        state=job.state,
        queued_at=job.queued_at.replace(tzinfo=UTC),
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
