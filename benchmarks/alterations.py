"""Generated disease for scoring, made by other methods than training's and sharing no code with it.

Volumes are (z, y, x) arrays in LPS order.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from lobenode.pipeline.anatomy import Side


@dataclass(frozen=True)
class Chest:
    hu: np.ndarray
    lobes: np.ndarray
    spacing_mm: tuple
    cavities: dict = field(default_factory=dict)
    """For each side where it is more than the lung."""

    def lung(self, side):
        return np.isin(self.lobes, side.lobes)

    def cavity(self, side):
        return self.cavities.get(side, self.lung(side))


def airless(chest, region):
    """Fills the region, and the partial volume around it, with the patient's own liver."""
    z, y, x = (round(axis.mean()) for axis in np.nonzero(chest.lung(Side.RIGHT)))
    dome = np.flatnonzero(chest.lung(Side.RIGHT)[:, y, x])[0]
    z = dome - round(30 / chest.spacing_mm[0])
    liver = chest.hu[z - 4 : z + 4, y - 8 : y + 8, x - 8 : x + 8]
    tissue = np.pad(
        liver, [(0, a - b) for a, b in zip(chest.hu.shape, liver.shape, strict=True)], "symmetric"
    )
    tissue = tissue - tissue.mean() + 45
    rim = ndimage.binary_dilation(region, iterations=2) & (chest.lobes == 0) & (chest.hu < -30)
    return replace(chest, hu=np.where(region | rim, np.maximum(chest.hu, tissue), chest.hu))


def dependent(chest, side, share):
    lung = chest.lung(side)
    level = np.quantile(np.nonzero(lung)[1], 1 - share)
    return lung & (np.arange(lung.shape[1])[:, None] >= level)


def pleural_space(chest, side, share, hu):
    """Fluid pushes the lung forwards, air pushes it back. The lung keeps its mass."""
    start = 0 if hu > -500 else share
    moved, position = _along(chest, side, 1, lambda t, _: (t - start) / (1 - share))
    lung = chest.lung(side)
    space = lung & ((position < 0) | (position > 1))
    denser = np.where(lung & (moved.hu < 0), (moved.hu + 1000) / (1 - share) - 1000, moved.hu)
    denser = np.where(lung, np.minimum(denser, np.maximum(moved.hu, 40)), denser)
    rim = ndimage.binary_dilation(space, iterations=2) & (chest.lobes == 0) & (chest.hu < hu)
    filling = hu + np.random.default_rng(0).normal(0, 12, lung.shape)
    return replace(
        chest,
        hu=np.where(space | rim, filling, denser),
        lobes=np.where(space, 0, moved.lobes),
        cavities={side: lung},
    )


def shifted_fissures(chest, mm):
    """Moves the inside of each lung upwards, by `mm` in its middle, and keeps its outline."""
    for side in Side:
        shift = mm / chest.spacing_mm[0]
        chest, _ = _along(
            chest, side, 0, lambda t, n, shift=shift: t - shift / n.max() * np.sin(np.pi * t)
        )
    return chest


def expired(chest):
    scale = np.array([0.8, 0.88, 0.95])
    tissue = np.minimum((chest.hu + 1000) / scale.prod() - 1000, np.maximum(chest.hu, 40))
    hu = np.where(chest.lobes > 0, tissue, chest.hu)
    return replace(chest, hu=hu, spacing_mm=tuple(scale * chest.spacing_mm))


def without_lung(chest, side):
    """The space fills with fluid."""
    return pleural_space(chest, side, 0.999, 10)


def without_upper_lobe(chest, side):
    """The other lobes stretch upwards into its place."""
    upper, lung = side.lobes[0], chest.lung(side)
    kept = (lung & (chest.lobes != upper)).sum(0) / np.maximum(lung.sum(0), 1)
    kept = ndimage.gaussian_filter(kept, 2) * 0.95
    moved, _ = _along(chest, side, 0, lambda t, _: t * kept)
    left_over = moved.lobes == upper
    return replace(moved, lobes=np.where(left_over, side.lobes[1], moved.lobes))


def thickened(chest):
    slices = len(chest.hu) // 2 * 2
    z_mm, *in_plane = chest.spacing_mm
    hu = (chest.hu[0:slices:2] + chest.hu[1:slices:2]) / 2
    return replace(chest, hu=hu, lobes=chest.lobes[0:slices:2], spacing_mm=(2 * z_mm, *in_plane))


def sharpened(chest):
    return replace(chest, hu=2.5 * chest.hu - 1.5 * ndimage.gaussian_filter(chest.hu, (0, 1, 1)))


def noisy(chest):
    return replace(chest, hu=chest.hu + np.random.default_rng(0).normal(0, 50, chest.hu.shape))


def _along(chest, side, axis, source_of):
    """On each line through one lung, the voxel at t (from 0 to 1) comes from source_of(t)."""
    lung = chest.lung(side)
    count = np.cumsum(lung, axis)
    length = np.maximum(count.take([-1], axis), 1)
    position = source_of((count - 0.5) / length, length)
    rank = np.clip(position * length - 0.5, 0, length - 1)
    order = np.argsort(~lung, axis, kind="stable")
    below, above = (
        np.take_along_axis(order, f(rank).astype(int), axis) for f in (np.floor, np.ceil)
    )
    part = rank % 1
    hu = (1 - part) * np.take_along_axis(chest.hu, below, axis)
    hu += part * np.take_along_axis(chest.hu, above, axis)
    lobes = np.take_along_axis(chest.lobes, np.where(part < 0.5, below, above), axis)
    moved = replace(
        chest, hu=np.where(lung, hu, chest.hu), lobes=np.where(lung, lobes, chest.lobes)
    )
    return moved, position
