"""Logging in, and the node's status, as JSON."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel

from lobenode.node.console.access import Administrator, Visitor, address_of, node_of
from lobenode.node.console.logins import Login, ThrottledError
from lobenode.node.overview import Overview, read_overview

router = APIRouter(prefix="/api")


class Credentials(BaseModel):
    name: str
    password: str


class Token(BaseModel):
    token: str


@router.post("/login")
def token(request: Request, credentials: Credentials) -> Token:
    """Gives the token for the header `Authorization: Bearer TOKEN`, which all else needs."""
    return Token(token=log_in(request, credentials).token)


@router.post("/logout")
def log_out(visit: Visitor) -> None:
    """Ends the token."""
    visit.node.logins.log_out(visit.login)


@router.get("/status")
def status(visit: Administrator) -> Overview:
    """The queue, the destinations, the disk and the model. For administrators."""
    node = visit.node
    with node.reader() as session:
        return read_overview(session, node.config, node.spool, node.model)


def log_in(request: Request, given: Credentials) -> Login:
    try:
        login = node_of(request).logins.log_in(given.name[:99], given.password, address_of(request))
    except ThrottledError as error:
        raise HTTPException(429, str(error)) from None
    if login is None:
        raise HTTPException(401, "The name or the password is wrong.")
    return login
