"""Counts on the source voxels: volumes, densities, and where the scan cuts a lung."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.dicom_io.stack import image_axes
from lobenode.pipeline.anatomy import Lobe, Segmentation, Side
from lobenode.reports.figures import Figures
from lobenode.reports.report import Region

_LOWEST_HU = -1400  # below the undershoot of a sharp kernel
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
        counts = self._of(region)
        mean_hu = float(np.average(_HU, weights=counts))

        def part(lowest_hu: int, highest_hu: int) -> float:
            return float(counts[(lowest_hu <= _HU) & (highest_hu >= _HU)].sum() / counts.sum())

        return Figures(
            volume_ml=volume_ml,
            mean_hu=mean_hu,
            aerated_volume_ml=volume_ml * part(_LOWEST_HU, -101),
            functional_volume_ml=volume_ml * part(-950, -500),
            mass_g=volume_ml * (1 + mean_hu / 1000),
            laa950_percent=100 * part(_LOWEST_HU, -951),
            laa910_percent=100 * part(_LOWEST_HU, -911),
            perc15_hu=float(_HU[np.searchsorted(counts.cumsum(), 0.15 * counts.sum())]),
            haa_percent=100 * part(-600, -250),
        )

    def _of(self, region: Region) -> NDArray[np.int64]:
        return np.asarray(self.counts[list(region.lobes)].sum(0))


@dataclass(frozen=True, slots=True, kw_only=True)
class Hemithorax:
    height_mm: float = 0
    left_right_mm: tuple[float, float] = (0, 0)
    """Where the lung begins and ends."""
    lung_cut_mm2: float = 0
    pleural_space_ml: float = 0
    pleural_space_cut_mm2: float = 0


def measure_sides(ct: sitk.Image, segmentation: Segmentation) -> dict[Side, Hemithorax]:
    lobes_cut_mm2 = cut_face_mm2(ct, segmentation.lobes)
    axes = image_axes(ct.GetDirection())[::2]
    present = _lobes_along_axes(sitk.GetArrayViewFromImage(segmentation.lobes))
    sides = {}
    for side in Side:
        across, upwards = (_span_mm(present[axis], side, ct.GetSpacing()[axis]) for axis in axes)
        sides[side] = Hemithorax(
            height_mm=upwards[1] - upwards[0],
            left_right_mm=across,
            lung_cut_mm2=float(lobes_cut_mm2[list(side.lobes)].sum()),
        )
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
    axial = 2 - image_axes(ct.GetDirection())[2]  # arrays are z, y, x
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


def _lobes_along_axes(labels: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    """For x, y and z: which lobes each plane holds, as one bit per lobe."""
    across, along_z = np.zeros(labels.shape[1:], np.uint8), np.zeros(len(labels), np.uint8)
    for z, plane in enumerate(labels):
        bits = np.uint8(1) << plane
        across |= bits
        along_z[z] = np.bitwise_or.reduce(bits, axis=None)
    return [np.bitwise_or.reduce(across, 0), np.bitwise_or.reduce(across, 1), along_z]


def _span_mm(present: NDArray[np.uint8], side: Side, spacing_mm: float) -> tuple[float, float]:
    planes = np.flatnonzero(present & sum(1 << lobe for lobe in side.lobes))
    return (planes[0] * spacing_mm, (planes[-1] + 1) * spacing_mm) if len(planes) else (0, 0)


def _rim_of_field(slices: NDArray[np.int16]) -> NDArray[np.bool_]:
    """A ring just inside the reconstructed circle, outside which every slice is the same."""
    some = slices[:: max(1, len(slices) // 24)]
    outside = sitk.GetImageFromArray((some.max(0) == some.min(0)).astype(np.uint8))
    outside = sitk.BinaryMorphologicalOpening(outside, (2, 2))
    ring = sitk.BinaryDilate(outside, (3, 3)) - sitk.BinaryDilate(outside, (2, 2))
    return np.asarray(sitk.GetArrayFromImage(ring) > 0)
