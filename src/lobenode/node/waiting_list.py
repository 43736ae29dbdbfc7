"""Reads a waiting list, as CSV or xlsx. An entry that cannot be read is kept, with the reason."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from lobenode.dicom_io.attributes import years_between
from lobenode.node import typed_values
from lobenode.node.config_section import ConfigError
from lobenode.reports.matching import Person
from lobenode.reports.report import Report

Rows = list[list[str]]

_MAX_BYTES = 20 * 2**20
_MAX_ROWS = 10_000
_MAX_COLUMNS = 200
_TITLE_ROWS = 30
_SEPARATORS = ",;\t|"
_HEADINGS = {
    "id": r"(patient|candidate|recipient)?(id|number|no)|mrn|patient|candidate|recipient",
    "sex": r"sex|gender|sexmf|gendermf",
    "age": r"age(in)?(y|yrs?|years?)?",
    "birth date": r"birthdate|dateofbirth|dob|born",
    "height": r"height(in(?=c?m))?(cm|m)?",
    "graft": r"(wanted)?graft",
    "blood group": r"(abo)?blood(group|type)?|abo(group|type|rh)?",
    "diagnosis": r"(primary)?diagnosis",
    "active": r"(is)?active(yn|yesno)?",
    "scan": r"scan|report|study",
    "operation date": r"(operation|surgery|transplant)date|dateof(operation|surgery|transplant)",
}
_EMPTY = ("", "-", "?", "n/a", "na", "unknown")


def read_waiting_list(
    path: Path, find_report: Callable[[str], Report | None], today: date
) -> list[Person]:
    if path.stat().st_size > _MAX_BYTES:
        raise ConfigError(f"{path} is over 20 MiB, too large for a waiting list.")
    tables = [found for rows in _readings(path) if (found := _below_headings(rows, path))]
    if not tables:
        raise ConfigError(
            f"{path} has no row of headings with ID, sex, height, and age or birth date. "
            "It must be an xlsx file, or CSV in UTF-8."
        )
    if len(tables) > 1:
        raise ConfigError(f"{path} has {len(tables)} sheets of candidates. Keep one.")
    [(headings, columns, numbered_rows)] = tables
    people = []
    for number, row in numbered_rows:
        if not any(row) or row == headings:
            continue
        cells = {name: row[index] for name, index in columns.items() if index < len(row)}
        cells = {name: cell for name, cell in cells.items() if cell.lower() not in _EMPTY}
        extra = row[len(headings) :]
        shifted = any(extra) or (bool(extra) and cells.get("height") == "1")
        people.append(_person(cells, number, shifted, find_report, today))
    if not people:
        raise ConfigError(f"{path} has headings but no candidates.")
    counts = Counter(person.id for person in people)
    repeated = ("This ID is on the list more than once.",)
    return [replace(p, warnings=p.warnings + repeated) if counts[p.id] > 1 else p for p in people]


def listed_patients(path: Path | None) -> dict[str, Person]:
    """By ID, for the heights and operations that an analysis needs. Scans are not opened."""
    try:
        people = read_waiting_list(path, lambda _: None, date.today()) if path else []
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    listed: dict[str, Person] = {}
    for person in people:
        if other := listed.get(person.id):
            dates = person.operation_dates + other.operation_dates
            person = replace(person, operation_dates=dates, problem="Listed more than once.")
        listed[person.id] = person
    return listed


def _person(
    cells: dict[str, str],
    row: int,
    shifted: bool,
    find_report: Callable[[str], Report | None],
    today: date,
) -> Person:
    problems = []
    if shifted:
        problems.append("It has more cells than headings, as when a decimal comma is unquoted.")
    if "\N{REPLACEMENT CHARACTER}" in cells.get("id", ""):
        problems.append("The ID cannot be read; save the list as CSV UTF-8.")
    values: dict[str, Any] = {}
    for column, field, parse in (
        ("sex", "sex", typed_values.sex),
        ("height", "height_cm", typed_values.height_cm),
        ("graft", "operations", typed_values.operations),
        ("active", "active", typed_values.active),
        ("diagnosis", "diagnosis", str),
        ("scan", "report", find_report),
        (
            "operation date",
            "operation_dates",
            lambda text: (typed_values.day(text, "operation date"),),
        ),
        # An age on a list grows stale, so the birth date wins.
        ("birth date", "birth_date", lambda text: typed_values.day(text, "birth date"))
        if "birth date" in cells
        else ("age", "age_years", typed_values.age_years),
    ):
        try:
            if column in cells:
                values[field] = parse(cells[column])
        except (ValueError, ConfigError) as error:
            problems.append(str(error))
    warnings = []
    try:
        if "blood group" in cells:
            values["blood_group"] = typed_values.blood_group(cells["blood group"])
    except ValueError as error:  # the size can be matched all the same
        warnings.append(str(error))
    stated = frozenset(values) | ({"id"} & cells.keys())
    if "birth_date" in values:
        values["age_years"] = years_between(values["birth_date"], today)
    scanned_id = values["report"].patient.id if values.get("report") else None
    if scanned_id and scanned_id != cells.get("id"):
        warnings.append(f"The scan is of patient ID {scanned_id}. Check that it is theirs.")
    if shifted:
        values.pop("active", None)  # or a misread row would vanish from the ranking
    problem = f"Row {row}: {' '.join(problems)}" if problems else None
    return Person(
        id=cells.get("id", f"Row {row}"),
        problem=problem,
        warnings=tuple(warnings),
        stated=stated,
        **values,
    )


def _readings(path: Path) -> Iterator[Rows]:
    """Each sheet, or the text split at each separator; the headings tell which is the list."""
    if path.suffix.lower() == ".xlsx":
        yield from _sheets(path)
        return
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [[cell.strip() for cell in row] for row in islice(reader, _MAX_ROWS + 1)]
        except csv.Error as error:
            raise ConfigError(f"{path}, line {reader.line_num}: {error}.") from None
        yield rows


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 5 * _MAX_BYTES:
                raise ConfigError(f"{path} unpacks to over 100 MiB, too much for a waiting list.")
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                rows = islice(
                    sheet.iter_rows(max_col=_MAX_COLUMNS, values_only=True), _MAX_ROWS + 1
                )
                yield [["" if cell is None else str(cell).strip() for cell in row] for row in rows]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise ConfigError(f"{path} is damaged or has a password. Save it again.") from None


def _below_headings(
    rows: Rows, path: Path
) -> tuple[list[str], dict[str, int], list[tuple[int, list[str]]]] | None:
    for number, row in enumerate(rows[:_TITLE_ROWS], 1):
        words = [re.sub("[^a-z]", "", cell.lower()) for cell in row]
        found = {
            name: [index for index, word in enumerate(words) if re.fullmatch(pattern, word)]
            for name, pattern in _HEADINGS.items()
        }
        if not (
            found["id"] and found["sex"] and found["height"] and found["age"] + found["birth date"]
        ):
            continue
        if len(found["id"]) > 1:  # beside a running number or a name, the ID is the one so called
            found["id"] = [i for i in found["id"] if words[i].endswith(("id", "mrn"))] or found[
                "id"
            ]
        for name, indices in found.items():
            if len(indices) > 1:
                raise ConfigError(f"{path} has {len(indices)} columns for the {name}. Keep one.")
        if len(rows) > _MAX_ROWS:
            raise ConfigError(f"{path} has over {_MAX_ROWS} rows. Delete those not in use.")
        # An unclosed quotation mark folds the candidates after it into one cell.
        folded = (cell for r in rows[number:] for cell in r if "\n" in cell)
        if any(cell.count(mark) >= len(row) - 1 for cell in folded for mark in _SEPARATORS):
            raise ConfigError(f"{path} has a cell that seems to hold whole rows. Check its quotes.")
        columns = {name: indices[0] for name, indices in found.items() if indices}
        return row, columns, list(enumerate(rows[number:], number + 1))
    return None
