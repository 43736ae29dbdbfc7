"""What an administrator does to a node from beside it: pull, retry, forget, and read the trail."""

import getpass
import re
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from lobenode.node import database
from lobenode.node.config import Config, StorageConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.database import (
    ACTIVE,
    Action,
    Delivery,
    Event,
    Instance,
    Job,
    JobState,
    Study,
    now,
)
from lobenode.node.destinations import Source
from lobenode.node.spool import Spool
from lobenode.node.study_labels import study_labels
from lobenode.reports.report import Patient, SourceStudy

_MOST_STUDIES_PULLED = 5


class AuditEntry(BaseModel):
    at: datetime
    action: str
    study_uid: str | None
    actor: str
    detail: str | None


def audit(
    storage: StorageConfig,
    action: Action,
    study_uids: Sequence[str | None],
    detail: str,
    actor: str | None = None,
) -> None:
    actor = actor or shell_user()
    with database.opened(storage, writing=True) as sessions, sessions.begin() as session:
        for study_uid in dict.fromkeys(study_uids):
            session.add(Event(action=action, study_uid=study_uid, actor=actor, detail=detail))


def read_audit(storage: StorageConfig, study_uid: str | None, limit: int) -> list[AuditEntry]:
    """Oldest first."""
    query = sa.select(Event).filter_by(**({"study_uid": study_uid} if study_uid else {}))
    with database.opened(storage, writing=False) as sessions, sessions() as session:
        events = session.scalars(query.order_by(Event.id.desc()).limit(limit)).all()
        return [
            AuditEntry.model_validate(vars(event) | {"at": database.utc(event.at)})
            for event in reversed(events)
        ]


def retry(
    config: Config, job_ids: Sequence[int], *, resend: bool, actor: str | None = None
) -> list[str]:
    """Without jobs: every failed study, and every delivery that is waiting."""
    actor = actor or shell_user()
    with database.opened(config.storage, writing=True) as sessions, sessions.begin() as session:
        jobs = [_job(session, job_id) for job_id in job_ids]
        studies = [job.study for job in jobs] or session.scalars(
            sa.select(Study).filter_by(stalled=JobState.FAILED)
        ).all()
        if resend:
            done = [_resend(session, job, config, actor) for job in jobs]
        else:
            done = [run_again(session, study, actor) for study in dict.fromkeys(studies)]
        waiting = session.scalars(sa.select(Delivery).filter_by(delivered_at=None)).all()
        for delivery in waiting:
            delivery.due_at = now()
    return [*done, f"Objects that are due to be sent now: {len(waiting)}."]


def run_again(session: Session, study: Study, actor: str, series_uid: str | None = None) -> str:
    """`series_uid` stays chosen for later runs; an empty one gives the choice back to the node."""
    from lobenode.node.jobs import queue_job

    if session.scalar(sa.select(Instance.id).filter_by(study_id=study.id).limit(1)) is None:
        raise ConfigError(f"The images of {study.uid} have expired. Use `lobenode pull`.")
    if series_uid:
        rankings = session.scalars(sa.select(Job.series).filter_by(study_id=study.id))
        if not any(
            s["usable"] and s["uid"] == series_uid for found in rankings for s in found or ()
        ):
            raise ConfigError("The study has no such series that can be analysed.")
    if series_uid is not None:
        study.series_uid = series_uid or None
    job = queue_job(session, study)
    detail = f"on series {series_uid}" if series_uid else None
    session.add(Event(action=Action.RETRIED, study_uid=study.uid, actor=actor, detail=detail))
    session.flush()
    return f"Study {study.uid} is queued as job {job.id}."


