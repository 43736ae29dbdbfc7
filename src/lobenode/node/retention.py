"""Deletes images that have served their purpose. Measurements stay."""

import logging
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from lobenode.node.config import StorageConfig
from lobenode.node.database import (
    ACTIVE,
    Action,
    Delivery,
    Event,
    Instance,
    Job,
    Result,
    Sessions,
    Study,
    now,
)
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)

_BATCH = 200


def delete_expired(storage: StorageConfig, spool: Spool, sessions: Sessions) -> None:
    cutoff = now() - timedelta(days=storage.keep_days)
    own = Job.study_id == Study.id
    needed_by_job = sa.exists().where(own, Job.state.in_(ACTIVE) | (Job.finished_at > cutoff))
    needed_by_delivery = sa.exists().where(
        own,
        Result.job_id == Job.id,
        Delivery.result_id == Result.id,
        Delivery.delivered_at.is_(None) | (Delivery.delivered_at > cutoff),
    )
    expired = sa.select(Study).where(Study.has_files, ~Study.needs_job, Study.stalled.is_(None))
    expired = expired.where(Study.last_arrival <= cutoff, ~needed_by_job, ~needed_by_delivery)
    with sessions.begin() as session:
        keys = [study.id for study in session.scalars(expired.limit(_BATCH))]
    for key in keys:
        delete_files(expired.where(Study.id == key), "retention", spool, sessions)


def delete_files(
    which: sa.Select[Any],
    actor: str,
    spool: Spool,
    sessions: Sessions,
    *,
    all_files: bool = False,
) -> int:
    """Rows go before files, and the study is marked last, so that a kill leaves neither wrong."""
    with spool.locked(deleting=True):
        with sessions.begin() as session:
            if (study := session.scalar(which)) is None:
                return 0
            key, study_uid = study.id, study.uid
            kept = set() if all_files else _irreplaceable(session, study)
            session.execute(
                sa.delete(Instance).filter_by(study_id=key).where(Instance.path.not_in(kept))
            )
            for job in session.scalars(sa.select(Job).filter_by(study_id=key)):
                views = (job.views or {}).items()
                job.views = {name: view for name, view in views if view["path"] in kept} or None
        count = spool.remove(study_uid, keeping=kept)
        with sessions.begin() as session:
            session.get_one(Study, key).has_files = False
            detail = f"{count} files"
            session.add(
                Event(action=Action.DELETED, study_uid=study_uid, actor=actor, detail=detail)
            )
    log.info("Study %d: %d files deleted.", key, count)
    return count


def _irreplaceable(session: Session, study: Study) -> set[str]:
    """A person's corrected outline, and the current results if there was nowhere to send them."""
    done = sa.select(Job).filter_by(study_id=study.id).where(Job.report.is_not(None))
    if study.withheld or (job := session.scalar(done.order_by(Job.id.desc()).limit(1))) is None:
        return set()
    correction = (job.report or {}).get("revision", {}).get("correction") or ""
    corrections = sa.select(Instance.path).filter_by(study_id=study.id, sop_instance_uid=correction)
    unsent = [result.path for result in job.results if not result.deliveries]
    if unsent and job.views:
        unsent += [view["path"] for name, view in job.views.items() if name == "pdf"]
    return {*session.scalars(corrections), *unsent}
