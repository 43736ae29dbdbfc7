"""Sends results that are due, and keeps those that did not arrive for another try."""

import logging
import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydicom.filereader import read_file_meta_info
from pynetdicom import evt
from sqlalchemy.orm import Session

from lobenode.dicom_io.headers import text
from lobenode.dicom_io.peer import PeerError
from lobenode.dicom_io.reference import Reference
from lobenode.dicom_io.sending import Receipt, request_commitment, store
from lobenode.node.config import Config, Destination
from lobenode.node.config_section import ConfigError
from lobenode.node.database import (
    ACTIVE,
    Action,
    Delivery,
    Event,
    Job,
    JobState,
    Result,
    Sessions,
    Study,
    now,
)
from lobenode.node.destinations import DicomDestination, WebDestination
from lobenode.node.metrics import DELIVERIES

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 900
_COMMITMENT_WAIT_SECONDS = 3600
_UNCOMMITTED = "Stored, and waiting for Storage Commitment."
_BATCH = 20


def deliver_due(
    destination: Destination, config: Config, sessions: Sessions, stopping: threading.Event
) -> None:
    # New images may show that a result is of the wrong patient, or soon replace it.
    other = sa.orm.aliased(Job)
    unsettled = sa.exists().where(other.study_id == Study.id, other.state.in_(ACTIVE))
    query = (
        sa.select(Result.path)
        .select_from(Delivery)
        .join(Result)
        .join(Job)
        .join(Study)
        .where(Delivery.destination == destination.name, Delivery.delivered_at.is_(None))
        .where(Delivery.due_at <= now(), ~Study.needs_job, ~unsettled)
        .where(Study.stalled.is_distinct_from(JobState.HELD))
        .order_by(Study.urgent.desc(), sa.func.coalesce(Study.priority, 0).desc())
        .order_by(Delivery.attempts, Delivery.id)
    )
    with sessions.begin() as session:
        due = list(session.scalars(query.limit(_BATCH)))
    if not due:
        return
    committing = isinstance(destination, DicomDestination) and destination.storage_commitment
    receipts = _send([config.storage.path / path for path in due], destination, config)
    stored = []
    for path, receipt in zip(due, receipts, strict=True):
        with sessions.begin() as session:
            if delivery := session.scalar(_unsent(destination, [path])):
                _record(session, delivery, receipt, config, committing=committing)
        if receipt.stored:
            stored.append(path)
        if stopping.is_set():
            return
    if isinstance(destination, DicomDestination) and committing and stored:
        _ask_commitment(stored, destination, config, sessions)


def _unsent(destination: Destination, paths: Sequence[str]) -> sa.Select[Any]:
    """By file, not by row: one that is withdrawn meanwhile gives its number to another."""
    own = sa.select(Delivery).filter_by(destination=destination.name, delivered_at=None)
    return own.join(Result).where(Result.path.in_(paths))


def record_commitment(config: Config, sessions: Sessions, event: evt.Event) -> tuple[int, None]:
    """A peer's N-EVENT-REPORT. It can speak only for what was sent to its own AE title."""
    speaker = event.assoc.remote["ae_title"]
    names = [
        to.name
        for to in config.destinations
        if isinstance(to, DicomDestination) and to.ae_title == speaker and to.storage_commitment
    ]
    waiting = sa.select(Delivery).join(Result).where(Delivery.destination.in_(names))
    waiting = waiting.where(Delivery.delivered_at.is_(None), Delivery.attempts > 0)
    with sessions.begin() as session:
        for keyword in ("ReferencedSOPSequence", "FailedSOPSequence"):
            uids = [
                text(item, "ReferencedSOPInstanceUID")
                for item in event.event_information.get(keyword, [])
            ]
            for delivery in session.scalars(waiting.where(Result.sop_instance_uid.in_(uids))).all():
                if keyword == "FailedSOPSequence":
                    _postpone(delivery, f"{speaker} refused to commit to keeping it.", config)
                else:
                    delivery.delivered_at, delivery.error = now(), None
    return 0, None


def _send(paths: Sequence[Path], destination: Destination, config: Config) -> Iterator[Receipt]:
    try:
        if isinstance(destination, WebDestination):
            return destination.peer().store(paths)
        return store(paths, destination.peer(config.listener.ae_title))
    except ConfigError as error:  # a secret or a certificate has gone since the start
        return iter([Receipt(False, str(error))] * len(paths))


def _record(
    session: Session, delivery: Delivery, receipt: Receipt, config: Config, *, committing: bool
) -> None:
    delivery.attempts += 1
    DELIVERIES.labels(delivery.destination, "stored" if receipt.stored else "failed").inc()
    if not receipt.stored:
        _postpone(delivery, receipt.remark, config)
        return
    result = delivery.result
    if committing:
        delivery.error = _UNCOMMITTED
    else:
        delivery.delivered_at, delivery.error = now(), receipt.remark
    sent = {"study_uid": result.job.study.uid, "detail": result.sop_instance_uid}
    session.add(Event(action=Action.SENT, actor=delivery.destination, **sent))
    level = logging.WARNING if receipt.remark else logging.INFO
    log.log(
        level,
        "Job %d: sent an object to %s. %s",
        result.job_id,
        delivery.destination,
        receipt.remark or "",
    )


def _postpone(delivery: Delivery, error: str | None, config: Config) -> None:
    doubled = config.scheduler.retry_seconds * 2 ** min(delivery.attempts - 1, 20)
    wait = min(doubled, _LONGEST_WAIT_SECONDS)
    delivery.error, delivery.due_at = error, now() + timedelta(seconds=wait)
    job_id = delivery.result.job_id
    log.warning("Job %d: %s Next try at %s in %g s.", job_id, error, delivery.destination, wait)


def _ask_commitment(
    stored: list[str], destination: DicomDestination, config: Config, sessions: Sessions
) -> None:
    references = [
        Reference(
            series_uid="",
            sop_class_uid=meta.MediaStorageSOPClassUID,
            sop_instance_uid=meta.MediaStorageSOPInstanceUID,
        )
        for meta in (read_file_meta_info(config.storage.path / path) for path in stored)
    ]
    problem = None
    try:
        peer = destination.peer(config.listener.ae_title)
        request_commitment(references, peer, partial(record_commitment, config, sessions))
    except (PeerError, ConfigError) as error:
        problem = str(error)
    with sessions.begin() as session:
        waiting = _unsent(destination, stored).where(Delivery.error == _UNCOMMITTED)
        for delivery in session.scalars(waiting).all():
            if problem:
                _postpone(delivery, problem, config)
            else:
                delivery.due_at = now() + timedelta(seconds=_COMMITMENT_WAIT_SECONDS)
