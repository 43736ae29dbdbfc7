"""Where the lungs end and the heart lies, and where the scan cuts a lung."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from lobenode.dicom_io.stack import image_axes
from lobenode.pipeline.anatomy import Lobe, Side

_BINS = len(Lobe) + 1
_HEART_GRID_MM = 5.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Heart:
    leftwards_mm: float
    """From the middle of the chest."""
    hu: float


def lung_spans_mm(lobes: sitk.Image) -> dict[Side, NDArray[np.float64]]:
    """For each lung, where it begins and ends: left-right, front-back and foot-head."""
    labels = sitk.GetArrayViewFromImage(lobes)
    across, along_z = np.zeros(labels.shape[1:], np.uint8), np.zeros(len(labels), np.uint8)
    for z, plane in enumerate(labels):
        bits = np.uint8(1) << plane
        across |= bits
        along_z[z] = np.bitwise_or.reduce(bits, axis=None)
    present = [np.bitwise_or.reduce(across, 0), np.bitwise_or.reduce(across, 1), along_z]
    spans = {side: np.zeros((3, 2)) for side in Side}
    for side in Side:
        for span, axis in zip(spans[side], image_axes(lobes.GetDirection()), strict=True):
            planes = np.flatnonzero(present[axis] & sum(1 << lobe for lobe in side.lobes))
            if len(planes):
                span[:] = np.array([planes[0], planes[-1] + 1]) * lobes.GetSpacing()[axis]
    return spans


def lungs_box_mm(lobes: sitk.Image) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The lowest and highest patient coordinates of any lobe, to a few millimetres."""
    strides = [max(1, int(_HEART_GRID_MM / mm)) for mm in lobes.GetSpacing()]
    indices = np.argwhere(
        sitk.GetArrayViewFromImage(lobes).T[tuple(slice(None, None, n) for n in strides)]
    )
    steps = np.reshape(lobes.GetDirection(), (3, 3)) * lobes.GetSpacing() * strides
    points = indices @ steps.T + lobes.GetOrigin()
    return points.min(0), points.max(0)


def find_heart(ct: sitk.Image, lobes: sitk.Image) -> Heart | None:
    """What is not lung in the front of the chest, a little below the middle of the lungs."""
    low, high = lungs_box_mm(lobes)
    extent = high - low
    size = np.ceil(extent * (0.7, 0.3, 0.2) / _HEART_GRID_MM + 1).astype(int)
    grid = {
        "size": size.tolist(),
        "outputOrigin": (low + extent * (0.15, 0.1, 0.33)).tolist(),
        "outputSpacing": (
            extent[0] * 0.7 / max(1, size[0] - 1) or 1,
            _HEART_GRID_MM,
            _HEART_GRID_MM,
        ),
        "interpolator": sitk.sitkNearestNeighbor,
    }
    hu, labels = (sitk.GetArrayFromImage(sitk.Resample(image, **grid)) for image in (ct, lobes))
    tissue = (labels == 0) & (hu > -200)
    if (blood := tissue & (hu > -30)).sum() < 100:
        return None
    across = np.nonzero(tissue)[2].mean() / (size[0] - 1) - 0.5
    return Heart(
        leftwards_mm=float(across * 0.7 * extent[0]), hu=float(np.quantile(hu[blood], 0.6))
    )


class ScanEdges:
    """The ends of a scan, and the rim of its field of view."""

    def __init__(self, ct: sitk.Image) -> None:
        self._ct = ct
        self._axial = 2 - image_axes(ct.GetDirection())[2]  # arrays are z, y, x
        self._rim = _rim_of_field(np.moveaxis(sitk.GetArrayViewFromImage(ct), self._axial, 0))

    def cut_face_mm2(self, mask: sitk.Image) -> NDArray[np.float64]:
        """The area over which each label meets an edge. `mask` covers all or part of the grid."""
        ct, axial = self._ct, self._axial
        if not np.allclose(mask.GetDirection(), ct.GetDirection(), atol=1e-3):
            cosines = ct.GetDirection()
            code = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(cosines)
            mask = sitk.DICOMOrient(mask, code)
        labels, starts = (
            sitk.GetArrayViewFromImage(mask),
            ct.TransformPhysicalPointToIndex(mask.GetOrigin())[::-1],
        )
        spacing_mm = np.array(ct.GetSpacing()[::-1])
        area = np.zeros(_BINS)
        for axis, (start, size) in enumerate(zip(starts, ct.GetSize()[::-1], strict=True)):
            face_mm2 = spacing_mm.prod() / spacing_mm[axis]
            planes = np.moveaxis(labels, axis, 0)
            # The outermost plane may be empty where a tool has padded or resampled the volume.
            for end in (planes[: max(0, 2 - start)], planes[max(0, size - 2 - start) :]):
                counts = [np.bincount(plane.ravel(), minlength=_BINS) for plane in end]
                area += face_mm2 * np.max(counts, 0) if counts else 0
        planes = np.moveaxis(labels, axial, 0)
        row, column = np.delete(starts, axial)
        rim = self._rim[row : row + planes.shape[1], column : column + planes.shape[2]]
        rim_mm2 = spacing_mm[axial] * np.delete(spacing_mm, axial).mean()
        area += rim_mm2 * np.bincount(planes[:, rim].ravel(), minlength=_BINS)
        return area


def _rim_of_field(slices: NDArray[np.int16]) -> NDArray[np.bool_]:
    """A ring just inside the reconstructed circle, outside which every slice is the same."""
    some = slices[:: max(1, len(slices) // 24)]
    outside = sitk.GetImageFromArray((some.max(0) == some.min(0)).astype(np.uint8))
    outside = sitk.BinaryMorphologicalOpening(outside, (2, 2))
    ring = sitk.BinaryDilate(outside, (3, 3)) - sitk.BinaryDilate(outside, (2, 2))
    return np.asarray(sitk.GetArrayFromImage(ring) > 0)
