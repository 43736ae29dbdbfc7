import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from lobenode.pipeline.anatomy import Segmentation
from lobenode.reports.figures import MEASUREMENTS
from lobenode.reports.measuring import Histograms, cut_face_mm2, measure_sides
from lobenode.reports.report import Region
from tests.series import block

MEMBERS = {"lungs": [1, 2, 3, 4, 5], "left_lung": [1, 2], "right_lung": [3, 4, 5]}
MEMBERS |= {"lul": [1], "lll": [2], "rul": [3], "rml": [4], "rll": [5]}


def like(image, array):
    labels = sitk.GetImageFromArray(array.astype(np.uint8))
    labels.CopyInformation(image)
    return labels


@given(seed=st.integers(0, 2**32))
def test_figures_equal_a_direct_computation(seed):
    ct = block()
    hu = sitk.GetArrayFromImage(ct)
    labels = np.random.default_rng(seed).integers(0, 6, hu.shape)
    histograms = Histograms.of(ct, like(ct, labels))
    for name, members in MEMBERS.items():
        inside, figures = np.isin(labels, members), histograms.figures(Region(name))
        assert figures.volume_ml == pytest.approx(inside.sum() * 0.0075, abs=0.051)
        assert figures.mean_hu == pytest.approx(hu[inside].mean(), abs=0.051)
        values = hu[inside]
        expected = {
            "aerated_volume_ml": (values < -100).sum() * 0.0075,
            "functional_volume_ml": ((values >= -950) & (values <= -500)).sum() * 0.0075,
            "mass_g": (1 + values / 1000).sum() * 0.0075,
            "laa950_percent": 100 * (values < -950).mean(),
            "laa910_percent": 100 * (values < -910).mean(),
            "perc15_hu": np.percentile(values, 15, method="inverted_cdf"),
            "haa_percent": 100 * ((values >= -600) & (values <= -250)).mean(),
        }
        for key, value in expected.items():
            assert getattr(figures, key) == pytest.approx(
                value, abs=0.51 / 10 ** MEASUREMENTS[key].decimals
            )


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
def test_the_cut_face_is_the_area_on_the_last_slice(orientation):
    ct, labels = block(), np.zeros((24, 24, 32))
    labels[10:, 5:10, 20:26], labels[5:15, 5:10, 5:10] = 1, 3
    images = (sitk.DICOMOrient(image, orientation) for image in (ct, like(ct, labels)))
    assert cut_face_mm2(*images)[1:].tolist() == [5 * 2.0 * 6 * 1.5, 0, 0, 0, 0]


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
def test_heights_and_widths_follow_the_patient(orientation):
    ct, labels = block(), np.zeros((24, 24, 32))
    labels[10:20, 5:10, 20:26], labels[4:10, 5:10, 18:22], labels[5:15, 5:10, 5:10] = 1, 2, 3
    ct, lobes = (sitk.DICOMOrient(image, orientation) for image in (ct, like(ct, labels)))
    segmentation = Segmentation(
        lobes=lobes, pleural_spaces={}, fissure_support={}, confidence={}, airway_ml=0
    )
    left, right = measure_sides(ct, segmentation).values()
    assert (left.height_mm, right.height_mm) == (40, 25)
    assert np.ptp(left.left_right_mm + right.left_right_mm) == 21 * 1.5
