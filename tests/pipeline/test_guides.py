"""The prior and the vessel map."""

import pytest
import SimpleITK as sitk
import torch
from safetensors.torch import load_file

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.engine import BUNDLED_WEIGHTS
from lobenode.pipeline.inputs import mirrored
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.resampling import Grid
from lobenode.pipeline.vessels import vessel_map


@pytest.mark.parametrize("side", Side)
def test_the_warped_prior_divides_a_lung_of_the_usual_shape(chest, side):
    lobes = torch.from_numpy(sitk.GetArrayFromImage(chest[1]))
    lung = torch.isin(lobes, torch.tensor(side.lobes, dtype=torch.uint8))
    grid = Grid(tuple(lobes.shape), chest[1].GetSpacing()[::-1])
    prior = warped_prior(load_file(BUNDLED_WEIGHTS / "prior.safetensors"), lung, grid, side)
    assert (prior.draw(grid) == lobes)[lung].float().mean() > 0.9


@pytest.mark.parametrize("side", Side)
def test_vessels_point_along_themselves_to_the_heart(side):
    """In a right lung: a vessel that runs up, then turns to the heart; and a nodule on its own."""
    hu, lung = torch.full((40, 40, 40), 40.0), torch.zeros((40, 40, 40), dtype=torch.bool)
    lung[2:38, 2:38, 2:30] = True
    hu[lung] = -870
    hu[10:31, 20, 10] = hu[30, 20, 10:30] = hu[8:11, 8:11, 20:23] = 30
    vectors = mirrored(vessel_map(mirrored(hu, side), mirrored(lung, side), side), side)
    assert vectors[:, 15, 20, 10].tolist() == [1, 0, 0]
    assert vectors[:, 30, 20, 18].tolist() == [0, 0, 1 if side is Side.RIGHT else -1]
    assert not vectors[:, :20, :15].any()
