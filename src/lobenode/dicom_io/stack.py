"""Orders a series into a regular stack of axial slices, or says why it is not one."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from lobenode.dicom_io.headers import Instance, Series, text
from lobenode.dicom_io.refusal import (
    MAX_OBLIQUITY_DEGREES,
    MIN_SLICES,
    DeclinedError,
    require_usable_grid,
)

_MULTI_FRAME_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
CT_CLASSES = (uid.CTImageStorage, *_MULTI_FRAME_CT)

_PROJECTIONS = {"LOCALIZER", "MIP", "MINIP", "MIN IP", "MIN_IP", "CT_SOM5 MIP", "PROJECTION IMAGE"}
_HOUNSFIELD = {"", "HU", "US"}  # US, "unspecified", is what some scanners write for HU
_ROUNDING_MM = 0.11  # positions are often written to a tenth of a millimetre


@dataclass(frozen=True, slots=True, kw_only=True)
class Stack:
    """Slices in the order of their normal, and their grid as SimpleITK states one."""

    slices: tuple[Instance, ...]
    size: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    origin_mm: tuple[float, ...]
    direction: tuple[float, ...]
    thickness_mm: float

    @property
    def length_mm(self) -> float:
        return self.size[2] * self.spacing_mm[2]


def image_axes(direction: Sequence[float]) -> list[int]:
    """Which of an image's x, y and z runs left-right, which front-back and which foot-head."""
    return [int(axis) for axis in np.abs(np.reshape(direction, (3, 3))).argmax(1)]


def image_type(header: Dataset) -> set[str]:
    return set(text(header, "ImageType").upper().split("\\"))


def build_stack(series: Series) -> Stack:
    slices = _without_copies(_largest_group(_ct_slices(series)))
    if len(slices) < MIN_SLICES:
        raise DeclinedError(f"Too few slices of one orientation and size: {len(slices)}.")
    first = slices[0].header
    axes = _axial_axes(first)
    _require_hounsfield_units(slices)
    frames = {text(item.header, "FrameOfReferenceUID") for item in slices}
    if len(frames) > 1 or "" in frames:
        raise DeclinedError("The slices' FrameOfReferenceUID is missing or differs among them.")

    positions = np.array([numbers(item.header, "ImagePositionPatient", 3) for item in slices])
    order = np.argsort(positions @ axes[2])
    origin = positions[order[0]]
    offsets = (positions[order] - origin) @ axes.T
    row_mm, column_mm = numbers(first, "PixelSpacing", 2)
    if (shift_mm := np.abs(offsets[:, :2]).max()) > max(_ROUNDING_MM, row_mm / 2):
        tilt = np.degrees(np.arctan2(shift_mm, offsets[-1, 2]))
        raise DeclinedError(
            f"The slices are sheared by {tilt:.1f}°, as by gantry tilt, which is not supported. "
            "Send a reconstruction without tilt."
        )
    slice_mm = _even_spacing(offsets[:, 2], float(origin[2]), float(axes[2, 2]))
    stated = text(first, "SliceThickness")
    thickness_mm = (numbers(first, "SliceThickness", 1)[0] if stated else 0) or slice_mm
    if slice_mm > 1.6 * thickness_mm:
        raise DeclinedError(
            f"Slices {thickness_mm:g} mm thick lie {slice_mm:.3g} mm apart, so part of the chest "
            "is not imaged. Send a contiguous reconstruction."
        )
    size = (int(first.Columns), int(first.Rows), len(slices))
    spacing_mm = (column_mm, row_mm, slice_mm)
    require_usable_grid(size, spacing_mm)
    return Stack(
        slices=tuple(slices[index] for index in order),
        size=size,
        spacing_mm=spacing_mm,
        origin_mm=tuple(origin.tolist()),
        direction=tuple(axes.T.ravel().tolist()),
        thickness_mm=thickness_mm,
    )


def numbers(header: Dataset, keyword: str, count: int) -> list[float]:
    try:
        values = [float(part) for part in text(header, keyword).split("\\")]
    except ValueError:
        values = []
    if len(values) != count or not np.isfinite(values).all():
        raise DeclinedError(f"A slice's {keyword} is missing or malformed.")
    return values


def _ct_slices(series: Series) -> list[Instance]:
    images = [item for item in series.instances if item.header.SOPClassUID == uid.CTImageStorage]
    if not images:
        sop_class = uid.UID(series.text("SOPClassUID"))
        if sop_class in _MULTI_FRAME_CT:
            raise DeclinedError("Multi-frame CT is not supported. Send it as single slices.")
        raise DeclinedError(f"Not CT images: {sop_class.name}.")
    slices = [item for item in images if not image_type(item.header) & _PROJECTIONS]
    if not slices:
        raise DeclinedError("ImageType marks it as a scout or a projection.")
    return slices


