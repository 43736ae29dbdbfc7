"""STOW-RS."""

import http.client
import json
import secrets
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from lobenode.dicom_io.peer import PeerError
from lobenode.dicom_io.sending import Receipt, damaged

_FAILED_SEQUENCE, _STORED_SEQUENCE = "00081198", "00081199"
_MAX_ANSWER_BYTES = 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class WebPeer:
    """http.client, since it follows no redirect and uses no proxy: only `url` is ever contacted."""

    url: str
    authorization: str | None = None
    timeout_seconds: float = 60
    tls: ssl.SSLContext | None = None

    def store(self, paths: Sequence[Path]) -> Iterator[Receipt]:
        for path in paths:
            try:
                yield self._store_one(path.read_bytes())
            except OSError:
                yield damaged(path)
            except PeerError as error:
                yield Receipt(False, str(error))

    def require_answer(self) -> None:
        """A server that only stores need not know the query: any answer but a refusal will do."""
        self._request("GET", "/studies?limit=1&StudyInstanceUID=1.2.3", None, {})

    def _store_one(self, content: bytes) -> Receipt:
        boundary = secrets.token_hex(16)
        body = [
            f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode(),
            content,
            f"\r\n--{boundary}--\r\n".encode(),
        ]
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Content-Length": str(sum(map(len, body))),
        }
        status, answer = self._request("POST", "/studies", body, headers)
        if status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            return Receipt(False, f"{self.url} answered HTTP {status}. See its log.")
        try:
            listed = json.loads(answer)
            stored = listed[_STORED_SEQUENCE]["Value"] and not listed.get(_FAILED_SEQUENCE, {}).get(
                "Value"
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            stored = False
        if not stored:
            return Receipt(False, f"{self.url} did not list the object as stored. Check the URL.")
        return Receipt(True, f"{self.url} stored it with a warning." if status != 200 else None)

    def _request(
        self, method: str, resource: str, body: list[bytes] | None, headers: dict[str, str]
    ) -> tuple[int, bytes]:
        parts, seconds = urlsplit(self.url), self.timeout_seconds
        connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=seconds, context=self.tls)
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=seconds)
        )
        headers = headers | {"Accept": "application/dicom+json"}
        if self.authorization:
            headers["Authorization"] = self.authorization
        try:
            connection.request(method, parts.path.rstrip("/") + resource, body, headers)
            response = connection.getresponse()
            if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise PeerError(f"{self.url} refused us (HTTP {response.status}). Check the login.")
            return response.status, response.read(_MAX_ANSWER_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise PeerError(f"No answer from {self.url} ({error}). Check that it is up.") from None
        except ValueError:  # its message would quote the secret
            raise PeerError("The login holds characters that no HTTP header can.") from None
        finally:
            connection.close()
