from dataclasses import replace

import pytest

from lobenode.reports.matching import Criteria, Operation, Person, match
from lobenode.reports.predicted_tlc import Sex
from lobenode.reports.report import Region, Report

MAN = Person(id="man", sex=Sex.MALE, age_years=40, height_cm=180)  # 7.379 L
WOMAN = Person(id="woman", sex=Sex.FEMALE, age_years=60, height_cm=165)  # 5.281 L


def scanned(person, ml, verdict="pass", sex=None):
    report = {
        "software": {"version": "", "engine": "", "weights": ""},
        "patient": {"sex": sex},
        "study": {"date": "2026-05-04"},
        "series": {"slices": 1, "thickness_mm": 1},
        "quality": {"findings": [{"code": "", "verdict": verdict, "message": ""}]},
        "regions": {region: {"volume_ml": ml} for region in Region},
    }
    return replace(person, report=Report.model_validate(report))


def one(donor, recipient, **criteria):
    [candidate] = match(donor, [recipient], Criteria(**criteria)).candidates
    return candidate


def test_a_donor_who_is_too_large_is_offered_reduced_against_the_side_replaced():
    candidate = one(MAN, WOMAN)
    assert (candidate.predicted_tlc_ratio, candidate.band) == (1.4, "oversized")
    ratios = {graft.name: graft.predicted_tlc_ratio for graft in candidate.grafts}
    assert ratios["Single left"] == 1.4
    assert ratios["Both lower lobes"] == round(7.379 * 0.497 / 5.281, 2)
    assert ratios["Right middle and lower lobes"] == round(7.379 * 35.8 / (5.281 * 53.7), 2)
    assert candidate.grafts[0].name == "Left lung, right lower lobe"


def test_the_band_and_the_equation_come_from_the_criteria():
    assert one(WOMAN, MAN).band == "undersized"
    assert one(WOMAN, MAN, undersized_below=0.72).band == "matched"
    assert one(MAN, WOMAN, equation="ecsc").predicted_tlc_ratio == round(7.302 / 5.1, 2)


def test_a_shrunken_chest_does_not_simply_read_matched():
    candidate = one(scanned(MAN, 1000), scanned(MAN, 1250))
    assert (candidate.band, candidate.chest, len(candidate.warnings)) == ("matched", "small", 2)
    bilateral = candidate.grafts[0]
    assert bilateral.predicted_tlc_to_ct_cavity_ratio == round(7379 / 2500, 2)
    assert bilateral.ct_volume_to_ct_cavity_ratio == 2
    assert one(MAN, scanned(MAN, 4500)).chest == "large"
    assert one(MAN, scanned(MAN, 3000)).chest is None


def test_no_volume_of_a_failed_scan_enters_a_match():
    candidate = one(MAN, scanned(MAN, 1250, "fail"))
    assert (candidate.scan.verdict, candidate.scan.left_cavity_ml) == ("fail", None)
    assert {graft.predicted_tlc_to_ct_cavity_ratio for graft in candidate.grafts} == {None}


@pytest.mark.parametrize(
    ("person", "reason"),
    [
        (replace(MAN, height_cm=None), "No height"),
        (scanned(MAN, 3000, sex="female"), "scan's is female"),
    ],
)
def test_who_cannot_be_ranked_comes_first(person, reason):
    left_only = replace(MAN, id="near", height_cm=176, operations=(Operation.LEFT,))
    first, *ranked = match(MAN, [WOMAN, left_only, MAN, person], Criteria()).candidates
    assert (first.rank, reason in first.problem) == (None, True)
    assert [(c.rank, c.id) for c in ranked] == [(1, "man"), (2, "near"), (3, "woman")]
    assert [graft.name for graft in ranked[1].grafts] == ["Single left"]
