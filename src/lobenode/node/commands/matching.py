"""The command for size matching."""

import sys
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lobenode.node.commands.options import (
    DECLINED,
    AgeOption,
    AsJson,
    ConfigFile,
    HeightOption,
    ScanOption,
    SexOption,
    exit_status,
    node_config,
)
from lobenode.reports.predicted_tlc import Equation, Sex


def match(
    donor: ScanOption = None,
    donor_sex: SexOption = None,
    donor_age: AgeOption = None,
    donor_height: HeightOption = None,
    recipient: ScanOption = None,
    recipient_sex: SexOption = None,
    recipient_age: AgeOption = None,
    recipient_height: HeightOption = None,
    waiting_list: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="CSV or xlsx.")
    ] = None,
    equation: Equation | None = None,
    as_json: AsJson = False,
    config_file: ConfigFile = None,
) -> None:
    """Match a donor's lung size with one recipient or a waiting list."""
    from lobenode.node.match_display import show_match
    from lobenode.node.saved_reports import find_report
    from lobenode.node.waiting_list import read_waiting_list
    from lobenode.reports import matching

    with exit_status():
        config = node_config(config_file)
        one = any((recipient, recipient_sex, recipient_age, recipient_height))
        waiting_list = waiting_list or (None if one else config.matching.waiting_list)
        if one == (waiting_list is not None):
            raise typer.BadParameter("give either --waiting-list, or a recipient.")
        find = partial(find_report, storage=config.storage)

        def person(
            role: str, scan: str | None, sex: Sex | None, age: float | None, height: float | None
        ) -> matching.Person:
            report = find(scan, folder=Path()) if scan else None
            name = (report.patient.id if report else None) or role
            return matching.Person(id=name, sex=sex, age_years=age, height_cm=height, report=report)

        if waiting_list is None:
            recipients = [
                person("Recipient", recipient, recipient_sex, recipient_age, recipient_height)
            ]
        else:
            beside_list = partial(find, folder=waiting_list.parent)
            recipients = read_waiting_list(waiting_list, beside_list, date.today())
        criteria = config.matching.model_copy(update={"equation": equation} if equation else {})
        found = matching.match(
            person("Donor", donor, donor_sex, donor_age, donor_height), recipients, criteria
        )
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        show_match(found)
    if not any(candidate.rank for candidate in found.candidates):
        sys.exit(DECLINED)
