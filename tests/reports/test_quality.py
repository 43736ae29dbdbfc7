from dataclasses import replace

import numpy as np
import pytest

from lobenode.pipeline.anatomy import Fissure, Lobe, Segmentation, Side
from lobenode.reports.measuring import Hemithorax, Histograms
from lobenode.reports.quality import Acquisition, assess
from lobenode.reports.report import Quality

SOUND = Segmentation(
    lobes=None,
    fissure_support=dict.fromkeys(Fissure, 0.9),
    pleural_spaces={},
    airway_ml=40,
    confidence=dict.fromkeys(Lobe, 0.97),
)
THIN = Acquisition(thickness_mm=1, sharp_kernel=False)


def assessed(ml=(1100, 1000, 950, 450, 1200), airless_ml=0, segmentation=SOUND, scan=THIN, **left):
    counts = np.zeros((6, 4472), np.int64)
    counts[1:, 1400 - 850], counts[5, 1400 + 40] = ml, airless_ml
    regions, findings = assess(
        Histograms(counts, 1.0),
        segmentation,
        {Side.LEFT: Hemithorax(**left), Side.RIGHT: Hemithorax()},
        scan,
    )
    return regions, Quality(findings=findings)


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
        (
            {"segmentation": replace(SOUND, confidence={**SOUND.confidence, Lobe.RML: 0.6})},
            "low_confidence",
        ),
        (
            {"segmentation": replace(SOUND, fissure_support={Fissure.LEFT_OBLIQUE: 0.1})},
            "fissure_unseen",
        ),
        ({"scan": replace(THIN, thickness_mm=5)}, "thick_slices"),
        ({"scan": replace(THIN, lossy=True)}, "lossy"),
        ({"scan": replace(THIN, expiratory=True)}, "expiratory"),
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
    [({"lung_cut_mm2": 4000}, "fail"), ({"ml": (0, 0, 950, 450, 1200)}, "review")],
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
    regions, quality = assessed(scan=replace(THIN, sharp_kernel=True))
    assert [finding.code for finding in quality.findings] == ["sharp_kernel"]
    assert {(f.laa950_percent, f.laa910_percent, f.perc15_hu) for f in regions.values()} == {
        (None, None, None)
    }
    assert regions["lungs"].mean_hu == -850