def _largest_group(slices: list[Instance]) -> list[Instance]:
    """Scanners put a scout or a planning picture under the same series UID."""
    groups: dict[tuple[float, ...], list[Instance]] = defaultdict(list)
    for item in slices:
        try:
            orientation = numbers(item.header, "ImageOrientationPatient", 6)
            plane = [*orientation, *numbers(item.header, "PixelSpacing", 2)]
            plane += numbers(item.header, "Rows", 1) + numbers(item.header, "Columns", 1)
        except DeclinedError as error:
            problem = error
        else:
            key = next((k for k in groups if _close(k, plane)), tuple(plane))
            groups[key].append(item)
            if len(groups) > 100:
                raise DeclinedError("The slices differ in orientation, as in a rotating view.")
    if not groups:
        raise problem
    return max(groups.values(), key=len)


def _close(a: tuple[float, ...], b: list[float]) -> bool:
    return all(abs(x - y) < 5e-4 for x, y in zip(a, b, strict=True))


def _without_copies(slices: list[Instance]) -> list[Instance]:
    unique: dict[str, Instance] = {}
    for item in slices:
        kept = unique.setdefault(str(item.header.SOPInstanceUID), item)
        if kept is not item and not filecmp.cmp(kept.path, item.path, shallow=False):
            raise DeclinedError("Different files have the same SOPInstanceUID. Keep one version.")
    return list(unique.values())


def _axial_axes(header: Dataset) -> NDArray[np.float64]:
    """The directions of rows, columns and slices, one per row of the result."""
    row, column = np.reshape(numbers(header, "ImageOrientationPatient", 6), (2, 3))
    axes = np.array([row, column, np.cross(row, column)])
    if not np.allclose(axes @ axes.T, np.eye(3), atol=2e-3):
        raise DeclinedError("ImageOrientationPatient is not two perpendicular unit vectors.")
    if (nearest := int(np.abs(axes[2]).argmax())) != 2:
        raise DeclinedError(f"The slices are {('sagittal', 'coronal')[nearest]}, not axial.")
    require_upright(axes)
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def require_upright(axes: NDArray[np.float64]) -> None:
    degrees = np.degrees(np.arccos(min(1, np.abs(axes).max(1).min())))
    if degrees > MAX_OBLIQUITY_DEGREES:
        raise DeclinedError(
            f"The slices are oblique by {degrees:.0f}° (limit {MAX_OBLIQUITY_DEGREES}°). "
            "Send the axial reconstruction."
        )


def _require_hounsfield_units(slices: list[Instance]) -> None:
    for item in slices:
        header = item.header
        if text(header, "PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
            raise DeclinedError("The images are not greyscale.")
        if text(header, "NumberOfFrames") not in ("", "1"):
            raise DeclinedError("A CT slice claims to have several frames.")
        if (unit := text(header, "RescaleType").upper()) not in _HOUNSFIELD:
            raise DeclinedError(f"The values are in {unit[:16]}, not Hounsfield units.")
        numbers(header, "RescaleIntercept", 1)
        if numbers(header, "RescaleSlope", 1) == [0]:
            raise DeclinedError("A slice's RescaleSlope is 0.")


def _even_spacing(heights_mm: NDArray[np.float64], first_z_mm: float, z_sign: float) -> float:
    steps = np.diff(heights_mm)
    if (repeats := int((steps < 0.01).sum())) > 0:
        raise DeclinedError(
            f"Slices share a position ({repeats} of them), as when a series holds several "
            "acquisitions. Send one acquisition as a series of its own."
        )
    usual, widest = float(np.median(steps)), int(steps.argmax())
    spacing = float(heights_mm[-1] / len(steps))
    drift = np.abs(heights_mm - spacing * np.arange(len(heights_mm))).max()
    if steps[widest] > 1.5 * usual:
        raise DeclinedError(
            f"There is a gap of {steps[widest]:.3g} mm after the slice at "
            f"z = {first_z_mm + z_sign * heights_mm[widest]:.1f} mm, where slices are usually "
            f"{usual:.3g} mm apart. Resend the whole series."
        )
    if drift > max(_ROUNDING_MM, 0.05 * spacing):
        raise DeclinedError(
            f"The slices are unevenly spaced ({steps.min():.3g} to {steps.max():.3g} mm), which "
            "is not supported. Send an evenly spaced reconstruction."
        )
    return spacing
