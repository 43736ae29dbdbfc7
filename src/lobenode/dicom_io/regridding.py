"""Between a tilted or uneven stack and the regular grid that an engine needs."""

from itertools import product

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.refusal import require_usable_grid
from lobenode.dicom_io.stack import Stack

_AIR_HU = -1024


def regular_volume(ct: sitk.Image, stack: Stack) -> sitk.Image:
    """`ct` has one plane for each slice of the stack."""
    return _regular(ct, stack, labels=False)


def regular_labels(labels: sitk.Image, stack: Stack) -> sitk.Image:
    return _regular(labels, stack, labels=True)


def _regular(ct: sitk.Image, stack: Stack, *, labels: bool) -> sitk.Image:
    if stack.regular:
        return ct
    even = ct if stack.even else _evenly_spaced(ct, stack, labels=labels)
    if stack.upright:
        return even
    # ITK's directions need not be perpendicular, so the sheared stack is an image as it is.
    sheared = sitk.Image(even)
    axes = np.reshape(stack.direction, (3, 3)).copy()
    axes[:, 2] += axes[:, :2] @ stack.shear
    stretch = float(np.linalg.norm(axes[:, 2]))
    axes[:, 2] /= stretch
    column_mm, row_mm, slice_mm = even.GetSpacing()
    sheared.SetDirection(axes.ravel().tolist())
    sheared.SetSpacing((column_mm, row_mm, slice_mm * stretch))

    ends = ((0, size - 1) for size in sheared.GetSize())
    corners = np.array([sheared.TransformIndexToPhysicalPoint(index) for index in product(*ends)])
    pixel_mm = max(column_mm, row_mm)
    spacing = (pixel_mm, pixel_mm, min(slice_mm, max(1.5, slice_mm / 2)))
    size = (np.ceil(np.ptp(corners, axis=0) / spacing) + 1).astype(int).tolist()
    require_usable_grid(size, spacing)
    grid = {"size": size, "outputOrigin": corners.min(0).tolist(), "outputSpacing": spacing}
    if labels:
        return sitk.Resample(sheared, **grid, interpolator=sitk.sitkNearestNeighbor)
    return sitk.Resample(sheared, **grid, defaultPixelValue=_AIR_HU)


def on_slices(labels: sitk.Image, ct: sitk.Image, stack: Stack) -> sitk.Image:
    """The nearest label for each voxel of each slice, where that slice really lies."""
    planes = sitk.Image(ct.GetSize(), sitk.sitkUInt8)
    planes.CopyInformation(ct)
    for index, item in enumerate(stack.slices):
        plane = sitk.Resample(
            labels,
            size=(*stack.size[:2], 1),  # type: ignore[arg-type]
            interpolator=sitk.sitkNearestNeighbor,
            outputOrigin=item.position_mm,
            outputSpacing=stack.spacing_mm,
            outputDirection=stack.direction,
            outputPixelType=sitk.sitkUInt8,
        )
        planes[:, :, index] = plane[:, :, 0]
    return planes


def _evenly_spaced(ct: sitk.Image, stack: Stack, *, labels: bool) -> sitk.Image:
    heights, source = stack.heights_mm, sitk.GetArrayViewFromImage(ct)
    step_mm = max(float(np.quantile(np.diff(heights), 0.2)), stack.spacing_mm[2] / 2)
    count = round(heights[-1] / step_mm) + 1
    size, spacing = (*stack.size[:2], count), (*stack.spacing_mm[:2], heights[-1] / (count - 1))
    require_usable_grid(size, spacing)
    even = sitk.Image(size, ct.GetPixelID())
    even.SetSpacing(spacing)
    even.SetOrigin(stack.origin_mm)
    even.SetDirection(stack.direction)
    places = np.interp(np.linspace(0, heights[-1], count), heights, np.arange(len(heights)))
    for index, place in enumerate(places.round() if labels else places):
        below = min(int(place), len(heights) - 2)
        share = np.float32(place - below)
        plane = (1 - share) * source[below] + share * source[below + 1]
        even[:, :, index] = sitk.GetImageFromArray(np.rint(plane).astype(source.dtype))
    return even
