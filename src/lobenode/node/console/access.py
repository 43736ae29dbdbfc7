"""The gate that every request passes. What is not named as open here needs a login."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, RedirectResponse

from lobenode.node.config import Config
from lobenode.node.console.logins import Login, Logins
from lobenode.node.database import Action, Event, Sessions
from lobenode.node.roles import Role
from lobenode.node.spool import Spool

COOKIE = "lobenode"
OPEN_PATHS = ("/health", "/metrics", "/login", "/enter", "/api/login", "/console.css")

_READING = ("GET", "HEAD")
_MOST_BYTES = {"upload": 4 * 2**30, "import": 21 * 2**20}
"""By the last part of the path."""
_USUAL_MOST_BYTES = 2**16
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    config: Config
    spool: Spool
    writer: Sessions
    reader: Sessions
    logins: Logins
    model: str | None
    """The engine and its weights, unless the workers are on a cluster."""


@dataclass(frozen=True, slots=True)
class Visit:
    node: Node
    login: Login

    @property
    def actor(self) -> str:
        return self.login.user.actor

    def viewed(self, what: str, study_uid: str | None = None) -> None:
        with self.node.writer.begin() as session:
            session.add(
                Event(action=Action.VIEWED, study_uid=study_uid, actor=self.actor, detail=what)
            )


async def gate(request: Request, onward: Callable[[Request], Awaitable[Response]]) -> Response:
    """Runs before a body is read, so that a stranger cannot have one stored or parsed."""
    response = await _refusal(request) or await onward(request)
    response.headers.update(_HEADERS)
    return response


def node_of(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


def address_of(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"


def is_api(request: Request) -> bool:
    path: str = request.scope["path"]
    return path.startswith("/api/")


async def _visit(request: Request) -> Visit:
    login: Login = request.state.login
    if request.method not in _READING and not _bearer(request):
        given = request.headers.get("X-CSRF-Token") or (await request.form()).get("csrf")
        if not secrets.compare_digest(str(given).encode(errors="replace"), login.csrf.encode()):
            raise HTTPException(403, "This form is out of date. Load its page again.")
    return Visit(node_of(request), login)


Visitor = Annotated[Visit, Depends(_visit)]


def _administrator(visit: Visitor) -> Visit:
    if visit.login.user.role is not Role.ADMINISTRATOR:
        raise HTTPException(403, "This is for administrators.")
    return visit


Administrator = Annotated[Visit, Depends(_administrator)]


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def _refusal(request: Request) -> Response | None:
    path, request.state.login = request.scope["path"], None
    if request.method not in _READING and request.headers.get("Sec-Fetch-Site") in (
        "cross-site",
        "same-site",
    ):
        return JSONResponse({"detail": "Another site cannot send forms here."}, 403)
    if path not in OPEN_PATHS:
        token = _bearer(request) or request.cookies.get(COOKIE, "")
        request.state.login = await run_in_threadpool(node_of(request).logins.find, token)
        if request.state.login is None:
            if is_api(request):
                return JSONResponse(
                    {"detail": "Log in first."}, 401, {"WWW-Authenticate": "Bearer"}
                )
            back = (
                f"?{urlencode({'back': path})}" if request.method == "GET" and path != "/" else ""
            )
            return RedirectResponse(f"/login{back}", 303)
    if "Transfer-Encoding" in request.headers:
        return JSONResponse({"detail": "Give a Content-Length."}, 411)
    most = _MOST_BYTES.get(path.rpartition("/")[2], _USUAL_MOST_BYTES)
    if int(request.headers.get("Content-Length", 0)) > most:
        return JSONResponse({"detail": f"The request is over the limit of {most:,} bytes."}, 413)
    return None
