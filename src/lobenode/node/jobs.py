"""Turns quiet studies into jobs, and runs them."""

import logging
import threading
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from lobenode.dicom_io.refusal import MAX_FILES, DeclinedError, MixedPatientsError
from lobenode.dicom_io.seg_format import SEG_CLASSES
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node import issuing, tasks
from lobenode.node.config import Config, MatchingConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.database import Instance, Job, JobState, Listing, Sessions, Study, now
from lobenode.node.kept_list import Entry
from lobenode.node.metrics import ANALYSIS_SECONDS
from lobenode.node.request import Context, IncompleteError, configured_context
from lobenode.node.spool import Spool
from lobenode.node.worker import Executor, UnavailableError, WorkerError
from lobenode.pipeline.engine import EngineUnavailableError
from lobenode.reports.matching import Person
from lobenode.reports.report import Finding, Report, Verdict

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3

_MOST_BASELINES = 20
_NOTICE_SECONDS = 120
_UNAVAILABLE_SECONDS = 10
_UNLISTED = Finding(
    code="waiting_list_unused",
    verdict=Verdict.PASS,
    message="The waiting list could not be read, so there is no height and no baseline.",
)
_FAILED = "The analysis failed for a technical reason. Ask the PACS administrator to retry it."


@dataclass(frozen=True, slots=True, kw_only=True)
class _Claim:
    job_id: int
    paths: list[Path]
    context: Context
    patience_ends: datetime
    last_attempt: bool


