"""How much of each border between lobes shows a fissure in the source images.

A lobe's border is always whole, and the fissure network bridges gaps by design, so neither can
say. This looks for the fissure itself: a thin bright sheet, parallel to the border and close to it.
"""

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.pipeline.anatomy import Fissure, Lobe

THICKEST_MM = 1.5

_SIDES = {
    Fissure.LEFT_OBLIQUE: ((Lobe.LUL,), Lobe.LLL),
    Fissure.RIGHT_OBLIQUE: ((Lobe.RUL, Lobe.RML), Lobe.RLL),
    Fissure.RIGHT_HORIZONTAL: ((Lobe.RUL,), Lobe.RML),
}
_STRIDE_MM = 1.5
_PLACES = 500
_NEIGHBOURS = 220
_STEP_MM = 0.6
_DEPTHS_MM = np.arange(-7, 8) * _STEP_MM
_FLANK_STEPS = 3
_PATCH_MM = np.mgrid[-3:4, -3:4].reshape(2, -1).T * 2.2
# Set on five training chests, so that a surface a centimetre off the fissure reads at most 10 %.
_DIMMEST_SHARE = 0.35
_LEAST_RISE_IN_NOISE = 0.2
_LEAST_RISE_HU = 1
_AERATED_HU = -500


def visible_percent(ct: sitk.Image, lobes: sitk.Image) -> dict[Fissure, float]:
    """Leaves out a fissure that lies mostly in dense lung, where none could be seen."""
    from scipy import ndimage, spatial

    spacing_mm = np.array(ct.GetSpacing()[::-1])
    strides = np.maximum(1, np.rint(_STRIDE_MM / spacing_mm)).astype(int)
    hu, labels = sitk.GetArrayViewFromImage(ct), sitk.GetArrayViewFromImage(lobes)
    steps = _steps(np.ascontiguousarray(labels[tuple(slice(None, None, n) for n in strides)]))
    shares = {}
    for fissure, (uppers, lower) in _SIDES.items():
        points, areas = _border(steps, uppers, lower, strides * spacing_mm)
        if len(points) < 2 * _NEIGHBOURS:
            continue
        random = np.random.default_rng(0)
        places = random.choice(points, _PLACES, p=areas / areas.sum())
        around = points[spatial.KDTree(points).query(places, _NEIGHBOURS)[1]]
        centred = around - around.mean(1, keepdims=True)
        axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)[1]
        normals = axes[:, :, 0]
        places -= normals * np.sum((places - around.mean(1)) * normals, 1, keepdims=True)
        patches = places[:, None] + _PATCH_MM @ axes[:, :, 1:].transpose(0, 2, 1)
        where = patches[:, :, None] + _DEPTHS_MM[:, None] * normals[:, None, None]
        profiles = ndimage.map_coordinates(
            hu, np.moveaxis(where / spacing_mm, -1, 0), np.float32, order=1, mode="nearest"
        )
        aerated = np.quantile(profiles, 0.75, axis=(1, 2)) < _AERATED_HU
        if aerated.mean() > 0.5:
            shares[fissure] = 100 * float(_shows_sheet(profiles[aerated]).mean())
    return shares


def _shows_sheet(profiles: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Axes: place, point of its patch, depth. A sheet raises most of a patch; a vessel, little."""
    n = _FLANK_STEPS
    middle = profiles[..., n:-n]
    rises = np.stack([middle - profiles[..., : -2 * n], middle - profiles[..., 2 * n :]])
    rise = np.quantile(rises.mean(0), _DIMMEST_SHARE, axis=1).max(1)
    return np.asarray(rise > max(_LEAST_RISE_HU, _LEAST_RISE_IN_NOISE * np.median(np.abs(rises))))


def _steps(labels: NDArray[np.uint8]) -> list[tuple[NDArray[np.float64], NDArray[np.uint8]]]:
    """For each axis: where one lobe meets another, and the two lobes."""
    found = []
    for step in np.eye(3, dtype=int):
        a = labels[tuple(slice(size - n) for size, n in zip(labels.shape, step, strict=True))]
        b = labels[tuple(slice(n, None) for n in step)]
        meeting = np.nonzero((a != b) & (a > 0) & (b > 0))
        found.append((np.transpose(meeting) + step / 2, np.stack([a[meeting], b[meeting]])))
    return found


def _border(
    steps: list[tuple[NDArray[np.float64], NDArray[np.uint8]]],
    uppers: tuple[Lobe, ...],
    lower: Lobe,
    cell_mm: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    points, areas = [], []
    for (where, pairs), mm in zip(steps, cell_mm, strict=True):
        on = np.isin(pairs.min(0), uppers) & (pairs.max(0) == lower)
        points.append(where[on] * cell_mm)
        areas.append(np.full(on.sum(), cell_mm.prod() / mm))
    return np.concatenate(points), np.concatenate(areas)