def forget(storage: StorageConfig, study_uid: str) -> int:
    """Deletes a study's files, cancels what is unsent, and ends its use as a baseline."""
    from lobenode.node.retention import delete_files

    which = sa.select(Study).filter_by(uid=study_uid)
    with database.opened(storage, writing=True) as sessions:
        with sessions.begin() as session:
            if (study := session.scalar(which)) is None:
                raise ConfigError(f"The study {study_uid} was not received. See `lobenode status`.")
            for job in session.scalars(sa.select(Job).filter_by(study_id=study.id)):
                if job.state == JobState.RUNNING:
                    raise ConfigError(
                        f"Job {job.id} is analysing it. Try again when that has ended."
                    )
                if job.state in ACTIVE:
                    job.move(JobState.DECLINED, "The study was forgotten.")
                job.withdraw()
                job.fingerprint = job.report = job.scan_key = job.series = None
            study.needs_job, study.stalled, study.patient_key = False, None, None
            for key in ("verdict", *study_labels(Patient(), SourceStudy(), None)):
                setattr(study, key, None)
        return delete_files(which, shell_user(), Spool(storage.path), sessions, all_files=True)


def archives(config: Config) -> list[Source]:
    return [s for s in (*config.sources, *config.destinations) if isinstance(s, Source)]


def pull(
    config: Config,
    name: str | None,
    keyword: str,
    value: str,
    *,
    get: bool,
    actor: str | None = None,
) -> list[tuple[str, int, int]]:
    """For each study found: its UID, and how many objects came and did not."""
    from lobenode.dicom_io.refusal import DeclinedError
    from lobenode.dicom_io.retrieving import find_studies, get_study, move_study
    from lobenode.node.intake import Intake

    value, sources = value.strip(), archives(config)
    if not re.fullmatch(r"[ -~]{1,64}", value) or set(value) & set("*?\\"):
        raise ConfigError(f"Give one whole {keyword} in ASCII, without wildcards.")
    if not (named := [source for source in sources if name in (None, source.name)]):
        known = ", ".join(source.name for source in sources) or "none"
        raise ConfigError(f"No such archive is under sources or destinations. Known: {known}.")
    peer = named[0].peer(config.listener.ae_title)
    with database.opened(config.storage, writing=True) as sessions:
        found = find_studies(peer, keyword, value)
        if not 0 < len(found) <= _MOST_STUDIES_PULLED:
            raise DeclinedError(f"{peer.ae_title} has {len(found)} studies with that {keyword}.")
        audit(config.storage, Action.PULLED, found, f"from {named[0].name}", actor)
        intake = Intake(config, Spool(config.storage.path), sessions)
        return [
            (uid, *(get_study(peer, uid, intake.store) if get else move_study(peer, uid)))
            for uid in found
        ]


def _job(session: Session, job_id: int) -> Job:
    if (job := session.get(Job, job_id)) is None:
        raise ConfigError(f"There is no job {job_id}. See `lobenode status`.")
    return job


def _resend(session: Session, job: Job, config: Config, actor: str) -> str:
    if job.study.withheld:  # analysed again, so that each destination gets its own outputs
        queued = run_again(session, job.study, actor)
        job.study.release(session)
        return queued
    latest = sa.select(sa.func.max(Job.version)).filter_by(study_id=job.study_id)
    if not job.results or job.version != session.scalar(latest):
        raise ConfigError(f"Job {job.id} has no results, or they have been replaced.")
    if not all((config.storage.path / result.path).exists() for result in job.results):
        raise ConfigError(f"The results of job {job.id} have expired.")
    if not config.destinations:
        raise ConfigError("There is no destination to send to.")
    names = [to.name for to in config.destinations]
    if not any(item.destination in names for result in job.results for item in result.deliveries):
        for result in job.results:  # it was analysed before today's destinations were set
            kept = [item for item in result.deliveries if item.delivered_at]
            result.deliveries = kept + [Delivery(destination=name) for name in names]
    deliveries = (item for result in job.results for item in result.deliveries)
    for delivery in (item for item in deliveries if item.destination in names):
        delivery.delivered_at = None
    session.add(Event(action=Action.RETRIED, study_uid=job.study.uid, actor=actor, detail="resend"))
    return f"The results of job {job.id} will be sent again, with the same UIDs."


def shell_user() -> str:
    try:
        return f"user {getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "a user without a name"
