"""Counts on the source voxels: volumes, densities, and where the scan cuts a lung."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.pipeline.anatomy import Lobe, Segmentation, Side
from lobenode.reports.report import Figures, Region

_LOWEST_HU = -1100  # what lies below is padding
_HIGHEST_HU = 3071
_HU = np.arange(_LOWEST_HU, _HIGHEST_HU + 1)
_BINS = len(Lobe) + 1


@dataclass(frozen=True, slots=True)
class Histograms:
    """Voxels per lobe and Hounsfield unit: every density figure comes from this one pass."""

    counts: NDArray[np.int64]
    voxel_ml: float

    @classmethod
    def of(cls, ct: sitk.Image, lobes: sitk.Image) -> "Histograms":
        counts = np.zeros(_BINS * len(_HU), np.int64)
        planes = zip(sitk.GetArrayViewFromImage(ct), sitk.GetArrayViewFromImage(lobes), strict=True)
        for hu, labels in planes:
            inside = labels > 0
            bins = hu[inside].clip(_LOWEST_HU, _HIGHEST_HU) - _LOWEST_HU
            counts += np.bincount(labels[inside] * np.int32(len(_HU)) + bins, minlength=len(counts))
        return cls(counts.reshape(_BINS, -1), float(np.prod(ct.GetSpacing())) / 1000)

    def volume_ml(self, region: Region, *, above_hu: float = -np.inf) -> float:
        return float(self._of(region)[above_hu < _HU].sum() * self.voxel_ml)

    def figures(self, region: Region) -> Figures:
        if not (volume_ml := self.volume_ml(region)):
            return Figures()
        mean_hu = float(np.average(_HU, weights=self._of(region)))
        return Figures(volume_ml=round(volume_ml, 1), mean_hu=round(mean_hu, 1))

    def _of(self, region: Region) -> NDArray[np.int64]:
        return np.asarray(self.counts[list(region.lobes)].sum(0))


@dataclass(frozen=True, slots=True, kw_only=True)
class Hemithorax:
    lung_cut_mm2: float = 0
    pleural_space_ml: float = 0
    pleural_space_cut_mm2: float = 0


def measure_sides(ct: sitk.Image, segmentation: Segmentation) -> dict[Side, Hemithorax]:
    lobes_cut_mm2 = cut_face_mm2(ct, segmentation.lobes)
    sides = {}
    for side in Side:
        sides[side] = Hemithorax(lung_cut_mm2=float(lobes_cut_mm2[list(side.lobes)].sum()))
        if (space := segmentation.pleural_spaces.get(side)) is not None:
            voxels = np.count_nonzero(sitk.GetArrayViewFromImage(space))
            sides[side] = replace(
                sides[side],
                pleural_space_ml=float(voxels * np.prod(ct.GetSpacing()) / 1000),
                pleural_space_cut_mm2=float(cut_face_mm2(ct, space)[1]),
            )
    return sides


def cut_face_mm2(ct: sitk.Image, lobes: sitk.Image) -> NDArray[np.float64]:
    """The area over which each label meets an end of the scan or the edge of the field of view."""
    hu, labels = sitk.GetArrayViewFromImage(ct), sitk.GetArrayViewFromImage(lobes)
    spacing_mm = np.array(ct.GetSpacing()[::-1])
    axial = int(np.abs(ct.GetDirection()[6:][::-1]).argmax())
    area = np.zeros(_BINS)
    for axis in range(3):
        face_mm2 = spacing_mm.prod() / spacing_mm[axis]
        planes = np.moveaxis(labels, axis, 0)
        # The outermost plane may be empty where a tool has padded or resampled the volume.
        for end in (planes[:2], planes[-2:]):
            area += face_mm2 * np.max([np.bincount(p.ravel(), minlength=_BINS) for p in end], 0)
    rim = _rim_of_field(np.moveaxis(hu, axial, 0))
    rim_mm2 = spacing_mm[axial] * np.delete(spacing_mm, axial).mean()
    area += rim_mm2 * np.bincount(np.moveaxis(labels, axial, 0)[:, rim].ravel(), minlength=_BINS)
    return area


def _rim_of_field(slices: NDArray[np.int16]) -> NDArray[np.bool_]:
    """A ring just inside the reconstructed circle, outside which every slice is the same."""
    some = slices[:: max(1, len(slices) // 24)]
    outside = sitk.GetImageFromArray((some.max(0) == some.min(0)).astype(np.uint8))
    outside = sitk.BinaryMorphologicalOpening(outside, (2, 2))
    ring = sitk.BinaryDilate(outside, (3, 3)) - sitk.BinaryDilate(outside, (2, 2))
    return np.asarray(sitk.GetArrayFromImage(ring) > 0)
