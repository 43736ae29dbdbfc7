"""Associations that we ask for."""

import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from lobenode.dicom_io.refusal import FailedError
from lobenode.dicom_io.transport import MAX_PDU_BYTES, tune_socket

Handlers = Sequence[tuple[evt.EventType, Callable[[evt.Event], Any]]]


class PeerError(FailedError):
    """The message says what to check, and names no patient."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Peer:
    ae_title: str
    host: str
    port: int
    calling_ae_title: str
    timeout_seconds: float = 60
    tls: ssl.SSLContext | None = None

    @contextmanager
    def association(
        self, contexts: Sequence[PresentationContext], handlers: Handlers = (), roles: Any = None
    ) -> Iterator[Association]:
        entity = AE(self.calling_ae_title)
        entity.connection_timeout = entity.acse_timeout = min(self.timeout_seconds, 15)
        entity.dimse_timeout = entity.network_timeout = self.timeout_seconds
        try:
            association = entity.associate(
                self.host,
                self.port,
                list(contexts),
                ae_title=self.ae_title,
                max_pdu=MAX_PDU_BYTES,
                ext_neg=roles,
                tls_args=(self.tls, self.host) if self.tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket, [self.timeout_seconds]), *handlers],
            )
        except OSError as error:
            raise PeerError(
                f"{self.host} cannot be reached ({error}). Check its host name."
            ) from None
        try:
            if association.is_rejected:
                raise PeerError(
                    f"{self.ae_title} rejected the association. Check its AE title, and that it "
                    f"knows {self.calling_ae_title}."
                )
            if not (association.is_established or association.rejected_contexts):
                also = ", and that each side trusts the other's certificate" if self.tls else ""
                raise PeerError(
                    f"No association with {self.host}:{self.port}. Check that {self.ae_title} is "
                    f"up{also}."
                )
            yield association
        finally:
            association.release()

    def refusals(self, contexts: Sequence[PresentationContext]) -> list[str]:
        """Asks for an echo and for each context, and says which the peer will not take."""
        with self.association([build_context(Verification), *contexts]) as association:
            refused = [
                c for c in association.rejected_contexts if c.abstract_syntax != Verification
            ]
            asked = {
                context.context_id: context for context in association.requestor.requested_contexts
            }
            return [self.not_accepted(asked[context.context_id]) for context in refused]

    def not_accepted(self, context: PresentationContext) -> str:
        name = context.abstract_syntax.name if context.abstract_syntax else ""
        syntax = context.transfer_syntax[0]
        form = f" as {syntax.name}" if syntax.is_compressed else ""
        return (
            f"{self.ae_title} does not accept {name}{form}. Enable it there, or leave it out here."
        )
