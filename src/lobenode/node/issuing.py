"""Decides whether an outcome is sent, and puts it into the outbox. A PACS keeps what it is sent."""

import logging

import sqlalchemy as sa
from sqlalchemy.orm import Session

from lobenode.dicom_io.reference import Reference
from lobenode.dicom_io.selection import THIN_MM
from lobenode.node.config import Config
from lobenode.node.database import Delivery, Job, JobState, Result, Sessions, Study
from lobenode.node.output_style import OutputStyle
from lobenode.node.spool import Spool
from lobenode.node.tasks import Outcome
from lobenode.reports.linking import are_different_people, patient_key, scan_key
from lobenode.reports.report import Report, Verdict

log = logging.getLogger(__name__)


def styles(config: Config, study: Study) -> dict[str | None, OutputStyle]:
    """By destination. Without any, the results are made all the same, and kept in storage."""
    routed = [to for to in config.destinations if to.name in (study.destinations or [to.name])]
    return {to.name: to.style for to in routed if not study.withheld} or {None: OutputStyle()}


def next_version(session: Session, study: Study) -> tuple[int, list[Reference]]:
    if not (issued := _issued(session, study)):
        return 1, []
    reported = next((job for job in issued if job.report), issued[0])
    return (issued[0].version or 0) + 1, [
        Reference(
            series_uid=result.series_uid or "",
            sop_class_uid=result.sop_class_uid or "",
            sop_instance_uid=result.sop_instance_uid,
        )
        for result in reported.results
    ]


def issue(
    job_id: int,
    outcome: Outcome,
    config: Config,
    spool: Spool,
    sessions: Sessions,
    *,
    failed: bool = False,
) -> None:
    with sessions.begin() as session:
        study = session.get_one(Job, job_id).study
        issued, study_uid = _issued(session, study), study.uid
        _unlink_other_patient(issued, outcome)
        kept = _why_not_issued(outcome, issued, study.series_uid)
        version, _ = next_version(session, study)
        same = next((job.fingerprint for job in issued if job.report), None) == outcome.fingerprint
    made = [] if kept else [item for objects in outcome.objects.values() for item in objects]
    paths = {item.reference: spool.write(study_uid, item.content) for item in made}
    # A run that changes nothing still brings back the pictures that had expired.
    shown = not kept or same
    views = {
        name: {"path": spool.write(study_uid, view.content, view.suffix), "counts": view.counts}
        for name, view in outcome.views.items()
        if shown
    }

    with sessions.begin() as session:
        job = session.get_one(Job, job_id)
        study = job.study
        rerouted = outcome.report and set(styles(config, study).values()) - set(outcome.objects)
        if (study.needs_job or rerouted) and not failed:
            job.move(JobState.QUEUED, "More images came during the analysis.")
            return
        job.series, job.seconds = outcome.series, outcome.seconds
        state = JobState.DONE if outcome.report else JobState.DECLINED
        if failed:
            job.move(JobState.FAILED, outcome.reason)
        elif kept and (outcome.report or any(other.report for other in _issued(session, study))):
            job.move(JobState.UNCHANGED, " ".join(filter(None, (outcome.reason, kept))))
        else:
            job.move(state, outcome.reason)
        # Only a sound analysis shows that the patient's details no longer disagree.
        if study.stalled != JobState.HELD or not failed:
            study.stalled = JobState.FAILED if failed else None
        log.info("Job %d: %s.", job_id, job.state)
        if paths:
            _withdraw(session, study, reports=outcome.report is not None)
            job.version, job.fingerprint = version, outcome.fingerprint
            _enqueue(job, outcome, paths, styles(config, study))
        if outcome.report and job.state == JobState.DONE:
            job.report = outcome.report.model_dump(mode="json")
            if key := scan_key(outcome.report):
                session.execute(sa.update(Job).filter_by(scan_key=key).values(patient_key=None))
            job.patient_key, job.scan_key = patient_key(outcome.report.patient), key
        study.verdict = None
        if standing := next((other for other in _issued(session, study) if other.report), None):
            study.patient_key, standing.views = standing.patient_key, views or standing.views
            study.verdict = Report.model_validate(standing.report).quality.verdict


