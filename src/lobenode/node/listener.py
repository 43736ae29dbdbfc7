"""C-ECHO and C-STORE. Success is answered only once the object is on disk and recorded."""

import logging

import sqlalchemy as sa
from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from lobenode.dicom_io.headers import text
from lobenode.dicom_io.sending import tune_socket
from lobenode.dicom_io.stack import CT_CLASSES
from lobenode.node.config import ConfigError, ListenerConfig
from lobenode.node.database import Instance, Sessions, Study, now
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_OUT_OF_RESOURCES = 0xA700
_CANNOT_UNDERSTAND = 0xC000
_IDLE_SECONDS = 120
_MAX_PDU_BYTES = 2**20
_LOSSLESS = (
    *uid.UncompressedTransferSyntaxes,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)


class Listener:
    def __init__(self, config: ListenerConfig, spool: Spool, sessions: Sessions) -> None:
        self._spool, self._sessions = spool, sessions
        # A PACS routes whole studies, private SOP classes and all, and stops at a refusal.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        _config.LOG_HANDLER_LEVEL = "none"
        self._entity = AE(config.ae_title)
        self._entity.add_supported_context(Verification)
        self._entity.require_called_aet = True
        self._entity.require_calling_aet = list(config.allowed_callers)
        self._entity.maximum_associations = config.max_associations
        self._entity.maximum_pdu_size = _MAX_PDU_BYTES
        self._entity.network_timeout = _IDLE_SECONDS
        try:
            server = self._entity.start_server(
                (config.host, config.port),
                block=False,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, tune_socket, [_IDLE_SECONDS]),
                    (evt.EVT_REQUESTED, _prefer_lossless),
                    (evt.EVT_REJECTED, _log_rejection),
                    (evt.EVT_C_STORE, self._store),
                ],
            )
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {config.host}:{config.port}: {error.strerror}. Change "
                "listener.host or listener.port, or stop what is using them."
            ) from None
        self.port = server.server_address[1] if server else config.port

    def stop(self) -> None:
        self._entity.shutdown()

    def _store(self, event: evt.Event) -> int:
        meta = event.file_meta
        sop_class_uid = str(meta.MediaStorageSOPClassUID)
        try:
            study_uid = text(event.dataset, "StudyInstanceUID")
        except Exception:  # pydicom raises errors of many kinds on damaged data
            log.warning("Refused an object that cannot be parsed.")
            return _CANNOT_UNDERSTAND
        if sop_class_uid in CT_CLASSES and not study_uid:
            log.warning("Refused a CT image without a StudyInstanceUID.")
            return _CANNOT_UNDERSTAND
        try:
            path = self._spool.write(study_uid, event.encoded_dataset())
            self._record(study_uid, str(meta.MediaStorageSOPInstanceUID), sop_class_uid, path)
        except (OSError, sa.exc.OperationalError) as error:
            log.error("Refused an object, since it could not be stored: %s", error)
            return _OUT_OF_RESOURCES
        return _SUCCESS

    def _record(self, study_uid: str, sop_instance_uid: str, sop_class_uid: str, path: str) -> None:
        with self._sessions.begin() as session:
            study = session.scalar(sa.select(Study).filter_by(uid=study_uid))
            if study is None:
                study = Study(uid=study_uid, last_arrival=now(), needs_job=True)
                session.add(study)
                session.flush()
                log.info("Study %d: receiving.", study.id)
            key = {"study_id": study.id, "sop_instance_uid": sop_instance_uid}
            instance = session.scalar(sa.select(Instance).filter_by(**key)) or Instance(**key)
            # Other objects, our own results routed back among them, start nothing.
            if sop_class_uid in CT_CLASSES and instance.path != path:
                study.needs_job = True
            instance.sop_class_uid, instance.path = sop_class_uid, path
            study.last_arrival = now()
            session.add(instance)


def _prefer_lossless(event: evt.Event) -> None:
    """pynetdicom takes the first syntax proposed; a lossy one would have the sender degrade it."""
    for context in event.assoc.requestor.requested_contexts:
        context.transfer_syntax.sort(key=lambda syntax: syntax not in _LOSSLESS)


def _log_rejection(event: evt.Event) -> None:
    request = event.assoc.requestor.primitive
    if request is not None:
        log.warning(
            "Rejected an association from %r at %s to %r. Check listener.ae_title, "
            "allowed_callers and max_associations.",
            request.calling_ae_title,
            event.assoc.requestor.address,
            request.called_ae_title,
        )
