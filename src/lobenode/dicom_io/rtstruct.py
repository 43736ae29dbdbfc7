"""Draws the contours of an RT Structure Set on the slices of a stack."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from lobenode.dicom_io.headers import text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.stack import Stack

_OFF_PLANE_MM = 0.5


def roi_names(structures: Dataset) -> dict[int, str]:
    listed = structures.get("StructureSetROISequence") or []
    return {int(item.ROINumber): text(item, "ROIName") for item in listed}


def contoured_images(structures: Dataset) -> set[str]:
    return {
        text(image, "ReferencedSOPInstanceUID")
        for roi in structures.get("ROIContourSequence") or []
        for contour in roi.get("ContourSequence") or []
        for image in contour.get("ContourImageSequence") or []
    }


def read_roi(structures: Dataset, number: int, stack: Stack) -> NDArray[np.bool_]:
    """A pixel is inside if an odd number of contours surround its centre, so holes stay holes."""
    axes = np.reshape(stack.direction, (3, 3))
    polygons = defaultdict(list)
    for roi in structures.get("ROIContourSequence") or []:
        for contour in (
            roi.get("ContourSequence") or [] if roi.ReferencedROINumber == number else []
        ):
            if not text(contour, "ContourGeometricType").startswith("CLOSED"):
                continue
            points = np.array(contour.ContourData, float).reshape(-1, 3)
            heights = (points - stack.origin_mm) @ axes[:, 2]
            index = int(np.abs(stack.heights_mm - heights.mean()).argmin())
            if np.abs(heights - stack.heights_mm[index]).max() > _OFF_PLANE_MM:
                raise DeclinedError("The RTSTRUCT is not drawn on the planes of the CT's slices.")
            in_plane = (points - stack.slices[index].position_mm) @ axes[:, :2]
            polygons[index].append(in_plane / stack.spacing_mm[:2])
    mask = np.zeros(stack.size[::-1], bool)
    for index, outlines in polygons.items():
        for outline in outlines:
            mask[index] ^= filled(outline, mask.shape[1], mask.shape[2])
    return mask


def filled(polygon: NDArray[np.float64], rows: int, columns: int) -> NDArray[np.bool_]:
    """`polygon` holds a column and a row for each corner."""
    (x0, y0), (x1, y1) = polygon.T, np.roll(polygon, -1, 0).T
    levels = np.arange(rows)[:, None]
    row, edge = np.nonzero((y0 <= levels) != (y1 <= levels))
    x = x0[edge] + (row - y0[edge]) * (x1[edge] - x0[edge]) / (y1[edge] - y0[edge])
    crossings = np.zeros((rows, columns + 1), np.uint8)
    np.add.at(crossings, (row, np.ceil(x).clip(0, columns).astype(int)), 1)
    return np.asarray(crossings.cumsum(1, dtype=np.uint8)[:, :-1] % 2, bool)
