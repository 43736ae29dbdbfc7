"""Turns quiet studies into jobs, and jobs into results in the outbox."""

import logging
import threading
import time
from datetime import timedelta

import sqlalchemy as sa

from lobenode.dicom_io.refusal import DeclinedError
from lobenode.node.config import Config
from lobenode.node.database import Delivery, Instance, Job, JobState, Result, Sessions, Study, now
from lobenode.node.spool import Spool
from lobenode.node.worker import Outcome, Worker, WorkerError

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 3


class Jobs:
    def __init__(
        self,
        config: Config,
        spool: Spool,
        sessions: Sessions,
        worker: Worker,
        stopping: threading.Event,
    ) -> None:
        self._config, self._spool, self._sessions = config, spool, sessions
        self._worker, self._stopping = worker, stopping
        self._started = now()

    def queue_quiet_studies(self) -> None:
        quiet_since = now() - timedelta(seconds=self._config.scheduler.quiet_seconds)
        if self._started > quiet_since:  # a sender that our restart cut off may be about to resume
            return
        with self._sessions.begin() as session:
            quiet = sa.select(Study).filter_by(needs_job=True)
            for study in session.scalars(quiet.where(Study.last_arrival <= quiet_since)).all():
                study.needs_job = False
                waiting = sa.select(Job).filter_by(study_id=study.id, state=JobState.QUEUED)
                if session.scalar(waiting) is None:
                    session.add(Job(study=study))

    def run_queued(self) -> None:
        while not self._stopping.is_set() and (claimed := self._claim()):
            self._run(*claimed)

    def _claim(self) -> tuple[int, str, list[str]] | None:
        with self._sessions.begin() as session:
            # Jobs run one at a time, so one that is marked as running now was interrupted.
            for job in session.scalars(sa.select(Job).filter_by(state=JobState.RUNNING)).all():
                _retry_or_fail(job, "The node was interrupted during the analysis.")
            queue = sa.select(Job).filter_by(state=JobState.QUEUED).join(Study)
            queue = queue.where(~Study.needs_job).order_by(Job.attempts, Job.id)
            if (first := session.scalar(queue.limit(1))) is None:
                return None
            first.move(JobState.RUNNING)
            first.attempts += 1
            paths = session.scalars(sa.select(Instance.path).filter_by(study_id=first.study_id))
            log.info("Job %d: analysing study %d.", first.id, first.study_id)
            return first.id, first.study.uid, list(paths)

    def _run(self, job_id: int, study_uid: str, paths: list[str]) -> None:
        started = time.monotonic()
        try:
            outcome = self._worker.analyse([self._spool.root / path for path in paths])
            self._finish(job_id, study_uid, outcome)
        except (DeclinedError, WorkerError, OSError) as error:
            with self._sessions.begin() as session:
                job = session.get_one(Job, job_id)
                if isinstance(error, DeclinedError):
                    job.move(JobState.DECLINED, str(error))
                    log.info("Job %d: declined; `lobenode status` says why.", job_id)
                elif self._stopping.is_set():
                    job.attempts -= 1
                    job.move(JobState.QUEUED)
                else:
                    _retry_or_fail(job, str(error))
        else:
            log.info("Job %d: finished in %.1f s.", job_id, time.monotonic() - started)

    def _finish(self, job_id: int, study_uid: str, outcome: Outcome) -> None:
        with self._sessions.begin() as session:
            job = session.get_one(Job, job_id)
            done = sa.select(Job).filter_by(study_id=job.study_id, state=JobState.DONE)
            latest = session.scalar(done.order_by(Job.id.desc()).limit(1))
            if latest is not None and latest.fingerprint == outcome.fingerprint:
                job.move(JobState.UNCHANGED, f"The same result as job {latest.id}; not sent again.")
                return
        paths = {uid: self._spool.write(study_uid, data) for uid, data in outcome.objects.items()}
        with self._sessions.begin() as session:
            job = session.get_one(Job, job_id)
            job.move(JobState.DONE)
            job.report, job.fingerprint = outcome.report, outcome.fingerprint
            for uid, path in paths.items():
                deliveries = [Delivery(destination=to.name) for to in self._config.destinations]
                job.results.append(Result(sop_instance_uid=uid, path=path, deliveries=deliveries))


def _retry_or_fail(job: Job, reason: str) -> None:
    job.move(JobState.QUEUED if job.attempts < MAX_ATTEMPTS else JobState.FAILED, reason)
    log.error("Job %d: attempt %d of %d failed: %s", job.id, job.attempts, MAX_ATTEMPTS, reason)
