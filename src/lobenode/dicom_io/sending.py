"""C-STORE to another node."""

import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category


@dataclass(frozen=True, slots=True, kw_only=True)
class Peer:
    ae_title: str
    host: str
    port: int
    timeout_seconds: float = 60


def store(paths: Sequence[Path], peer: Peer, *, calling_ae_title: str) -> Iterator[str | None]:
    """Sends uncompressed files on one association. Yields None for each stored, else why not."""
    entity = AE(calling_ae_title)
    entity.connection_timeout = entity.acse_timeout = min(peer.timeout_seconds, 15)
    entity.dimse_timeout = entity.network_timeout = peer.timeout_seconds
    sop_classes = [read_file_meta_info(path).MediaStorageSOPClassUID for path in paths]
    for sop_class in dict.fromkeys(sop_classes):
        entity.add_requested_context(
            sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
        )
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket, [peer.timeout_seconds])],
        )
    except OSError as error:
        yield from [f"{peer.host} cannot be reached ({error}). Check its host name."] * len(paths)
        return
    try:
        for path, sop_class in zip(paths, sop_classes, strict=True):
            yield _store_one(association, path, sop_class, peer)
    finally:
        association.release()


def tune_socket(event: evt.Event, timeout_seconds: float) -> None:
    """pynetdicom leaves its sockets blocking, so a peer that stalls would hold us for ever."""
    connection = event.assoc.dul.socket
    if connection is not None and connection.socket is not None:
        connection.socket.settimeout(timeout_seconds)
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _store_one(association: Association, path: Path, sop_class: uid.UID, peer: Peer) -> str | None:
    if association.is_rejected:
        return (
            f"{peer.ae_title} rejected the association. Check its AE title, and that it knows "
            f"{association.ae.ae_title}."
        )
    if any(context.abstract_syntax == sop_class for context in association.rejected_contexts):
        return f"{peer.ae_title} does not accept {sop_class.name}. Enable that SOP class there."
    if not association.is_established:
        return f"No association with {peer.host}:{peer.port}. Check that {peer.ae_title} is up."
    try:
        status = association.send_c_store(pydicom.dcmread(path)).get("Status")
    except Exception as error:  # one damaged file must not hold up the others
        return f"{path.name} could not be sent ({type(error).__name__})."
    if status is None:
        return f"{peer.ae_title} broke off or did not answer in {peer.timeout_seconds:g} s."
    if code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
        return f"{peer.ae_title} answered status 0x{status:04X}. See its log."
    return None
