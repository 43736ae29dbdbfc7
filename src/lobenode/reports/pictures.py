"""Slices through the lungs with the lobes overlaid, as a radiologist expects to see them."""

import io
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image

from lobenode.pipeline.anatomy import Lobe
from lobenode.reports.coding import COLOURS
from lobenode.reports.extents import lungs_box_mm

_PIXEL_MM = 0.8
MARGIN_MM = 22
WINDOW_HU = (-1150, 250)
_TINT = 0.22
_PALETTE = np.array([(0, 0, 0), *(COLOURS[lobe] for lobe in Lobe)], np.float32)


class Plane(StrEnum):
    AXIAL = "axial"
    CORONAL = "coronal"
    SAGITTAL = "sagittal"


@dataclass(frozen=True, slots=True, kw_only=True)
class Picture:
    jpeg: bytes
    size: tuple[int, int]
    caption: str
    marks: tuple[str, str]
    """For its left edge and its right."""


def overlays(ct: sitk.Image, lobes: sitk.Image) -> list[Picture]:
    low, high = lungs_box_mm(lobes)
    views = [
        (Plane.CORONAL, 0.52, "Coronal", ("R", "L")),
        (Plane.SAGITTAL, 0.22, "Sagittal, R (right lung)", ("A", "P")),
        (Plane.SAGITTAL, 0.78, "Sagittal, L (left lung)", ("A", "P")),
    ]
    pictures = []
    for plane, depth, caption, marks in views:
        hu, labels = (_cut(image, plane, depth, low, high) for image in (ct, lobes))
        rgb = overlay(np.interp(hu, WINDOW_HU, (0, 255)), labels)
        buffer = io.BytesIO()
        Image.fromarray(rgb).save(buffer, "JPEG", quality=92, subsampling=0)
        size = (rgb.shape[1], rgb.shape[0])
        pictures.append(Picture(jpeg=buffer.getvalue(), size=size, caption=caption, marks=marks))
    return pictures


def _cut(
    image: sitk.Image,
    plane: Plane,
    depth: float,
    low: NDArray[np.float64],
    high: NDArray[np.float64],
) -> NDArray[np.int16]:
    """In patient coordinates, so that the image's own axes cannot mirror it. The head is up."""
    across, through = (0, 1) if plane is Plane.CORONAL else (1, 0)
    origin = low - MARGIN_MM
    origin[through] = low[through] + depth * (high - low)[through]
    size = np.ceil((high - low + 2 * MARGIN_MM) / _PIXEL_MM).astype(int)
    size[through] = 1
    labels = image.GetPixelID() == sitk.sitkUInt8
    cut = sitk.Resample(
        image,
        size=size.tolist(),
        interpolator=sitk.sitkNearestNeighbor if labels else sitk.sitkLinear,
        outputOrigin=origin.tolist(),
        outputSpacing=(_PIXEL_MM,) * 3,
        defaultPixelValue=0 if labels else WINDOW_HU[0],
    )
    return sitk.GetArrayFromImage(cut).reshape(size[2], size[across])[::-1]


def overlay(grey: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.uint8]:
    edge = np.zeros(labels.shape, bool)
    for axis in (0, 1):
        for shift in (1, -1):
            edge |= labels != np.roll(labels, shift, axis)
    tint = ((labels > 0) * np.where(edge, 0.9, _TINT))[..., None]
    return np.asarray(grey[..., None] * (1 - tint) + _PALETTE[labels] * tint, np.uint8)
