import numpy as np
import pytest

from lobenode.pipeline.anatomy import Fissure, Lobe, Side
from lobenode.reports.extents import Heart
from lobenode.reports.figures import Figures
from lobenode.reports.measuring import Histograms
from lobenode.reports.quality import Hemithorax, MissingLung, Observations, assess
from lobenode.reports.report import Quality, SourceSeries
from lobenode.reports.severity import with_severity


def assessed(
    ml=(1100, 1000, 950, 450, 1200), hu=-850, airless_ml=0, hazy_ml=0, seen=(), scan=(), **left
):
    counts, opacities = np.zeros((6, 4472)), np.zeros((6, 3))
    counts[1:, 1400 + hu], counts[5, 1400 + 40], opacities[1, 1] = ml, airless_ml, hazy_ml
    sides = {Side.LEFT: Hemithorax(**left), Side.RIGHT: Hemithorax()}
    regions, findings = assess(
        Observations(histograms=Histograms(counts, 1.0, opacities), sides=sides, **dict(seen)),
        SourceSeries(**{"slices": 300, "thickness_mm": 1, "sharp_kernel": False, **dict(scan)}),
    )
    return regions, Quality(findings=findings)


def missing(gap_mm, volume_ml):
    return {"missing": (MissingLung(z_mm=-80, gap_mm=gap_mm, volume_ml=volume_ml),)}


def test_a_usual_chest_passes():
    regions, quality = assessed()
    assert (quality.verdict, quality.findings) == ("pass", ())
    assert (regions["lungs"].volume_ml, regions["lungs"].mean_hu) == (4700, -850)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"ml": (1100, 1000, 950, 0, 1200)}, "lobe_absent"),
        ({"ml": (1100, 1000, 950, 60, 1200)}, "unusual_share"),
        ({"ml": (400, 350, 350, 150, 400)}, "small_lungs"),
        ({"airless_ml": 300}, "airless_lung"),
        ({"pleural_space_ml": 300}, "pleural_space"),
        ({"pleural_space_cut_mm2": 4000}, "cavity_cut_off"),
        ({"seen": {"confidence": {Lobe.RML: 0.6}}}, "low_confidence"),
        ({"seen": {"fissure_support": {Fissure.LEFT_OBLIQUE: 0.1}}}, "fissure_unseen"),
        ({"seen": {"heart": Heart(leftwards_mm=-15, hu=40)}}, "situs_inversus"),
        ({"hu": -700}, "probable_expiration"),
        ({"hazy_ml": 600}, "heavy_opacity"),
        (missing(2.5, 25), "missing_slices"),
        ({"scan": {"thickness_mm": 5}}, "thick_slices"),
        ({"scan": {"lossy": True}}, "lossy"),
        ({"scan": {"expiratory": True}}, "expiratory"),
    ],
)
def test_each_doubt_asks_for_review(change, code):
    _, quality = assessed(**change)
    assert (quality.verdict, [f.code for f in quality.findings if f.verdict != "pass"]) == (
        "review",
        [code],
    )


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({"lung_cut_mm2": 4000}, "fail"),
        (missing(12, 20), "fail"),
        (missing(5, 120), "fail"),
        ({"ml": (0, 0, 950, 450, 1200)}, "review"),
    ],
)
def test_a_lung_that_is_cut_off_or_absent_gives_no_figure_and_no_total(change, verdict):
    regions, quality = assessed(**change)
    given = {name for name, figures in regions.items() if figures.volume_ml is not None}
    assert (quality.verdict, given) == (
        verdict,
        {"right_lung", "rul", "rml", "rll", "right_cavity"},
    )


def test_the_cavity_is_the_lung_and_the_pleural_space():
    regions, _ = assessed(pleural_space_ml=300)
    assert [regions[name].volume_ml for name in ("left_lung", "left_cavity", "right_cavity")] == [
        2100,
        2400,
        2600,
    ]


def test_a_sharp_kernel_withholds_what_noise_distorts():
    regions, quality = assessed(scan={"sharp_kernel": True})
    assert [finding.code for finding in quality.findings] == ["sharp_kernel"]
    assert {(f.laa950_percent, f.laa910_percent, f.perc15_hu) for f in regions.values()} == {
        (None, None, None)
    }
    assert regions["lungs"].mean_hu == -850
    assert regions["left_lung"].heterogeneity_points is None


@pytest.mark.parametrize(
    ("percent", "score"),
    [
        (0, 0),
        (0.4, 0),
        (1, 1),
        (4.4, 1),
        (5, 2),
        (25, 2),
        (26, 3),
        (49, 3),
        (50, 4),
        (75, 4),
        (76, 5),
    ],
)
def test_the_severity_score_has_the_published_steps(percent, score):
    lobe = Figures(volume_ml=1, ground_glass_percent=percent / 2, consolidation_percent=percent / 2)
    scored = with_severity(dict.fromkeys(assessed()[0], lobe))
    assert [scored[name].severity_score for name in ("rml", "left_lung", "lungs")] == [
        score,
        2 * score,
        5 * score,
    ]
