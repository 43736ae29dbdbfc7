"""C-STORE to another node, and asking it to commit to what it has stored."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from lobenode.dicom_io.peer import Peer, PeerError
from lobenode.dicom_io.reference import Reference

COMMITMENT = uid.UID("1.2.840.10008.1.20.1")

_COMMITMENT_INSTANCE = "1.2.840.10008.1.20.1.1"
_NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


@dataclass(frozen=True, slots=True)
class Receipt:
    stored: bool
    remark: str | None = None
    """Why not; or the warning that it was stored with."""


def storage_context(sop_class: str, syntax: uid.UID) -> PresentationContext:
    others = [] if syntax.is_compressed else [other for other in _NATIVE if other != syntax]
    return build_context(sop_class, [syntax, *others])


def commitment_context() -> PresentationContext:
    return build_context(COMMITMENT, uid.ImplicitVRLittleEndian)


def store(paths: Sequence[Path], peer: Peer) -> Iterator[Receipt]:
    """One for each file, on as few associations as the peer allows."""
    kinds = [_kind(path) for path in paths]
    contexts = {kind: storage_context(*kind) for kind in kinds if kind}
    if not contexts:
        yield from map(damaged, paths)
        return
    waiting = deque(zip(paths, kinds, strict=True))
    try:
        while waiting:  # a peer that breaks off at one object may still take the others
            with peer.association(list(contexts.values())) as association:
                while waiting:
                    path, kind = waiting.popleft()
                    yield (
                        _store_one(association, path, contexts[kind], peer)
                        if kind
                        else damaged(path)
                    )
                    if association.accepted_contexts and not association.is_established:
                        break
    except PeerError as error:
        yield from [Receipt(False, str(error))] * len(waiting)


def damaged(path: Path) -> Receipt:
    return Receipt(False, f"{path.name} is missing or damaged in storage.")


def request_commitment(
    references: Sequence[Reference], peer: Peer, on_report: Callable[[evt.Event], tuple[int, None]]
) -> None:
    """The answer comes later, usually on an association of the peer's to our listener."""
    request = Dataset()
    request.TransactionUID, request.ReferencedSOPSequence = uid.generate_uid(), []
    for reference in references:
        item = Dataset()
        item.ReferencedSOPClassUID = reference.sop_class_uid
        item.ReferencedSOPInstanceUID = reference.sop_instance_uid
        request.ReferencedSOPSequence.append(item)
    context = commitment_context()
    with peer.association([context], [(evt.EVT_N_EVENT_REPORT, on_report)]) as association:
        if not association.is_established:
            raise PeerError(peer.not_accepted(context))
        status, _ = association.send_n_action(request, 1, COMMITMENT, _COMMITMENT_INSTANCE)
        if status.get("Status") != 0:
            raise PeerError(f"{peer.ae_title} did not take the request for Storage Commitment.")


def _kind(path: Path) -> tuple[str, uid.UID] | None:
    try:
        meta = read_file_meta_info(path)
        return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID
    except Exception:  # one damaged file must not hold up the others
        return None


def _store_one(
    association: Association, path: Path, context: PresentationContext, peer: Peer
) -> Receipt:
    if not any(
        accepted.abstract_syntax == context.abstract_syntax
        and accepted.transfer_syntax[0] in context.transfer_syntax
        for accepted in association.accepted_contexts
    ):
        return Receipt(False, peer.not_accepted(context))
    try:
        dataset = pydicom.dcmread(path)
        status = (
            association.send_c_store(dataset).get("Status") if association.is_established else None
        )
    except Exception as error:
        return Receipt(False, f"{path.name} could not be sent ({type(error).__name__}).")
    if status is None:
        association.abort()
        return Receipt(
            False, f"{peer.ae_title} broke off or did not answer in {peer.timeout_seconds:g} s."
        )
    if (category := code_to_category(status)) == STATUS_SUCCESS:
        return Receipt(True)
    if category == STATUS_WARNING:
        return Receipt(True, f"{peer.ae_title} stored it with warning 0x{status:04X}.")
    return Receipt(False, f"{peer.ae_title} answered status 0x{status:04X}. See its log.")
