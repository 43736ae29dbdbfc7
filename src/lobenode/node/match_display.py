"""Prints a size match."""

from rich.console import Console
from rich.table import Column, Table

from lobenode.node.terminal import say
from lobenode.reports.matching import Candidate, Match, Sizing

_GRAFTS_ON_A_LIST = 3


def show_match(match: Match) -> None:
    criteria = match.criteria
    say(f"Donor: {_person(match.donor)}")
    _details(match.donor)
    say(
        f"Ratios are donor over recipient, by {criteria.equation.label}; matched is "
        f"{criteria.undersized_below:g} to {criteria.oversized_above:g}."
    )
    for candidate in match.candidates:
        place = "Not ranked:" if candidate.rank is None else f"{candidate.rank}."
        say(f"\n{place} {candidate.id}: {_person(candidate)}")
        if candidate.problem:
            say(f"  {candidate.problem}")
        else:
            but = f", BUT THE CHEST IS {candidate.chest.upper()} ON CT" if candidate.chest else ""
            say(f"  Predicted-TLC ratio {candidate.predicted_tlc_ratio:.2f}: {candidate.band}{but}")
        if candidate.abo_compatible is False:
            say("  ABO MISMATCH")
        if candidate.scan is None:
            say("  No CT: the size of the chest is not known.")
        _details(candidate)
        _grafts(candidate, _GRAFTS_ON_A_LIST if len(match.candidates) > 1 else None)
    say(f"\n{match.rule}\n{match.ct_caveat}\n{match.notice}")


def _person(person: Sizing) -> str:
    parts = (
        person.sex,
        person.age_years and f"{person.age_years:g} years",
        person.height_cm and f"{person.height_cm:g} cm",
        person.blood_group and f"blood group {person.blood_group}",
        person.predicted_tlc_l and f"predicted TLC {person.predicted_tlc_l:.2f} L",
    )
    return ", ".join(str(part) for part in parts if part)


def _details(person: Sizing) -> None:
    if scan := person.scan:
        left, right = (
            f"{ml:.0f} mL" if ml else "withheld"
            for ml in (scan.left_cavity_ml, scan.right_cavity_ml)
        )
        when = scan.date or "unknown date"
        say(f"  CT of {when}, quality {scan.verdict}. Cavities: left {left}, right {right}.")
        for finding in scan.findings:
            say(f"    - {finding}")
    for warning in person.warnings:
        say(f"  Warning: {warning}")


def _grafts(candidate: Candidate, limit: int | None) -> None:
    grafts = candidate.grafts[:limit]
    columns: dict[str, list[float | None]] = {
        "pTLC ratio": [graft.predicted_tlc_ratio for graft in grafts],
        "pTLC / CT cavity": [graft.predicted_tlc_to_ct_cavity_ratio for graft in grafts],
        "CT volume / CT cavity": [graft.ct_volume_to_ct_cavity_ratio for graft in grafts],
    }
    shown = {title: values for title, values in columns.items() if any(values)}
    table = Table(
        "Graft",
        "Band",
        *(Column(t, justify="right") for t in shown),
        box=None,
        padding=(0, 0, 0, 2),
    )
    for graft, *ratios in zip(grafts, *shown.values(), strict=True):
        table.add_row(graft.name, graft.band, *(f"{r:.2f}" if r else "-" for r in ratios))
    if grafts:
        Console().print(table)
