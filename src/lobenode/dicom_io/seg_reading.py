"""Reads somebody's DICOM Segmentation onto the slices of a stack."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.utils import iter_pixels

from lobenode.dicom_io.headers import Instance, numbers, text
from lobenode.dicom_io.refusal import MAX_MATRIX, MAX_VOXELS, DeclinedError
from lobenode.dicom_io.slices import frame_headers
from lobenode.dicom_io.stack import Stack

_LEAST_OVERLAP = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentCodes:
    number: int
    label: str
    kind: frozenset[str]
    """The code value of what it is. A nodule's AnatomicRegion may be a lobe; its kind is not."""
    modifiers: frozenset[str]
    """Every code value that says where."""
    automatic: bool
    algorithm: str


def segment_codes(header: Dataset) -> list[SegmentCodes]:
    def values(item: Dataset, *keywords: str) -> Iterator[str]:
        for code in (code for keyword in keywords for code in item.get(keyword) or []):
            yield text(code, "CodeValue")
            yield from values(
                code, "SegmentedPropertyTypeModifierCodeSequence", "AnatomicRegionModifierSequence"
            )

    return [
        SegmentCodes(
            number=int(item.SegmentNumber),
            label=text(item, "SegmentLabel"),
            kind=frozenset(
                text(code, "CodeValue")
                for code in item.get("SegmentedPropertyTypeCodeSequence") or []
            ),
            modifiers=frozenset(
                values(
                    item,
                    "SegmentedPropertyTypeCodeSequence",
                    "SegmentedPropertyTypeModifierCodeSequence",
                    "AnatomicRegionSequence",
                )
            ),
            automatic=text(item, "SegmentAlgorithmType") == "AUTOMATIC",
            algorithm=text(item, "SegmentAlgorithmName"),
        )
        for item in header.get("SegmentSequence") or []
    ]


def referenced_frames(header: Dataset) -> set[tuple[str, int]]:
    """Of multi-frame images: each one's UID, and the frame's index."""
    return {
        (text(image, "ReferencedSOPInstanceUID"), int(number) - 1)
        for groups in header.get("PerFrameFunctionalGroupsSequence") or []
        for derivation in groups.get("DerivationImageSequence") or []
        for image in derivation.get("SourceImageSequence") or []
        if (number := text(image, "ReferencedFrameNumber")).isdecimal()
    }


def referenced_instances(header: Dataset) -> set[str]:
    return {
        text(instance, "ReferencedSOPInstanceUID")
        for series in header.get("ReferencedSeriesSequence") or []
        for instance in series.get("ReferencedInstanceSequence") or []
    }


def referenced_series(header: Dataset) -> set[str]:
    listed = header.get("ReferencedSeriesSequence") or []
    return {text(series, "SeriesInstanceUID") for series in listed}


def read_seg(seg: Instance, values: Mapping[int, int], stack: Stack) -> NDArray[np.uint8]:
    """`values` gives the label for each segment number; other segments are left out."""
    with _readable():
        return _read(seg, values, stack)


def own_planes(seg: Instance, values: Mapping[int, int]) -> list[NDArray[np.uint8]]:
    """Those that hold a label, as they are stored, in the order of their heights."""
    planes: dict[float, NDArray[np.uint8]] = {}
    with _readable():
        frames = _frames(seg.header)
        for frame, plane in zip(frames, _labelled_planes(seg, frames, values), strict=True):
            if plane.any():
                height = numbers(frame, "ImagePositionPatient", 3)[2]
                planes[height] = np.maximum(plane, planes.get(height, 0))
    return [planes[height] for height in sorted(planes)]


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (DeclinedError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # pydicom and its decoders raise errors of many kinds
        raise DeclinedError("The SEG is damaged. Export it again.") from error


def _frames(header: Dataset) -> list[Dataset]:
    rows, columns, count = (int(header[key].value) for key in ("Rows", "Columns", "NumberOfFrames"))
    if max(rows, columns) > MAX_MATRIX or rows * columns * count > 8 * MAX_VOXELS:
        raise DeclinedError("The SEG is larger than any CT.")
    return frame_headers(header)


def _labelled_planes(
    seg: Instance, frames: list[Dataset], values: Mapping[int, int]
) -> Iterator[NDArray[np.uint8]]:
    lookup = np.zeros(2**16, np.uint8)
    lookup[list(values)] = list(values.values())
    for frame, stored in zip(frames, iter_pixels(pydicom.dcmread(seg.path)), strict=True):
        if seg.header.SegmentationType == "LABELMAP":
            yield lookup[stored]
        else:
            inside = stored > int(seg.header.get("MaximumFractionalValue") or 1) / 2
            yield inside * lookup[frame.ReferencedSegmentNumber]


def _read(seg: Instance, values: Mapping[int, int], stack: Stack) -> NDArray[np.uint8]:
    frames = _frames(seg.header)
    normal = np.reshape(stack.direction, (3, 3))[:, 2]
    positions = np.array([numbers(frame, "ImagePositionPatient", 3) for frame in frames])
    heights = (positions - stack.origin_mm) @ normal
    levels = np.unique(heights.round(2))
    reach = 0.51 * (np.median(np.diff(levels)) if len(levels) > 1 else stack.spacing_mm[2])
    nearest = levels[np.abs(stack.heights_mm[:, None] - levels).argmin(1)]
    nearest[np.abs(nearest - stack.heights_mm) > reach] = np.nan

    labels, overlap = np.zeros(stack.size[::-1], np.uint8), 0
    planes = _labelled_planes(seg, frames, values)
    for frame, height, plane in zip(frames, heights.round(2), planes, strict=True):
        if not plane.any():
            continue
        for index in np.flatnonzero(nearest == height):
            placed = _in_plane(plane, frame, stack, int(index))
            before = labels[index]
            overlap += int(np.count_nonzero((placed > 0) & (before > 0) & (placed != before)))
            np.maximum(before, placed, out=before)
    if overlap > _LEAST_OVERLAP * np.count_nonzero(labels):
        raise DeclinedError("The lobes of the SEG overlap. Give each voxel to one lobe.")
    return labels


def _in_plane(
    plane: NDArray[np.uint8], frame: Dataset, stack: Stack, index: int
) -> NDArray[np.uint8]:
    """Editors crop, flip and resample what they export."""
    axes = np.reshape(stack.direction, (3, 3))[:, :2]
    direction = axes.T @ np.reshape(numbers(frame, "ImageOrientationPatient", 6), (2, 3)).T
    if abs(np.linalg.det(direction)) < 0.9999:
        raise DeclinedError("The SEG is not drawn on the planes of the CT's slices.")
    offset = np.subtract(numbers(frame, "ImagePositionPatient", 3), stack.slices[index].position_mm)
    image = sitk.GetImageFromArray(plane)
    image.SetOrigin((offset @ axes).tolist())
    image.SetSpacing(numbers(frame, "PixelSpacing", 2)[::-1])
    image.SetDirection(direction.ravel().tolist())
    placed = sitk.Resample(
        image,
        size=stack.size[:2],  # type: ignore[arg-type]
        interpolator=sitk.sitkNearestNeighbor,
        outputOrigin=(0, 0),
        outputSpacing=stack.spacing_mm[:2],
        outputDirection=(1, 0, 0, 1),
    )
    return sitk.GetArrayFromImage(placed)
