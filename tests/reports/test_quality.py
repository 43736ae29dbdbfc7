from dataclasses import replace

import numpy as np
import pytest

from lobenode.pipeline.anatomy import Fissure, Segmentation, Side
from lobenode.reports.measuring import Histograms
from lobenode.reports.quality import Acquisition, assess

SOUND = Segmentation(
    lobes=None,
    fissure_support=dict.fromkeys(Fissure, 0.9),
    pleural_space_ml=dict.fromkeys(Side, 0),
)
THIN = Acquisition(thickness_mm=1)


def assessed(ml=(1100, 1000, 950, 450, 1200), airless_ml=0, segmentation=SOUND, scan=THIN, cut=0):
    counts = np.zeros((6, 4172), np.int64)
    counts[1:, 1100 - 850], counts[5, 1100 + 40] = ml, airless_ml
    return assess(Histograms(counts, 1.0), segmentation, {Side.LEFT: cut, Side.RIGHT: 0}, scan)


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
        (
            {"segmentation": replace(SOUND, pleural_space_ml={"left": 300, "right": 0})},
            "pleural_space",
        ),
        (
            {"segmentation": replace(SOUND, fissure_support={Fissure.LEFT_OBLIQUE: 0.1})},
            "fissure_unseen",
        ),
        ({"scan": Acquisition(thickness_mm=5)}, "thick_slices"),
        ({"scan": replace(THIN, lossy=True)}, "lossy"),
        ({"scan": replace(THIN, expiratory=True)}, "expiratory"),
    ],
)
def test_each_doubt_asks_for_review(change, code):
    _, quality = assessed(**change)
    assert (quality.verdict, [finding.code for finding in quality.findings]) == ("review", [code])


@pytest.mark.parametrize(
    ("change", "verdict"), [({"cut": 4000}, "fail"), ({"ml": (0, 0, 950, 450, 1200)}, "review")]
)
def test_a_lung_that_is_cut_off_or_absent_gives_no_figure_and_no_total(change, verdict):
    regions, quality = assessed(**change)
    given = {name for name, figures in regions.items() if figures.volume_ml is not None}
    assert (quality.verdict, given) == (verdict, {"right_lung", "rul", "rml", "rll"})
