"""The command for size matching."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lobenode.node import typed_values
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
    typed,
)
from lobenode.reports.matching import BloodGroup, Person
from lobenode.reports.predicted_tlc import Equation
from lobenode.reports.report import Report

if TYPE_CHECKING:
    from lobenode.node.config import Config


def match(
    donor: ScanOption = None,
    donor_sex: SexOption = None,
    donor_age: AgeOption = None,
    donor_height: HeightOption = None,
    donor_blood_group: Annotated[
        BloodGroup | None, typed(typed_values.blood_group, "O|A|B|AB")
    ] = None,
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
    """Match a donor's lung size with one recipient or a waiting list: by default, the node's."""
    from lobenode.node.match_display import show_match
    from lobenode.node.recipients import recipients
    from lobenode.node.saved_reports import find_report
    from lobenode.reports import matching

    with exit_status():
        config = node_config(config_file)
        one = any((recipient, recipient_sex, recipient_age, recipient_height))
        if one and waiting_list:
            raise typer.BadParameter("give either --waiting-list, or a recipient.")

        def scan(reference: str | None) -> Report | None:
            return (
                find_report(reference, folder=Path(), storage=config.storage) if reference else None
            )

        if one:
            given = (scan(recipient), recipient_sex, recipient_age, recipient_height)
            candidates = [matching.Person.described("Recipient", *given)]
        elif waiting_list or config.matching.waiting_list:
            candidates = recipients(config, waiting_list)
        else:
            candidates = _kept_list(config)
        criteria = config.matching.model_copy(update={"equation": equation} if equation else {})
        offered = matching.Person.described(
            "Donor", scan(donor), donor_sex, donor_age, donor_height, donor_blood_group
        )
        found = matching.match(offered, candidates, criteria)
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        show_match(found)
    if not any(candidate.rank for candidate in found.candidates):
        sys.exit(DECLINED)


def _kept_list(config: "Config") -> list[Person]:
    from lobenode.node import administration, database
    from lobenode.node.recipients import recipients

    if not (database.exists(config.storage) and (people := recipients(config))):
        raise typer.BadParameter("give --waiting-list or a recipient, or list some in the console.")
    administration.audit(config.storage, database.Action.VIEWED, [None], "the waiting list, ranked")
    return people
