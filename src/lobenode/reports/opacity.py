"""Opacities by density range, without the vessels and airway walls that share those densities.

They are told apart by size: an opacity is wide in every direction.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

GROUND_GLASS_HU = -750
CONSOLIDATION_HU = -400

_CELL_MM = 2.0
_GROUND_GLASS_RADIUS_MM = 3.0
_CONSOLIDATION_RADIUS_MM = 5.0


class Opacity(IntEnum):
    GROUND_GLASS = 1
    CONSOLIDATION = 2


def opacity_planes(ct: sitk.Image, lobes: sitk.Image) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """The index and the Opacity values of each plane that has any."""
    factors = [max(1, round(_CELL_MM / mm)) for mm in ct.GetSpacing()]
    cells = sitk.BinShrink(ct, factors)
    density, cell_mm = sitk.GetArrayViewFromImage(cells), cells.GetSpacing()[::-1]
    hu, labels = sitk.GetArrayViewFromImage(ct), sitk.GetArrayViewFromImage(lobes)
    middles = zip(factors[::-1], density.shape, strict=True)
    lung = labels[tuple(slice(f // 2, f * n, f) for f, n in middles)] > 0

    def radii(mm: float, extra: int = 0) -> list[int]:
        return [max(1, round(mm / size)) + extra for size in cell_mm]

    solid = lung & (density >= CONSOLIDATION_HU)
    hazy = _eroded(lung & (density >= GROUND_GLASS_HU), radii(_GROUND_GLASS_RADIUS_MM))
    hazy &= ~_grown(solid, [1, 1, 1]) | _grown(
        _eroded(lung & ~solid & (density >= GROUND_GLASS_HU), [1, 1, 1]), [1, 1, 1]
    )
    consolidated = _grown(
        _eroded(solid, radii(_CONSOLIDATION_RADIUS_MM)), radii(_CONSOLIDATION_RADIUS_MM, 1)
    )
    zones = _grown(hazy, radii(_GROUND_GLASS_RADIUS_MM, 1)) + consolidated * np.uint8(2)

    z, rows, columns = (
        np.minimum(np.arange(size) // factor, count - 1)
        for size, factor, count in zip(hu.shape, factors[::-1], zones.shape, strict=True)
    )
    for index in np.flatnonzero(zones.max((1, 2))[z]):
        zone, plane = zones[z[index]].take(columns, 1).take(rows, 0), hu[index]
        dense = plane >= CONSOLIDATION_HU
        ground_glass = (zone > 0) & (plane >= GROUND_GLASS_HU) & ~dense
        values = ground_glass + (dense & (zone > 1)) * np.uint8(Opacity.CONSOLIDATION)
        yield int(index), values * (labels[index] > 0)


def _grown(mask: Mask, radii: list[int]) -> Mask:
    for axis, radius in enumerate(radii):
        source = np.moveaxis(mask, axis, 0)
        mask = mask.copy()
        target = np.moveaxis(mask, axis, 0)
        for shift in range(1, radius + 1):
            target[shift:] |= source[:-shift]
            target[:-shift] |= source[shift:]
    return mask


def _eroded(mask: Mask, radii: list[int]) -> Mask:
    return ~_grown(~mask, radii)
