import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from lobenode.pipeline.anatomy import Fissure
from lobenode.reports.fissures import visible_percent


def lung(present, error_mm=0.0, parenchyma_hu=-860):
    """A curved fissure over that share of a noisy lung, and a border that misses it by a little."""
    z, y, x = np.ix_(np.arange(150.0), np.arange(0, 150, 0.8), np.arange(0, 150, 0.8))
    distance = (z - 20 - 0.7 * y - 0.002 * (x - 75) ** 2) / 1.22
    random = np.random.default_rng(0)
    hu = parenchyma_hu + 100 * np.exp(-((distance / 0.7) ** 2) / 2) * (x < 150 * present)
    hu = hu + ndimage.gaussian_filter(random.normal(0, 90, hu.shape), 0.6)
    images = hu.astype(np.int16), (1 + (distance < error_mm)).astype(np.uint8)
    ct, lobes = map(sitk.GetImageFromArray, images)
    for image in (ct, lobes):
        image.SetSpacing((0.8, 0.8, 1))
    return ct, lobes


@pytest.mark.parametrize(("present", "error_mm"), [(1, 0), (0.7, 1.5), (0.4, -1), (0, 0)])
def test_the_visible_share_is_that_of_the_sheet_not_of_the_border(present, error_mm):
    found = visible_percent(*lung(present, error_mm))
    assert found == {Fissure.LEFT_OBLIQUE: pytest.approx(100 * present, abs=5)}


def test_nothing_is_said_of_a_fissure_in_dense_lung():
    assert visible_percent(*lung(1, parenchyma_hu=-100)) == {}
