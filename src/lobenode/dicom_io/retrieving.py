"""C-FIND, C-MOVE and C-GET at the level of a study."""

from collections.abc import Callable, Iterable

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from lobenode.dicom_io.headers import text
from lobenode.dicom_io.peer import Peer, PeerError
from lobenode.dicom_io.seg_format import SEG_CLASSES
from lobenode.dicom_io.slices import CT_CLASSES
from lobenode.dicom_io.syntaxes import EITHER, LOSSLESS, LOSSY

_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{n}" for n in (1, 2, 3))
_PENDING = (0xFF00, 0xFF01)
_SOME_FAILED = 0xB000
_UNKNOWN_DESTINATION = 0xA801
_MOST_MATCHES = 100


def find_studies(peer: Peer, keyword: str, value: str) -> list[str]:
    """The UIDs of the studies in which the attribute is exactly that."""
    query = _study_level("")
    setattr(query, keyword, value)
    found = []
    with peer.association([context := build_context(_FIND)]) as association:
        _require(association, context, peer)
        for count, (status, match) in enumerate(association.send_c_find(query, _FIND)):
            if count > _MOST_MATCHES:
                association.abort()
                raise PeerError(f"{peer.ae_title} ignores the query, or finds too many studies.")
            if status.get("Status") not in (0, *_PENDING):
                raise PeerError(f"{peer.ae_title} did not finish the query. See its log.")
            if match is not None and text(match, keyword).strip() == value:
                found.append(text(match, "StudyInstanceUID"))
    return list(dict.fromkeys(found))


def move_study(peer: Peer, study_uid: str) -> tuple[int, int]:
    """To our listener. Gives how many objects came and how many did not."""
    with peer.association([context := build_context(_MOVE)]) as association:
        _require(association, context, peer)
        query = _study_level(study_uid)
        return _counts(association.send_c_move(query, peer.calling_ae_title, _MOVE), peer)


def get_study(peer: Peer, study_uid: str, on_store: Callable[[evt.Event], int]) -> tuple[int, int]:
    classes = (*CT_CLASSES, *SEG_CLASSES)
    stores = [
        build_context(kind, syntax) for kind in classes for syntax in (*LOSSLESS, *EITHER, *LOSSY)
    ]
    # Some archives fail the whole retrieval at the first object that has no context.
    others = (
        uid.SecondaryCaptureImageStorage,
        uid.EncapsulatedPDFStorage,
        uid.BasicTextSRStorage,
        uid.EnhancedSRStorage,
        uid.ComprehensiveSRStorage,
        uid.Comprehensive3DSRStorage,
        uid.XRayRadiationDoseSRStorage,
        uid.KeyObjectSelectionDocumentStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        uid.RTStructureSetStorage,
        uid.RawDataStorage,
    )
    stores += [build_context(kind) for kind in others]
    roles = [build_role(kind, scp_role=True) for kind in (*classes, *others)]
    context = build_context(_GET)
    with peer.association([context, *stores], [(evt.EVT_C_STORE, on_store)], roles) as association:
        _require(association, context, peer)
        return _counts(association.send_c_get(_study_level(study_uid), _GET), peer)


def _study_level(study_uid: str) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = "STUDY"
    query.StudyInstanceUID = study_uid
    return query


def _require(association: Association, context: PresentationContext, peer: Peer) -> None:
    if all(c.abstract_syntax != context.abstract_syntax for c in association.accepted_contexts):
        raise PeerError(peer.not_accepted(context))


def _counts(responses: Iterable[tuple[Dataset, Dataset | None]], peer: Peer) -> tuple[int, int]:
    *_, (status, _) = responses
    if (code := status.get("Status")) == _UNKNOWN_DESTINATION:
        raise PeerError(
            f"{peer.ae_title} does not know {peer.calling_ae_title}. Add the node there."
        )
    if code not in (0, _SOME_FAILED):
        answer = "broke off" if code is None else f"answered status 0x{code:04X}"
        raise PeerError(f"{peer.ae_title} {answer}. Check that it can reach the node, and its log.")
    counts = (
        status.get(f"NumberOf{kind}Suboperations") or 0
        for kind in ("Completed", "Warning", "Failed")
    )
    completed, warned, failed = counts
    return completed + warned, failed
