"""Keeps an object that has arrived. Success is answered only once it is on disk and recorded."""

import io
import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.association import Association
from sqlalchemy.orm import Session

from lobenode.dicom_io.headers import require_modest_inflation, text
from lobenode.dicom_io.seg_format import SEG_CLASSES
from lobenode.dicom_io.selection import PATIENT_KEYWORDS, find_word
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.node.config import Config, Route
from lobenode.node.database import Action, Base, Event, Result, Sessions, Study, now
from lobenode.node.metrics import OBJECTS_RECEIVED
from lobenode.node.spool import Spool, digest
from lobenode.node.study_labels import study_labels
from lobenode.reports.linking import patient_key
from lobenode.reports.sources import patient_of, stated, study_of

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_OUT_OF_RESOURCES = 0xA700
_CANNOT_UNDERSTAND = 0xC000
_LONGEST_UID = 128  # twice what DICOM allows


@dataclass(frozen=True, slots=True, kw_only=True)
class _Arrival:
    study_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    route: Route | None
    image_digest: str | None = None
    patient_digest: str | None = None
    patient_key: str | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    routed: bool = False
    """A CT image from a DICOM peer, who will expect the results."""


class Intake:
    def __init__(self, config: Config, spool: Spool, sessions: Sessions) -> None:
        self._config, self._spool, self._sessions = config, spool, sessions
        self._audited: WeakKeyDictionary[Association, set[str]] = WeakKeyDictionary()

    def store(self, event: evt.Event) -> int:
        status = self._store(event)
        OBJECTS_RECEIVED.labels("stored" if status == _SUCCESS else "refused").inc()
        return status

    def store_upload(self, dataset: Dataset, content: bytes) -> bool:
        uids = (text(dataset, "SOPClassUID"), text(dataset, "SOPInstanceUID"))
        try:
            arrival = self._arrival(dataset, *uids, None)
        except ValueError:
            return False
        return self._keep(arrival, content, None) == _SUCCESS

    def _store(self, event: evt.Event) -> int:
        sender, meta = event.assoc.remote, event.file_meta
        try:
            if meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian:
                require_modest_inflation(io.BytesIO(event.encoded_dataset(include_meta=False)))
            uids = (str(meta.MediaStorageSOPClassUID), str(meta.MediaStorageSOPInstanceUID))
            arrival = self._arrival(event.dataset, *uids, sender["ae_title"])
        except Exception:  # pydicom raises errors of many kinds on damaged data
            log.warning("Refused an object that cannot be parsed, or CT without a study UID.")
            return _CANNOT_UNDERSTAND
        audited = self._audited.setdefault(event.assoc, set())
        actor = f"{sender['ae_title']} at {sender['address']}"
        status = self._keep(
            arrival, event.encoded_dataset(), None if arrival.study_uid in audited else actor
        )
        if status == _SUCCESS:
            audited.add(arrival.study_uid)
        return status

    def _keep(self, arrival: _Arrival, content: bytes, actor: str | None) -> int:
        """With an actor, it enters the audit trail."""
        try:
            if self._spool.free_bytes() < self._config.storage.min_free_gb * 1e9:
                log.error("Refused an object: the disk has less free than storage.min_free_gb.")
                return _OUT_OF_RESOURCES
            if arrival.sop_class_uid not in CT_CLASSES and self._is_ours(arrival):
                return _SUCCESS
            with self._spool.locked(deleting=False):
                path = self._spool.write(arrival.study_uid, content)
                with self._sessions.begin() as session:
                    _record(session, arrival, path)
                    if actor:
                        session.add(
                            Event(action=Action.RECEIVED, study_uid=arrival.study_uid, actor=actor)
                        )
        except (OSError, sa.exc.SQLAlchemyError) as error:
            log.error("Refused an object, since it could not be stored: %s", error)
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def _is_ours(self, arrival: _Arrival) -> bool:
        with self._sessions.begin() as session:
            ours = sa.select(Result.id).filter_by(sop_instance_uid=arrival.sop_instance_uid)
            return session.scalar(ours.limit(1)) is not None

    def _arrival(
        self, dataset: Dataset, sop_class_uid: str, sop_instance_uid: str, caller: str | None
    ) -> _Arrival:
        """`caller` is None for an upload."""
        uids: dict[str, Any] = {
            "study_uid": text(dataset, "StudyInstanceUID"),
            "sop_class_uid": sop_class_uid,
            "sop_instance_uid": sop_instance_uid,
        }
        if not all(value.isprintable() and len(value) <= _LONGEST_UID for value in uids.values()):
            raise ValueError("A UID is no UID.")
        route = self._route(dataset, caller)
        if uids["sop_class_uid"] not in CT_CLASSES:
            return _Arrival(**uids, route=route)
        if not uids["study_uid"]:
            raise ValueError("CT must have a StudyInstanceUID.")
        patient, description = patient_of(dataset), stated(dataset, "StudyDescription")
        position = text(dataset, "ImagePositionPatient").encode(errors="replace")
        return _Arrival(
            **uids,
            route=route,
            image_digest=digest(position + b"%d" % zlib.crc32(dataset.get("PixelData") or b"")),
            patient_digest=digest(ascii([text(dataset, key) for key in PATIENT_KEYWORDS]).encode()),
            patient_key=patient_key(patient),
            labels=study_labels(patient, study_of(dataset), description),
            routed=caller is not None,
        )

    def _route(self, dataset: Dataset, calling_ae_title: str | None) -> Route | None:
        def matches(route: Route) -> bool:
            if route.calling_ae_title not in (None, calling_ae_title):
                return False
            descriptions = (text(dataset, key) for key in ("StudyDescription", "SeriesDescription"))
            return not route.description or any(
                find_word([route.description], words[:1000]) for words in descriptions
            )

        return max(filter(matches, self._config.routes), key=lambda r: r.priority, default=None)


