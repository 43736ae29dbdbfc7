"""Puts the console together, and serves it from a thread of the node."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from lobenode import __version__
from lobenode.dicom_io.refusal import DeclinedError, FailedError
from lobenode.node.config import ConsoleConfig
from lobenode.node.config_section import ConfigError
from lobenode.node.console import (
    access,
    matching_api,
    matching_pages,
    monitoring,
    node_api,
    pages,
    study_api,
)
from lobenode.node.console.rendering import page
from lobenode.node.typed_values import problems_of
from lobenode.reports.predicted_tlc import NoPredictionError

log = logging.getLogger(__name__)

_CODES = {
    ConfigError: 400,
    DeclinedError: 400,
    NoPredictionError: 400,
    FailedError: 502,
    OSError: 507,
}
_NEEDS_TLS = "Off loopback the console needs console.tls. Only /health and /metrics are served."


def console_app(node: access.Node) -> FastAPI:
    settings = node.config.console
    app = FastAPI(
        title="lobenode",
        version=__version__,
        openapi_url="/api/openapi.json" if settings.private else None,
        docs_url=None,
        redoc_url=None,
    )
    app.state.node = node
    app.include_router(monitoring.router)
    if not settings.private:
        log.warning(_NEEDS_TLS)
        app.add_exception_handler(404, lambda *_: JSONResponse({"detail": _NEEDS_TLS}, 403))
        return app
    for part in (node_api, study_api, matching_api, pages, matching_pages):
        app.include_router(part.router)
    app.middleware("http")(access.gate)
    for kind in (*_CODES, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explained)
    return app


@contextmanager
def serving(node: access.Node) -> Iterator[str | None]:
    """Yields its URL, or None if the default port is taken."""
    settings = node.config.console
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listening = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        problem = f"Cannot serve on {settings.host}:{settings.port}: {error.strerror}."
        if settings.model_fields_set:
            raise ConfigError(f"{problem} Change console.host or console.port.") from None
        log.warning(
            "%s There is no console, /health or /metrics until console.port is set.", problem
        )
        yield None
        return
    with listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            console_app(node),
            log_config=None,
            access_log=False,  # a search holds a patient's name
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=2,
        )
        config.load()
        config.ssl = tls_context(settings)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            yield f"{'https' if settings.tls else 'http'}://{host}:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(5)


def tls_context(settings: ConsoleConfig) -> ssl.SSLContext | None:
    if (tls := settings.tls) is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")  # never prompts
    except OSError as error:
        raise ConfigError(
            f"The files of console.tls cannot be used ({error.strerror}). They must be readable "
            "PEM, and the key must be the certificate's and have no password."
        ) from None
    return context


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code, problem = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        code, problem = 422, problems_of(error.errors())
    else:
        code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
        problem = f"On the node: {error.strerror}." if isinstance(error, OSError) else str(error)
    if access.is_api(request):
        return JSONResponse({"detail": problem.encode(errors="replace").decode()}, code)
    return page(request, "problem", code, problem=problem)
