"""Sex, age, height and the like, as people type them. Each error says what to type instead."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from lobenode.reports.matching import BloodGroup, Operation
from lobenode.reports.predicted_tlc import Sex

_SEXES = dict.fromkeys(("m", "male", "man", "boy"), Sex.MALE)
_SEXES |= dict.fromkeys(("f", "w", "female", "woman", "girl"), Sex.FEMALE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YES, _NO = ("yes", "y", "true", "1", "x", "active"), ("no", "n", "false", "0", "inactive")
_NUMBER = r"(\d+(?:[.,]\d+)?)"


def sex(text: str) -> Sex:
    if (found := _SEXES.get(text.strip().lower())) is None:
        raise ValueError(f"The sex '{text}' is not understood; give F or M.")
    return found


def age_years(text: str) -> float:
    return _number(text, "age", "(?:y|yrs?|years?)?", "years")


def height_cm(text: str) -> float:
    value = _number(text, "height", "(?:c?m)?", "cm or m")
    cm = round(100 * value, 1) if value < 3 else value
    if not 30 <= cm <= 250:
        raise ValueError(f"The height '{text}' is implausible; give it in cm or m.")
    return cm


def litres(text: str) -> float:
    value = _number(text, "volume", "l?", "litres")
    if not 0.1 <= value <= 10:
        raise ValueError(f"The volume '{text}' is implausible; give it in litres.")
    return value


def day(text: str, name: str = "date") -> date:
    """Where day and month could be either way round, it does not guess."""
    readings: list[tuple[str, str | int, str]] = []
    if found := re.fullmatch(r"(\d{4})([-/.]?)(\d\d?)\2(\d\d?)(?:[ T]00:00(?::00)?)?", text):
        if found[2] or len(found[3] + found[4]) == 4:
            readings = [(found[1], found[3], found[4])]
    elif found := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", text):
        readings = [(found[4], found[3], found[1])]
        if found[2] != ".":
            readings.append((found[4], found[1], found[3]))
    elif (
        found := re.fullmatch(r"(\d\d?)[-. ]+([a-z]{3})[a-z]*[-. ]+(\d{4})", text.lower())
    ) and found[2] in _MONTHS:
        readings = [(found[3], _MONTHS.index(found[2]) + 1, found[1])]
    dates = set()
    for reading in readings:
        with suppress(ValueError):
            dates.add(date(*map(int, reading)))
    if len(dates) != 1:
        problem = "could be day or month first" if dates else "is not understood"
        raise ValueError(f"The {name} '{text}' {problem}; give it as YYYY-MM-DD.")
    return dates.pop()


def operations(text: str) -> tuple[Operation, ...]:
    words = set(re.findall(r"[a-z]+", text.lower())) - {"lung", "lungs", "or"}
    if words in ({"any"}, {"either"}):
        return tuple(Operation)
    words = {"bilateral" if word in ("double", "both") else word for word in words}
    if "single" in words:
        words = (words - {"single"}) | (words & {"left", "right"} or {"left", "right"})
    if not words or words - set(Operation):
        raise ValueError(f"The graft '{text}' is not understood; give bilateral, left or right.")
    return tuple(operation for operation in Operation if operation in words)


def blood_group(text: str) -> BloodGroup:
    """The Rh factor is passed over: it does not count in lung transplantation."""
    pattern = (
        r"(AB|A|B|O|0)\s*(RH)?\s*\(?D?\)?\s*([-+\N{MINUS SIGN}](VE)?|POS(ITIVE?)?|NEG(ATIVE?)?)?"
    )
    if not (found := re.fullmatch(pattern, text.strip().upper())):
        raise ValueError(f"The blood group '{text}' is not understood; give O, A, B or AB.")
    return BloodGroup(found[1].replace("0", "O"))


def active(text: str) -> bool:
    if (word := text.strip().lower()) not in _YES + _NO:
        raise ValueError(f"Whether '{text}' is active is not understood; give yes or no.")
    return word in _YES


def problems_of(errors: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's errors as sentences, without the values that it refused."""
    return " ".join(
        error["msg"].removeprefix("Value error, ")
        if error["type"] == "value_error"
        else f"{error['loc'][-1] if error['loc'] else 'The request'}: {error['msg']}."
        for error in errors
    )


def _number(text: str, name: str, unit_pattern: str, unit: str) -> float:
    if not (found := re.fullmatch(rf"{_NUMBER}\s*{unit_pattern}", text.strip().lower())):
        raise ValueError(f"The {name} '{text}' is not understood; give a number of {unit}.")
    return float(found[1].replace(",", "."))
