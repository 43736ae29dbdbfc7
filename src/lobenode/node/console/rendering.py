"""Fills the templates. All that is put into them is escaped."""

import datetime
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from lobenode.node.roles import Role
from lobenode.reports.coding import COLOURS
from lobenode.reports.figures import MEASUREMENTS
from lobenode.reports.matching import BloodGroup, Operation
from lobenode.reports.report import NOTICE, Region

_UNITS = {"cm3": "mL", "[hnsf'U]": "HU", "{ratio}": "", "1": ""}


def _clock(moment: datetime.datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def _name(stored: str | None) -> str:
    family, _, rest = (stored or "").partition("^")
    return ", ".join(filter(None, (family, " ".join(rest.replace("^", " ").split()))))


def _number(value: float | None, decimals: int = 0) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{decimals}f}"


def _graft(operations: tuple[Operation, ...]) -> str:
    return "any" if set(operations) == set(Operation) else " or ".join(operations)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "clock": _clock,
    "name": _name,
    "number": _number,
    "graft": _graft,
    "unit": lambda ucum: _UNITS.get(ucum, ucum),
}
_TEMPLATES.globals |= {
    "NOTICE": NOTICE,
    "MEASUREMENTS": MEASUREMENTS,
    "REGIONS": list(Region),
    "BLOOD_GROUPS": list(BloodGroup),
    "COLOURS": {Region.of(lobe): "#" + bytes(rgb).hex() for lobe, rgb in COLOURS.items()},
}


def page(request: Request, template: str, code: int = 200, **values: Any) -> HTMLResponse:
    login = getattr(request.state, "login", None)
    content = _TEMPLATES.get_template(f"{template}.html").render(
        {"problem": None} | values,
        login=login,
        administrator=login is not None and login.user.role is Role.ADMINISTRATOR,
        section=request.scope["path"].split("/")[1],
        now=datetime.datetime.now(),
    )
    return HTMLResponse(content.encode(errors="replace"), code)


def go_to(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
