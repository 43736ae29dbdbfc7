"""Paints disease into real chests. Every function takes HU and a soft mask of one lung."""

import torch
from torch import Tensor

from lobenode.pipeline.resampling import blur
from lobenode.pipeline.training.fields import (
    chance,
    choice,
    coordinates,
    ellipsoid,
    noise,
    rotation,
    uniform,
    warp,
)


def add_disease(hu: Tensor, lung: Tensor, voxel_mm: float) -> tuple[Tensor, Tensor]:
    """The new HU, and the part of the mask that has become pleural space."""
    pleural_space = torch.zeros_like(lung)
    if (lung[::2, ::2, ::2] > 0.5).sum() < 50:
        return hu, pleural_space
    if chance(0.3):
        hu = choice([ground_glass, ground_glass, _fibrosis, _bullae])(hu, lung, voxel_mm)
    if chance(0.4):
        hu = _consolidation(hu, lung, voxel_mm)
    if chance(0.35):
        hu = _mass(hu, lung, voxel_mm)
    if chance(0.2):
        fill = choice([_effusion, _effusion, _pneumothorax])
        hu, pleural_space = fill(hu, lung, voxel_mm)
    return hu, pleural_space


def densify(hu: Tensor, share: Tensor) -> Tensor:
    """Replaces a share of each voxel's air by tissue."""
    return hu - share * hu.clamp(max=0)


def ground_glass(hu: Tensor, lung: Tensor, voxel_mm: float) -> Tensor:
    field = noise(hu.shape, uniform(15, 70) / voxel_mm) + 0.4 * noise(hu.shape, 7 / voxel_mm)
    patches = torch.sigmoid(uniform(1.5, 6) * (field + uniform(-1, 1.5)))
    return densify(hu, uniform(0.15, 0.8) * patches * lung)


def airless_lobe(hu: Tensor, lung: Tensor, oblique_voxels: Tensor, voxel_mm: float) -> Tensor:
    """All or most of the lung on one side of the oblique fissure."""
    region = torch.sigmoid(choice([-4, 4]) * oblique_voxels)
    region *= torch.sigmoid(6 * (noise(hu.shape, 50 / voxel_mm) + uniform(0, 4)))
    tissue = _tissue(hu, uniform(25, 80), uniform(3, 14), voxel_mm)
    return _fill(hu, lung, region, tissue, voxel_mm)


def paste(hu: Tensor, lung: Tensor, lesion: Tensor, voxel_mm: float) -> Tensor:
    """Another patient's lesion, given as density above air: turned, enlarged and faded out."""
    if not (lung[::2, ::2, ::2] > 0.5).any():
        return hu
    matrix = rotation(100) / uniform(1, 2)
    middle = (torch.tensor(lesion.shape) - 1) / 2
    fade = torch.sigmoid(14 * (0.9 - ellipsoid(lesion.shape, (0, 0, 0), middle.tolist())))
    centre = middle - matrix @ torch.tensor(_point_in(lung > 0.5))
    density = warp((lesion * fade)[None], hu.shape, centre=centre, matrix=matrix, bend_voxels=0.5)
    return _fill(hu, lung, torch.ones_like(lung), density[0] - 1000, voxel_mm)


def add_gas(hu: Tensor, lungs: Tensor, voxel_mm: float) -> Tensor:
    """Stomach and bowel gas under the diaphragm, which must not be taken for lung."""
    clear = (blur(lungs, [2.5 / voxel_mm] * 3) < 0.05) & (hu > -200) & (hu < 200)
    above = lungs.flip(0).cumsum(0).flip(0)
    abdomen = clear & (above > 60 / voxel_mm) & (above >= above[0] - 1)
    if abdomen[::2, ::2, ::2].sum() < 50:
        return hu
    centre = _point_in(abdomen)
    radius = ellipsoid(hu.shape, centre, [uniform(20, 60) / voxel_mm for _ in range(3)])
    gas = torch.sigmoid(15 * (1 - radius + 0.15 * noise(hu.shape, 30 / voxel_mm)))
    if chance(0.5):  # a fluid level
        gas = gas * torch.sigmoid(2 * (centre[1] + uniform(-3, 6) - coordinates(hu.shape)[1]))
    else:  # loops
        gas = gas * torch.sigmoid(10 * (noise(hu.shape, 22 / voxel_mm).abs() - 0.3))
    return hu.lerp(torch.tensor(-990.0), gas * blur(abdomen.float(), [0.5] * 3))


def _fibrosis(hu: Tensor, lung: Tensor, voxel_mm: float) -> Tensor:
    periphery = 1 - blur(lung, [uniform(8, 25) / voxel_mm] * 3)
    extent = torch.sigmoid(10 * periphery + noise(hu.shape, 50 / voxel_mm) - uniform(1, 4))
    walls = torch.exp(-noise(hu.shape, uniform(4, 9) / voxel_mm).square() * uniform(0.7, 4))
    return densify(hu, uniform(0.5, 0.95) * extent * walls * lung)


def _bullae(hu: Tensor, lung: Tensor, voxel_mm: float) -> Tensor:
    field = noise(hu.shape, uniform(12, 45) / voxel_mm).abs()
    cysts = torch.sigmoid(12 * (field - uniform(0.2, 1.2))) * _part(
        noise(hu.shape, 80 / voxel_mm), lung, uniform(0.2, 0.9), softness=0.2
    )
    return hu.lerp(torch.tensor(uniform(-1000, -960)), cysts * lung.square())