def hold(job_id: int, reason: str, sessions: Sessions) -> None:
    with sessions.begin() as session:
        job = session.get_one(Job, job_id)
        job.move(JobState.HELD, reason)
        job.study.stalled, job.study.patient_key = JobState.HELD, None
    log.error("Job %d: held, and nothing of its study is sent. %s", job_id, reason)


def _issued(session: Session, study: Study) -> list[Job]:
    """Newest first."""
    jobs = sa.select(Job).filter_by(study_id=study.id).where(Job.version.is_not(None))
    return list(session.scalars(jobs.order_by(Job.version.desc())))


def _unlink_other_patient(issued: list[Job], outcome: Outcome) -> None:
    """What was made under the wrong patient goes, whatever has come of the right one."""
    patient = outcome.report.patient if outcome.report else outcome.patient
    for job in issued:
        if (
            patient
            and job.report
            and are_different_people(Report.model_validate(job.report).patient, patient)
        ):
            job.withdraw()
            job.report = job.fingerprint = job.views = None


def _why_not_issued(outcome: Outcome, issued: list[Job], chosen_series: str | None) -> str | None:
    standing = next((job for job in issued if job.report), None)
    old = Report.model_validate(standing.report) if standing else None
    stands = f"The result of job {standing.id} stands." if standing else None
    if (new := outcome.report) is None:
        if old and outcome.correction in (None, old.revision.correction):
            return stands
        repeated = any(job.fingerprint == outcome.fingerprint for job in issued)
        return "A notice was sent before." if repeated else None
    if standing is None or old is None:
        return None
    if standing.fingerprint == outcome.fingerprint:
        return f"The same result as job {standing.id}; not sent again."
    if old.revision.corrected and not new.revision.corrected:
        return f"An automatic outline does not replace a corrected one. {stands}"
    if chosen_series and chosen_series == new.series.uid != old.series.uid:
        return None
    if _is_poorer(new, old) and new.revision.correction == old.revision.correction:
        return f"These images give less than the earlier ones did. {stands}"
    return None


def _is_poorer(new: Report, old: Report) -> bool:
    """As when the earlier images have expired, and a few late ones come alone."""
    if (new.quality.verdict is Verdict.FAIL) != (old.quality.verdict is Verdict.FAIL):
        return new.quality.verdict is Verdict.FAIL
    if new.series.uid == old.series.uid or new.quality.verdict is Verdict.FAIL:
        # Nor is anything new when all that has changed is that the patient has left the list.
        same = _measured(new) == _measured(old) and new.software == old.software
        unlisted = same and bool(old.patient.height_cm) and not new.patient.height_cm
        return new.series.slices < old.series.slices + unlisted
    if new.series.expiratory != old.series.expiratory:
        return new.series.expiratory
    return new.series.thickness_mm > max(old.series.thickness_mm, THIN_MM)


def _measured(report: Report) -> list[tuple[float | None, float | None]]:
    return [(figures.volume_ml, figures.mean_hu) for figures in report.regions.values()]


def _withdraw(session: Session, study: Study, *, reports: bool) -> None:
    """A notice replaces only notices."""
    for job in _issued(session, study):
        if reports or not job.report:
            job.withdraw()


def _enqueue(
    job: Job, outcome: Outcome, paths: dict[Reference, str], wanted: dict[str | None, OutputStyle]
) -> None:
    for style, objects in outcome.objects.items():
        names = [name for name, own in wanted.items() if name and own == style]
        for reference in (item.reference for item in objects):
            job.results.append(
                Result(
                    sop_instance_uid=reference.sop_instance_uid,
                    sop_class_uid=reference.sop_class_uid,
                    series_uid=reference.series_uid,
                    path=paths[reference],
                    deliveries=[Delivery(destination=name) for name in names],
                )
            )
