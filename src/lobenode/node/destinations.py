"""The peers in config.yaml, and how to reach them."""

import base64
import ipaddress
import ssl
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from lobenode.node.config_section import (
    AeTitle,
    ConfigError,
    Name,
    RelativePath,
    Seconds,
    Secret,
    Section,
)
from lobenode.node.output_style import OutputStyle

if TYPE_CHECKING:
    from lobenode.dicom_io.dicomweb import WebPeer
    from lobenode.dicom_io.peer import Peer


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Tls(Section):
    certificate: RelativePath | None = None
    key: RelativePath | None = None
    trusted: RelativePath | None = None

    @property
    def mutual(self) -> bool:
        return bool(self.certificate and self.key and self.trusted)

    def context(self, *, server: bool = False) -> ssl.SSLContext:
        from lobenode.dicom_io.transport import tls_context

        try:
            return tls_context(server=server, **dict(self))
        except OSError as error:
            files = ", ".join(str(path) for _, path in self if path)
            raise ConfigError(
                f"The TLS files cannot be used ({error.strerror}): {files}. They must be readable "
                "PEM, and the key must be the certificate's and have no password."
            ) from None


class Source(Section):
    """An archive to pull from."""

    name: Name
    ae_title: AeTitle
    host: Name
    port: int = Field(ge=1, le=65535)
    timeout_seconds: Seconds = 60
    tls: Tls | None = None

    def peer(self, calling_ae_title: str) -> "Peer":
        from lobenode.dicom_io.peer import Peer

        return Peer(
            ae_title=self.ae_title,
            host=self.host,
            port=self.port,
            calling_ae_title=calling_ae_title,
            timeout_seconds=self.timeout_seconds,
            tls=self.tls.context() if self.tls else None,
        )


class DicomDestination(Source, OutputStyle):
    storage_commitment: bool = False


class WebDestination(OutputStyle):
    name: Name
    url: str
    username: Name | None = None
    password: Secret | None = None
    token: Secret | None = None
    timeout_seconds: Seconds = 60
    tls: Tls | None = None

    @model_validator(mode="after")
    def _sound(self) -> Self:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise ValueError("url must be the DICOMweb root, as https://pacs/dicom-web")
        if parts.username or parts.port == 0:
            raise ValueError("url must hold no login; give username and password")
        if bool(self.username) != bool(self.password) or (self.password and self.token):
            raise ValueError("give username and password, or token")
        if parts.scheme == "http" and self.tls:
            raise ValueError("with tls, url must begin with https")
        if (
            parts.scheme == "http"
            and (self.password or self.token)
            and not is_loopback(parts.hostname)
        ):
            raise ValueError("a login is sent only over https")
        return self

    def peer(self) -> "WebPeer":
        from lobenode.dicom_io.dicomweb import WebPeer

        authorization = f"Bearer {self.token.read()}" if self.token else None
        if self.password:
            login = f"{self.username}:{self.password.read()}"
            authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        return WebPeer(
            url=self.url,
            authorization=authorization,
            timeout_seconds=self.timeout_seconds,
            tls=self.tls.context() if self.tls else None,
        )