def _consolidation(hu: Tensor, lung: Tensor, voxel_mm: float) -> Tensor:
    z, y, x = coordinates(hu.shape)
    direction = torch.randn(3) + torch.tensor([-0.3, 0.7, 0])  # mostly dependent and basal
    direction = direction / direction.norm() * voxel_mm
    field_mm = direction[0] * z + direction[1] * y + direction[2] * x
    field_mm = field_mm + choice([3, 10, 25, 70]) * noise(hu.shape, uniform(30, 70) / voxel_mm)
    field_mm += uniform(0, 6) * noise(hu.shape, 9 / voxel_mm)
    region = _part(field_mm, lung, 0.03 + 0.72 * uniform(0, 1) ** 1.7, softness=uniform(0.7, 5))
    if chance(0.7):
        scale = uniform(14, 30) / voxel_mm
        tubes = noise(hu.shape, scale).square() + noise(hu.shape, scale).square()
        bronchograms = torch.exp(-(tubes * uniform(12, 50)).clamp(max=20))
        region = region * (1 - uniform(0.3, 0.9) * bronchograms * lung.square())
    tissue_hu = uniform(25, 60) if chance(0.7) else uniform(55, 110)
    return _fill(hu, lung, region, _tissue(hu, tissue_hu, uniform(3, 14), voxel_mm), voxel_mm)


def _mass(hu: Tensor, lung: Tensor, voxel_mm: float) -> Tensor:
    size = uniform(10, 45) / voxel_mm
    near_pleura = (lung > 0.5) & (blur(lung, [size / 2] * 3) < 0.85)
    centre = _point_in(near_pleura if near_pleura[::2, ::2, ::2].any() else lung > 0.5)
    radius = ellipsoid(hu.shape, centre, [size * uniform(0.75, 1.3) for _ in range(3)])
    radius += uniform(0.04, 0.18) * noise(hu.shape, size * 0.7)
    radius += uniform(0, 0.07) * noise(hu.shape, 5 / voxel_mm)
    region = torch.sigmoid((1 - radius) * size * voxel_mm / uniform(0.4, 1.2))
    tissue = _tissue(hu, uniform(15, 75), uniform(2, 14), voxel_mm)
    return _fill(hu, lung, region, tissue, voxel_mm)


def _effusion(hu: Tensor, lung: Tensor, voxel_mm: float) -> tuple[Tensor, Tensor]:
    z, y, _ = coordinates(hu.shape)
    meniscus_mm = uniform(40, 120) * (1 - blur(lung, [14 / voxel_mm] * 3))
    depth_mm = (y - uniform(0, 0.5) * z) * voxel_mm + meniscus_mm
    depth_mm += uniform(1, 5) * noise(hu.shape, 60 / voxel_mm)
    # A side full of fluid is also what a pneumonectomy leaves.
    share = 1.0 if chance(0.08) else 0.04 + 0.5 * uniform(0, 1) ** 1.5
    fluid = _part(depth_mm, lung, share, softness=0.7) if share < 1 else torch.ones_like(lung)
    if chance(0.6):  # the lung that floats on it is compressed
        folds_mm = depth_mm + 8 * noise(hu.shape, 30 / voxel_mm)
        airless = _part(folds_mm, lung, min(1, share + uniform(0, 0.15)), softness=1.5)
        tissue = _tissue(hu, uniform(35, 100), 10, voxel_mm)
        hu = _fill(hu, lung, airless, tissue, voxel_mm)
    water = _tissue(hu, uniform(-5, 18), 2, voxel_mm)
    return _fill(hu, lung, fluid, water, voxel_mm).lerp(water, fluid * lung), fluid * lung


def _pneumothorax(hu: Tensor, lung: Tensor, voxel_mm: float) -> tuple[Tensor, Tensor]:
    z, y, _ = coordinates(hu.shape)
    rim_mm = uniform(60, 200) * (1 - blur(lung, [16 / voxel_mm] * 3))
    height_mm = (uniform(-0.2, 0.4) * z - y) * voxel_mm + rim_mm
    share = uniform(0.05, 0.55)
    air = _part(height_mm, lung, share, softness=0.7)
    visceral_pleura = 4 * air * (1 - air) * uniform(0.05, 0.25)
    hu = densify(hu, (share * uniform(0.2, 0.7) + visceral_pleura) * lung)
    empty = -1000 + uniform(2, 12) * torch.randn_like(hu)
    return hu.lerp(empty, air * lung.square()), air * lung


def _fill(hu: Tensor, lung: Tensor, region: Tensor, tissue: Tensor, voxel_mm: float) -> Tensor:
    """Fills a little past the pleura: a dark rim of partial volume would give the border away."""
    reach = blur(lung, [uniform(2, 4) / voxel_mm] * 3) * uniform(4, 25)
    return hu.lerp(hu.maximum(tissue), region * reach.clamp(max=1))


def _tissue(hu: Tensor, mean_hu: float, mottle_hu: float, voxel_mm: float) -> Tensor:
    mottle = mottle_hu * noise(hu.shape, uniform(6, 20) / voxel_mm)
    return mean_hu + mottle + uniform(2, 30) / voxel_mm * torch.randn_like(hu)


def _part(field: Tensor, lung: Tensor, share: float, *, softness: float) -> Tensor:
    """Where `field` is highest, taking `share` of the lung."""
    level = field[::2, ::2, ::2][lung[::2, ::2, ::2] > 0.5].quantile(1 - share)
    return torch.sigmoid((field - level) / softness)


def _point_in(mask: Tensor) -> list[float]:
    points = mask[::2, ::2, ::2].nonzero()
    point = 2 * points[int(uniform(0, len(points) - 1))]
    return [float(index) - (size - 1) / 2 for index, size in zip(point, mask.shape, strict=True)]