class Jobs:
    def __init__(
        self, config: Config, spool: Spool, sessions: Sessions, stopping: threading.Event
    ) -> None:
        self._config, self._spool, self._sessions = config, spool, sessions
        self._stopping, self._started = stopping, now()
        self._running: dict[Executor, int] = {}

    def queue_quiet_studies(self) -> None:
        quiet_since = now() - timedelta(seconds=self._config.scheduler.quiet_seconds)
        if self._started > quiet_since:  # a sender that our restart cut off may be about to resume
            return
        with self._sessions.begin() as session:
            quiet = sa.select(Study).filter_by(needs_job=True)
            for study in session.scalars(quiet.where(Study.last_arrival <= quiet_since)).all():
                study.needs_job = False
                queue_job(session, study)

    def run_queued(self, executor: Executor) -> None:
        try:
            while not self._stopping.is_set() and (claim := self._claim(executor)):
                self._run(claim, executor)
        finally:
            self._running.pop(executor, None)

    def _claim(self, executor: Executor) -> _Claim | None:
        self._running.pop(executor, None)
        with self._sessions.begin() as session:
            busy = []
            for begun in session.scalars(sa.select(Job).filter_by(state=JobState.RUNNING)).all():
                if begun.id in list(self._running.values()):
                    busy.append(begun.study_id)
                else:
                    # It costs no attempt, but goes last in case it was what stopped the node.
                    begun.move(JobState.QUEUED, "The node was interrupted during the analysis.")
                    begun.queued_at = now()
            queue = sa.select(Job).filter_by(state=JobState.QUEUED).join(Study)
            queue = queue.where(~Study.needs_job, Study.id.not_in(busy))
            queue = queue.where(sa.func.coalesce(Job.not_before, Job.queued_at) <= now())
            urgency = sa.func.coalesce(Study.priority, 0).desc()
            job = session.scalar(
                queue.order_by(Study.urgent.desc(), urgency, Job.attempts, Job.queued_at).limit(1)
            )
            if job is None:
                return None
            job.move(JobState.RUNNING)
            claim = self._claim_of(session, job)
            log.info("Job %d: analysing study %d.", job.id, job.study_id)
            self._running[executor] = job.id
            return claim

    def _claim_of(self, session: Session, job: Job) -> _Claim:
        study = job.study
        wanted = sa.select(Instance.path).filter_by(study_id=study.id)
        wanted = wanted.where(Instance.sop_class_uid.in_((*CT_CLASSES, *SEG_CLASSES)))
        paths = session.scalars(wanted.order_by(Instance.id.desc()).limit(MAX_FILES + 1))
        earlier = (
            sa.select(Job.report).join(Study).where(Job.patient_key == (study.patient_key or ""))
        )
        earlier = earlier.where(Study.id != study.id, Study.patient_key == Job.patient_key)
        earlier = earlier.where(Study.stalled.is_distinct_from(JobState.HELD), ~Study.withheld)
        reports = session.scalars(earlier.order_by(Job.id.desc()).limit(_MOST_BASELINES))
        version, replaces = issuing.next_version(session, study)
        patience = timedelta(seconds=self._config.scheduler.patience)
        patience_ends = max(study.last_arrival, self._started) + patience
        return _Claim(
            job_id=job.id,
            paths=[self._spool.root / path for path in paths],
            context=Context(
                styles=list(dict.fromkeys(issuing.styles(self._config, study).values())),
                earlier=[Report.model_validate(report) for report in reports],
                version=version,
                replaces=replaces,
                may_wait=now() < patience_ends and not study.urgent,
                series_uid=study.series_uid,
                listed=self._listed(session, study),
            ),
            patience_ends=patience_ends,
            last_attempt=job.attempts + 1 >= MAX_ATTEMPTS,
        )

    def _listed(self, session: Session, study: Study) -> dict[str, Person]:
        entry = session.scalar(sa.select(Listing.entry).filter_by(patient_id=study.patient_id))
        if entry is None or study.uploaded or self._config.matching.waiting_list:
            return {}
        person = Entry.model_validate(entry).person()
        return {person.id: person}

    def _run(self, claim: _Claim, executor: Executor) -> None:
        config, job_id = self._config, claim.job_id
        try:
            if len(claim.paths) > MAX_FILES:
                raise DeclinedError(f"The study has over {MAX_FILES} images. Send the chest alone.")
            context = self._configured(claim)
            with ANALYSIS_SECONDS.time():
                seconds = config.scheduler.job_timeout_seconds
                outcome = executor.run(
                    tasks.analyse_routed, claim.paths, config.pipeline, context, seconds=seconds
                )
            issuing.issue(job_id, outcome, config, self._spool, self._sessions)
        except IncompleteError:
            self._postpone(job_id, claim.patience_ends, "Waiting for a thinner or fuller series.")
        except (UnavailableError, EngineUnavailableError) as error:
            if not self._stopping.is_set():
                log.error("Job %d: cannot be tried now. %s", job_id, error)
            wait = timedelta(seconds=0 if self._stopping.is_set() else _UNAVAILABLE_SECONDS)
            self._postpone(job_id, now() + wait, str(error))
        except MixedPatientsError as error:
            issuing.hold(job_id, str(error), self._sessions)
        except DeclinedError as error:
            outcome = tasks.Outcome(reason=str(error))
            issuing.issue(job_id, outcome, config, self._spool, self._sessions)
        except (WorkerError, OSError) as error:
            self._count_failure(claim, str(error), executor)

    def _configured(self, claim: _Claim) -> Context:
        try:
            return configured_context(self._config, claim.context)
        except ConfigError:  # a list that is being edited must not hold up a donor's scan
            log.error(
                "Job %d: the waiting list cannot be read. Run `lobenode check`.", claim.job_id
            )
            unlisted = self._config.model_copy(update={"matching": MatchingConfig()})
            return configured_context(
                unlisted, replace(claim.context, earlier=(), remarks=[_UNLISTED])
            )

    def _postpone(self, job_id: int, until: datetime, reason: str) -> None:
        with self._sessions.begin() as session:
            job = session.get_one(Job, job_id)
            job.move(JobState.QUEUED, reason)
            job.not_before = until

    def _count_failure(self, claim: _Claim, reason: str, executor: Executor) -> None:
        with self._sessions.begin() as session:
            job = session.get_one(Job, claim.job_id)
            job.attempts += 1
            log.error(
                "Job %d: attempt %d of %d failed: %s", job.id, job.attempts, MAX_ATTEMPTS, reason
            )
            if not claim.last_attempt:
                job.move(JobState.QUEUED, reason)
                return
        notice, context = (
            tasks.Outcome(),
            replace(claim.context, patterns=self._config.selection.patterns),
        )
        try:
            notice = executor.run(
                tasks.notify,
                claim.paths,
                self._config.pipeline,
                context,
                _FAILED,
                seconds=_NOTICE_SECONDS,
            )
        except (WorkerError, UnavailableError, DeclinedError, OSError):
            log.error("Job %d: no notice of its failure could be made.", claim.job_id)
        outcome = replace(notice, reason=reason)
        issuing.issue(claim.job_id, outcome, self._config, self._spool, self._sessions, failed=True)


def queue_job(session: Session, study: Study) -> Job:
    waiting = sa.select(Job).filter_by(study_id=study.id, state=JobState.QUEUED)
    job = session.scalar(waiting.limit(1)) or Job(study=study)
    job.not_before = None
    session.add(job)
    return job
