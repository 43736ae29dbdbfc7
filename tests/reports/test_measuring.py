import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from lobenode.reports.extents import ScanEdges, lung_spans_mm
from lobenode.reports.figures import MEASUREMENTS
from lobenode.reports.measuring import Histograms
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
    edges, lobes = ScanEdges(sitk.DICOMOrient(ct, orientation)), like(ct, labels)
    for mask in (sitk.DICOMOrient(lobes, orientation), lobes[4:28, 3:12, 4:]):
        assert edges.cut_face_mm2(mask)[1:].tolist() == [5 * 2.0 * 6 * 1.5, 0, 0, 0, 0]
    assert not edges.cut_face_mm2(lobes[4:28, 3:12, 4:20]).any()


@pytest.mark.parametrize("orientation", ["LPS", "SRA"])
def test_heights_and_widths_follow_the_patient(orientation):
    ct, labels = block(), np.zeros((24, 24, 32))
    labels[10:20, 5:10, 20:26], labels[4:10, 5:10, 18:22], labels[5:15, 5:10, 5:10] = 1, 2, 3
    left, right = lung_spans_mm(sitk.DICOMOrient(like(ct, labels), orientation)).values()
    assert (np.ptp(left[2]), np.ptp(right[2]), np.ptp([left[0], right[0]])) == (40, 25, 21 * 1.5)


def test_uneven_slices_count_by_their_width():
    ct, weights = block(), np.linspace(0.5, 2, 24)
    figures = Histograms.of(ct, like(ct, np.ones((24, 24, 32))), weights).figures(Region.LUL)
    assert figures.volume_ml == pytest.approx(weights.sum() * 24 * 32 * 0.0075, abs=0.051)
    mean_hu = np.average(sitk.GetArrayFromImage(ct).mean((1, 2)), weights=weights)
    assert figures.mean_hu == pytest.approx(mean_hu, abs=0.051)


@pytest.mark.parametrize("spacing", [(0.7, 0.7, 1.0), (1.5, 1.5, 1.5), (0.9, 0.9, 5.0)])
def test_opacities_are_counted_whole_and_vessels_and_airways_not_at_all(spacing):
    z, y, x = np.ix_(*(np.arange(0, 120, mm) for mm in spacing[::-1]))
    hazy = (abs(z - 30) < 21) & (abs(y - 33) < 22) & (abs(x - 31) < 23)
    solid = np.sqrt((z - 85) ** 2 + (y - 85) ** 2 + (x - 35) ** 2) < 24
    solid = solid | (abs(z - 85) < 16) & (abs(y - 30) < 17) & (abs(x - 35) < 18)
    from_bronchus, from_vessel = np.hypot(y - 90, x - 95), np.hypot(y - 30, x - 90)
    tubes = (
        (abs(from_bronchus - 5) < 1) | (from_vessel < 4) | (np.hypot(y - 40, x - 40) < 1.5) & hazy
    )
    hu = np.select(
        np.broadcast_arrays(tubes, from_vessel < 5, hazy, solid), [40, -600, -600, 30], -870
    )
    ct = sitk.GetImageFromArray(hu.astype(np.int16))
    ct.SetSpacing(spacing)
    figures = Histograms.of(ct, like(ct, np.ones(hu.shape))).figures(Region.LUL)
    assert figures.ground_glass_percent == pytest.approx(100 * (hazy & ~tubes).mean(), abs=0.006)
    assert figures.consolidation_percent == pytest.approx(100 * solid.mean(), rel=0.005)
