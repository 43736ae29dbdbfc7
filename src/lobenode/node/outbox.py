"""Sends results that are due, and keeps those that did not arrive for another try."""

import logging
import threading
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info

from lobenode.dicom_io.sending import Peer, store
from lobenode.node.config import Config, Destination
from lobenode.node.database import Delivery, Result, Sessions, now

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 900
_BATCH = 20


def deliver_due(
    destination: Destination, config: Config, sessions: Sessions, stopping: threading.Event
) -> None:
    with sessions.begin() as session:
        query = sa.select(Delivery.id, Result.path).join(Result)
        query = query.where(
            Delivery.destination == destination.name,
            Delivery.delivered_at.is_(None),
            Delivery.due_at <= now(),
        )
        rows = session.execute(query.order_by(Delivery.attempts, Delivery.id).limit(_BATCH)).all()

    due: dict[int, Path] = {}
    for delivery_id, name in rows:
        try:
            read_file_meta_info(config.storage.path / name)
        except (OSError, InvalidDicomError):
            _record(delivery_id, f"{name} is missing or damaged in storage.", config, sessions)
        else:
            due[delivery_id] = config.storage.path / name
    if not due:
        return
    peer = Peer(**destination.model_dump(exclude={"name"}))
    errors = store(list(due.values()), peer, calling_ae_title=config.listener.ae_title)
    for delivery_id, error in zip(due, errors, strict=True):
        _record(delivery_id, error, config, sessions)
        if stopping.is_set():
            return


def _record(delivery_id: int, error: str | None, config: Config, sessions: Sessions) -> None:
    with sessions.begin() as session:
        delivery = session.get_one(Delivery, delivery_id)
        delivery.attempts += 1
        delivery.error = error
        job_id, destination = delivery.result.job_id, delivery.destination
        if error is None:
            delivery.delivered_at = now()
            log.info("Job %d: an object was delivered to %s.", job_id, destination)
        else:
            doubled = config.scheduler.retry_seconds * 2 ** min(delivery.attempts - 1, 20)
            wait = min(doubled, _LONGEST_WAIT_SECONDS)
            delivery.due_at = now() + timedelta(seconds=wait)
            log.warning("Job %d: %s Next try at %s in %g s.", job_id, error, destination, wait)
