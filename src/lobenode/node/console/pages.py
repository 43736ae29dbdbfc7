"""The pages for logging in, the studies, the status and the API."""

import re
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Query, Request, Response, UploadFile

from lobenode.node import administration
from lobenode.node.console import node_api, study_api
from lobenode.node.console.access import COOKIE, Administrator, Visitor, address_of, node_of
from lobenode.node.console.logins import Login
from lobenode.node.console.rendering import go_to, page
from lobenode.node.console.study_api import Number

router = APIRouter(include_in_schema=False)


@router.get("/console.css")
def style() -> Response:
    return Response((files(__package__) / "static/console.css").read_bytes(), media_type="text/css")


@router.get("/console.js")
def script() -> Response:
    content = (files(__package__) / "static/console.js").read_bytes()
    return Response(content, media_type="text/javascript")


@router.get("/login")
def login_form(request: Request) -> Response:
    return page(request, "login")


@router.post("/login")
def log_in(
    request: Request, credentials: Annotated[node_api.Credentials, Form()], back: str = ""
) -> Response:
    try:
        return _entered(request, node_api.log_in(request, credentials), back)
    except HTTPException as error:
        return page(request, "login", error.status_code, problem=error.detail)


@router.get("/enter")
def enter(request: Request, token: str = "") -> Response:
    if (login := node_of(request).logins.accept(token, address_of(request))) is None:
        return page(request, "login", 401, problem="That link has been used, or has expired.")
    return _entered(request, login, "")


@router.post("/logout")
def log_out(visit: Visitor) -> Response:
    node_api.log_out(visit)
    response = go_to("/login")
    response.delete_cookie(COOKIE)
    return response


@router.get("/")
def home() -> Response:
    return go_to("/studies")


@router.get("/studies")
def studies(
    request: Request, visit: Visitor, search: Annotated[study_api.Search, Query()]
) -> Response:
    return page(request, "studies", found=study_api.studies(visit, search), search=search)


@router.get("/studies/new")
def new_study(request: Request, visit: Visitor) -> Response:
    return page(request, "new_study", sources=administration.archives(visit.node.config))


@router.post("/studies/upload")
def upload(visit: Visitor, file: UploadFile, send: Annotated[bool, Form()] = False) -> Response:
    return _to_studies(study_api.upload(visit, file, send))


@router.post("/studies/pull")
def pull(visit: Visitor, wanted: Annotated[study_api.Pull, Form()]) -> Response:
    return _to_studies(study_api.pull(visit, wanted))


@router.get("/studies/{number}")
def study(request: Request, visit: Visitor, number: Number) -> Response:
    return page(request, "study", study=study_api.study(visit, number))


@router.post("/studies/{number}/run")
def run_again(
    visit: Administrator, number: Number, series_uid: Annotated[str, Form()] = ""
) -> Response:
    study_api.run_again(visit, number, study_api.Rerun(series_uid=series_uid))
    return go_to(f"/studies/{number}")


@router.post("/studies/{number}/resend")
def resend(visit: Administrator, number: Number) -> Response:
    study_api.resend(visit, number)
    return go_to(f"/studies/{number}#jobs")


@router.get("/status")
def status(request: Request, visit: Administrator) -> Response:
    return page(request, "status", status=node_api.status(visit))


@router.get("/docs")
def api_page(request: Request) -> Response:
    return page(request, "api", api=request.app.openapi())


def _entered(request: Request, login: Login, back: str) -> Response:
    response = go_to(back if re.fullmatch(r"(/[a-z0-9]+)+", back) else "/studies")
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, login.token, secure=secure, httponly=True, samesite="lax")
    return response


def _to_studies(numbers: list[int]) -> Response:
    return go_to(f"/studies/{numbers[0]}" if len(numbers) == 1 else "/studies?shown=urgent")