# Built once and without the ORM, which would take as long over an image as the disk does.
_STUDIES, _INSTANCES = (Base.metadata.tables[name] for name in ("study", "instance"))
_KNOWN = (
    sa.select(_STUDIES.c.id, _STUDIES.c.priority, _STUDIES.c.withheld)
    .add_columns(_INSTANCES.c.id, _INSTANCES.c.path)
    .outerjoin(
        _INSTANCES,
        (_INSTANCES.c.study_id == _STUDIES.c.id)
        & (_INSTANCES.c.sop_instance_uid == sa.bindparam("sop_instance_uid")),
    )
    .where(_STUDIES.c.uid == sa.bindparam("study_uid"))
)
# The same image under other details is a correction, even if it has a new UID.
_DELETE_CORRECTED = _INSTANCES.delete().where(
    *(_INSTANCES.c[key] == sa.bindparam(key) for key in ("study_id", "image_digest")),
    *(_INSTANCES.c[key] != sa.bindparam(key) for key in ("patient_digest", "sop_instance_uid")),
)
_UPDATE_STUDY, _UPDATE_INSTANCE = (
    table.update().where(table.c.id == sa.bindparam("key")) for table in (_STUDIES, _INSTANCES)
)
_INSERT_INSTANCE = _INSTANCES.insert()


def _record(session: Session, arrival: _Arrival, path: str) -> None:
    connection = session.connection()
    uids = {"study_uid": arrival.study_uid, "sop_instance_uid": arrival.sop_instance_uid}
    if (known := connection.execute(_KNOWN, uids).first()) is None:
        session.add(Study(uid=arrival.study_uid, last_arrival=now(), needs_job=False))
        session.flush()
        known = connection.execute(_KNOWN, uids).one()
        log.info("Study %d: receiving.", known[0])
    study_id, priority, withheld, instance_id, old_path = known

    instance = {
        "study_id": study_id,
        "sop_instance_uid": arrival.sop_instance_uid,
        "image_digest": arrival.image_digest,
        "patient_digest": arrival.patient_digest,
    }
    if arrival.image_digest:
        connection.execute(_DELETE_CORRECTED, instance)
    instance |= {"sop_class_uid": arrival.sop_class_uid, "path": path}
    if instance_id is None:
        connection.execute(_INSERT_INSTANCE, instance)
    else:
        connection.execute(_UPDATE_INSTANCE, instance | {"key": instance_id})

    study = {"key": study_id, "last_arrival": now(), "has_files": True, **arrival.labels}
    if old_path != path and arrival.sop_class_uid in (*CT_CLASSES, *SEG_CLASSES):
        study["needs_job"] = True
    if arrival.patient_key:
        study["patient_key"] = arrival.patient_key
    if arrival.routed:
        study["uploaded"] = False
    if (route := arrival.route) and (priority is None or route.priority > priority):
        study |= {"priority": route.priority, "destinations": list(route.destinations) or None}
    connection.execute(_UPDATE_STUDY, study)
    if arrival.routed and withheld:
        session.get_one(Study, study_id).release(session)
