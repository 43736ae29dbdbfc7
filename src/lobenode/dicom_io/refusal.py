"""Declining input, and the limits past which it is declined unread."""

import math
from collections.abc import Sequence

MAX_FILES = 50_000
MAX_SLICES = 5_000
MAX_MATRIX = 2_048
MAX_VOXELS = 2**30
MAX_FIELD_OF_VIEW_MM = 1_000
MAX_LENGTH_MM = 2_500
MAX_SLICE_SPACING_MM = 8
MAX_PIXEL_MM = 3
MAX_OBLIQUITY_DEGREES = 20
MAX_TILT_DEGREES = 35
MAX_FILE_BYTES = 2**31 + 2**28
MIN_SLICES = 10
MIN_EXTENT_MM = 40


class DeclinedError(Exception):
    """There is nothing here that can be analysed rightly. The message names no patient."""


class FailedError(Exception):
    """The input may be sound, but the work could not be done. The message names no patient."""


class NotAChestError(DeclinedError):
    """The images could be read, and show no lungs."""


class MixedPatientsError(DeclinedError):
    """Nothing may be sent, since it could be filed under the wrong patient."""


def require_usable_grid(size: Sequence[int], spacing_mm: Sequence[float]) -> None:
    """Both are ordered left-right, front-back, foot-head."""
    columns, rows, slices = size
    extent_mm = [n * mm for n, mm in zip(size, spacing_mm, strict=True)]
    extent = " × ".join(f"{mm:.0f}" for mm in extent_mm)
    if slices > MAX_SLICES or max(rows, columns) > MAX_MATRIX or math.prod(size) > MAX_VOXELS:
        raise DeclinedError(
            f"{slices} slices of {columns} × {rows} are past the limit ({MAX_SLICES} slices, "
            f"{MAX_MATRIX} pixels a side, {MAX_VOXELS:,} voxels). Send the chest alone."
        )
    if max(extent_mm[:2]) > MAX_FIELD_OF_VIEW_MM or extent_mm[2] > MAX_LENGTH_MM:
        raise DeclinedError(f"The volume is {extent} mm, larger than any CT. Check its spacing.")
    if not all(mm >= MIN_EXTENT_MM for mm in extent_mm):
        raise DeclinedError(f"The volume is only {extent} mm, too small to hold the lungs.")
    if spacing_mm[2] > MAX_SLICE_SPACING_MM or max(spacing_mm[:2]) > MAX_PIXEL_MM:
        voxel = " × ".join(f"{mm:.3g}" for mm in spacing_mm)
        raise DeclinedError(
            f"Voxels of {voxel} mm are too coarse (limits: {MAX_PIXEL_MM} mm in plane, "
            f"{MAX_SLICE_SPACING_MM} mm between slices). Send a thinner reconstruction."
        )
