"""The sockets under pynetdicom: time limits, size limits, waiting and TLS."""

import logging
import queue
import select
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import Any

from pynetdicom import evt

from lobenode.dicom_io.refusal import MAX_FILE_BYTES

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 2**20

_CHUNK_BYTES = 2**20
_POLL_SECONDS = 0.001


def tune_socket(
    event: evt.Event, timeout_seconds: float, max_object_bytes: int = MAX_FILE_BYTES
) -> None:
    """pynetdicom leaves its sockets blocking, and buffers whatever length a peer announces."""
    connection = event.assoc.dul.socket
    if connection is None or (stream := connection.socket) is None:
        return
    stream.settimeout(timeout_seconds)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    buffered = 0

    def receive(nr_bytes: int) -> bytearray:
        nonlocal buffered
        buffered += nr_bytes
        if buffered > (max_object_bytes if event.assoc.is_established else 0) + 2 * MAX_PDU_BYTES:
            log.warning("Broke off an association that sent more than the size limit.")
            raise OSError("The peer is sending more than the limit.")
        data = bytearray()
        while len(data) < nr_bytes and (
            part := stream.recv(min(_CHUNK_BYTES, nr_bytes - len(data)))
        ):
            data += part
        return data

    def reset(_: evt.Event) -> None:
        nonlocal buffered
        buffered = 0

    connection.recv = receive  # type: ignore[method-assign]
    event.assoc.bind(evt.EVT_DIMSE_RECV, reset)


def wake_at_once(event: evt.Event) -> None:
    """pynetdicom's two threads poll, and each image would wait out several of their sleeps."""
    association, answer_due, answered = event.assoc, threading.Event(), threading.Event()
    dul, dimse = association.dul, association.dimse
    stream: Any = dul.socket and dul.socket.socket
    read, send, get = dul._is_transport_event, dul.send_pdu, dimse.get_msg

    def wait_and_read() -> bool:
        if dul.event_queue.empty():
            if answer_due.is_set():
                if answered.wait(_POLL_SECONDS):
                    answer_due.clear()
                    return False
            else:
                try:
                    select.select([stream], [], [], _POLL_SECONDS)
                except (OSError, TypeError, ValueError):  # closed
                    time.sleep(_POLL_SECONDS)
        return read()

    def expect_answer(_: evt.Event) -> None:
        answered.clear()
        answer_due.set()

    def send_and_wake(primitive: Any) -> None:
        send(primitive)
        answered.set()

    def wait_and_get(block: bool = False) -> Any:
        if block:
            return get(block)
        try:
            return dimse.msg_queue.get(timeout=5 * _POLL_SECONDS)
        except queue.Empty:
            return None, None

    association.bind(evt.EVT_DIMSE_RECV, expect_answer)
    vars(dul).update(_is_transport_event=wait_and_read, send_pdu=send_and_wake, _run_loop_delay=0)
    vars(dimse).update(get_msg=wait_and_get)


class _LazyServerContext(ssl.SSLContext):
    """pynetdicom would shake hands in its accepting thread, which one silent client could stall."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


def tls_context(
    *, server: bool, certificate: Path | None, key: Path | None, trusted: Path | None
) -> ssl.SSLContext:
    """The other side must show a certificate that `trusted`, or else the system, vouches for."""
    context = (
        _LazyServerContext(ssl.PROTOCOL_TLS_SERVER)
        if server
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    if server:
        context.num_tickets = 0
    if trusted:
        context.load_verify_locations(trusted)
    else:
        context.load_default_certs()
    if certificate:
        context.load_cert_chain(certificate, key, password="")  # never prompts
    return context
