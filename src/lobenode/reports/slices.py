"""A small copy of the lungs and their lobes, from which any slice is drawn at once."""

import io
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image

from lobenode.reports.extents import lungs_box_mm
from lobenode.reports.pictures import MARGIN_MM, WINDOW_HU, Plane, overlay

_VOXEL_MM = 1.5


def lung_block(ct: sitk.Image, lobes: sitk.Image) -> NDArray[np.uint8]:
    """Grey levels and lobes, each from the head, the front and the patient's right."""
    low, high = lungs_box_mm(lobes)
    grid = {
        "size": np.ceil((high - low + 2 * MARGIN_MM) / _VOXEL_MM).astype(int).tolist(),
        "outputOrigin": (low - MARGIN_MM).tolist(),
        "outputSpacing": (_VOXEL_MM,) * 3,
    }
    hu = sitk.Resample(ct, **grid, defaultPixelValue=WINDOW_HU[0])
    images = (
        sitk.Cast(sitk.IntensityWindowing(hu, *WINDOW_HU), sitk.sitkUInt8),
        sitk.Resample(lobes, **grid, interpolator=sitk.sitkNearestNeighbor),
    )
    return np.stack([sitk.GetArrayViewFromImage(image)[::-1] for image in images])


def slice_counts(block: NDArray[np.uint8]) -> dict[str, int]:
    return dict(zip(Plane, block.shape[1:], strict=True))


def slice_jpeg(stored: Path, plane: Plane, index: int, *, lobes: bool) -> bytes:
    """`stored` is a lung block as .npy. It is drawn twice the size, so that borders are thin."""
    planes = np.moveaxis(np.load(stored, mmap_mode="r"), 1 + list(Plane).index(plane), 0)
    grey, labels = (Image.fromarray(np.array(part)) for part in planes[index])
    size = (2 * grey.width, 2 * grey.height)
    rgb = overlay(
        np.asarray(grey.resize(size, Image.Resampling.BICUBIC)),
        np.asarray(labels.resize(size, Image.Resampling.NEAREST)) * lobes,
    )
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()
