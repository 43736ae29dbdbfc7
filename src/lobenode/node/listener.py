"""Who may connect, and what they may propose."""

import gc
import ipaddress
import logging
import threading
import time
from functools import partial
from typing import Any

import sqlalchemy as sa
from pynetdicom import AE, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from lobenode.dicom_io.sending import COMMITMENT
from lobenode.dicom_io.syntaxes import EITHER, LOSSLESS, LOSSY
from lobenode.dicom_io.transport import MAX_PDU_BYTES, tune_socket, wake_at_once
from lobenode.node.config import Config
from lobenode.node.config_section import ConfigError
from lobenode.node.database import Action, Event, Sessions
from lobenode.node.intake import Intake
from lobenode.node.metrics import ASSOCIATIONS_REJECTED
from lobenode.node.outbox import record_commitment
from lobenode.node.spool import Spool

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REJECTIONS_RECORDED = 1
_SECONDS_BETWEEN_COLLECTIONS = 15


class _Server(ThreadedAssociationServer):
    request_queue_size = 128
    _collected_at = 0.0

    def service_actions(self) -> None:
        """Ended associations are cycles. pynetdicom collects them at a rate that callers set."""
        if time.monotonic() - self._collected_at > _SECONDS_BETWEEN_COLLECTIONS:
            gc.collect()
            self._collected_at = time.monotonic()


class Listener:
    def __init__(self, config: Config, spool: Spool, sessions: Sessions) -> None:
        self._settings = settings = config.listener
        self._sessions, self._last_rejection = sessions, -float("inf")
        # A PACS routes whole studies, private SOP classes and all, and stops at a refusal.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        _config.LOG_HANDLER_LEVEL = "none"
        self._entity = entity = AE(settings.ae_title)
        entity.add_supported_context(Verification)
        entity.add_supported_context(COMMITMENT, scu_role=False, scp_role=True)
        entity.require_called_aet = True
        entity.require_calling_aet = list(settings.allowed_callers)
        entity.maximum_associations = settings.max_associations
        entity.maximum_pdu_size = MAX_PDU_BYTES
        entity.network_timeout = settings.idle_seconds
        entity.acse_timeout = min(settings.idle_seconds, 15)
        limits = [settings.idle_seconds, settings.max_object_mb * 2**20]
        try:
            server = entity.make_server(
                (settings.host, settings.port),
                ssl_context=settings.tls.context(server=True) if settings.tls else None,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, tune_socket, limits),
                    (evt.EVT_CONN_CLOSE, _free_place),
                    (evt.EVT_REQUESTED, _prefer_lossless),
                    (evt.EVT_ACCEPTED, wake_at_once),
                    (evt.EVT_REJECTED, self._on_rejection),
                    (evt.EVT_C_STORE, Intake(config, spool, sessions).store),
                    (evt.EVT_N_EVENT_REPORT, partial(record_commitment, config, sessions)),
                ],
                server_class=_Server,
            )
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Change "
                "listener.host or listener.port, or stop what is using them."
            ) from None
        server.verify_request = self._admits  # type: ignore[method-assign]
        entity._servers.append(server)  # as start_server does
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        self.port: int = server.server_address[1]

    def stop(self) -> None:
        self._entity.shutdown()

    def _admits(self, request: Any, client_address: Any) -> bool:
        """Before a byte is read, so that strangers cannot fill the places of those we know."""
        address = ipaddress.ip_address(client_address[0])
        address = getattr(address, "ipv4_mapped", None) or address
        networks = self._settings.allowed_addresses
        if networks and not any(address in network for network in networks):
            self._rejected(str(address), "Its address is not in listener.allowed_addresses.")
            return False
        # Those just over the limit are told so by pynetdicom; a flood costs no thread.
        return len(self._entity.active_associations) < 2 * self._settings.max_associations + 8

    def _on_rejection(self, event: evt.Event) -> None:
        if (request := event.assoc.requestor.primitive) is not None:
            self._rejected(
                f"{request.calling_ae_title!r} at {event.assoc.requestor.address}",
                f"It called {request.called_ae_title!r}. Check listener.ae_title, allowed_callers "
                "and max_associations.",
            )

    def _rejected(self, who: str, why: str) -> None:
        ASSOCIATIONS_REJECTED.inc()
        if time.monotonic() - self._last_rejection < _SECONDS_BETWEEN_REJECTIONS_RECORDED:
            return
        self._last_rejection = time.monotonic()
        log.warning("Rejected %s. %s", who, why)
        try:
            with self._sessions.begin() as session:
                session.add(Event(action=Action.REJECTED, actor=who, detail=why))
        except sa.exc.SQLAlchemyError:
            log.error("The rejection could not be written to the audit trail.")


def _free_place(event: evt.Event) -> None:
    """A health check that connects and leaves would hold a place until the ACSE timeout."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def _prefer_lossless(event: evt.Event) -> None:
    """pynetdicom takes the first syntax proposed; a lossy one would have the sender degrade it."""
    for context in event.assoc.requestor.requested_contexts:
        context.transfer_syntax.sort(
            key=lambda s: (s not in LOSSLESS, s not in EITHER, s not in LOSSY)
        )
