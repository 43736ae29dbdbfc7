"""One patient's size figures, and what a lobectomy would leave of their FEV1."""

from collections.abc import Mapping

from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.figures import Figures
from lobenode.reports.predicted_tlc import (
    Equation,
    NoPredictionError,
    gli_lower_limit_l,
    predicted_tlc_l,
)
from lobenode.reports.report import Patient, Region


def with_size_figures(
    regions: Mapping[str, Figures], patient: Patient
) -> tuple[dict[str, Figures], list[str]]:
    """Also says why a prediction that the height was given for could not be made."""
    lungs = regions[Region.LUNGS]
    added: dict[str, dict[str, float]] = {name: {} for name in regions}
    problems = []
    person = (patient.sex, patient.age_years, patient.height_cm)
    for equation in Equation if patient.height_cm else ():
        try:
            litres = predicted_tlc_l(equation, *person)
        except NoPredictionError as error:
            problems.append(f"No predicted TLC by {equation.label}. {error}")
            continue
        added[Region.LUNGS][f"predicted_tlc_{equation}_l"] = litres
        if equation is Equation.GLI and patient.sex and patient.age_years and patient.height_cm:
            limit = gli_lower_limit_l(patient.sex, patient.age_years, patient.height_cm)
            added[Region.LUNGS]["tlc_lower_limit_gli_l"] = limit
            if lungs.volume_ml:
                added[Region.LUNGS]["ct_to_predicted_tlc_ratio"] = lungs.volume_ml / 1000 / litres

    for region in Region:
        figures = regions[region]
        if region.lobes and region is not Region.LUNGS and lungs.volume_ml and figures.volume_ml:
            added[region]["share_percent"] = 100 * figures.volume_ml / lungs.volume_ml
    for region in map(Region.of, Lobe):
        functional_ml = regions[region].functional_volume_ml
        if patient.fev1_l and lungs.functional_volume_ml and functional_ml is not None:
            left = 1 - functional_ml / lungs.functional_volume_ml
            added[region]["fev1_after_lobectomy_l"] = patient.fev1_l * left
    return {name: regions[name].including(**values) for name, values in added.items()}, problems
