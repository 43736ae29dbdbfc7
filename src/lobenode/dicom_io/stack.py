"""Orders a series into stacks of axial slices, or says why it holds none."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from lobenode.dicom_io.acquisitions import split_acquisitions
from lobenode.dicom_io.headers import Series, numbers, text
from lobenode.dicom_io.refusal import (
    MAX_OBLIQUITY_DEGREES,
    MAX_TILT_DEGREES,
    MIN_SLICES,
    DeclinedError,
    require_usable_grid,
)
from lobenode.dicom_io.slices import Slice, image_type, slices_of

_PROJECTIONS = {"LOCALIZER", "MIP", "MINIP", "MIN IP", "MIN_IP", "CT_SOM5 MIP", "PROJECTION IMAGE"}
_HOUNSFIELD = {"", "HU", "US"}  # US, "unspecified", is what some scanners write for HU
_ROUNDING_MM = 0.11  # positions are often written to a tenth of a millimetre
_MOST_ACQUISITIONS = 25


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    after: int
    """The index of the slice before it."""
    z_mm: float
    missing_mm: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    """Slices in the order of their normal. Its grid is theirs only when it is `regular`."""

    slices: tuple[Slice, ...]
    size: tuple[int, int, int]
    spacing_mm: tuple[float, float, float]
    origin_mm: tuple[float, ...]
    direction: tuple[float, ...]
    thickness_mm: float
    heights_mm: NDArray[np.float64]
    """Of each slice above the first, along the normal."""
    shear: tuple[float, float]
    """How far the slices move along their rows and columns for each millimetre of height."""
    even: bool
    gaps: tuple[Gap, ...]

    @property
    def header(self) -> Dataset:
        return self.slices[0].header

    @property
    def length_mm(self) -> float:
        return self.size[2] * self.spacing_mm[2]

    @property
    def tilt_degrees(self) -> float:
        return float(np.degrees(np.arctan(np.hypot(*self.shear))))

    @property
    def upright(self) -> bool:
        return not any(self.shear) and obliquity_degrees(self.direction) <= MAX_OBLIQUITY_DEGREES

    @property
    def regular(self) -> bool:
        return self.even and self.upright

    @property
    def widths_mm(self) -> NDArray[np.float64]:
        """How much of the patient each slice stands for."""
        if self.even:
            return np.full(self.size[2], self.spacing_mm[2])
        return np.asarray(np.gradient(self.heights_mm))

    def without(self, indices: Collection[int]) -> "Stack":
        return _stack([item for index, item in enumerate(self.slices) if index not in indices])


def image_axes(direction: Sequence[float]) -> list[int]:
    """Which of an image's x, y and z runs left-right, which front-back and which foot-head."""
    return [int(axis) for axis in np.abs(np.reshape(direction, (3, 3))).argmax(1)]


def obliquity_degrees(direction: Sequence[float]) -> float:
    return float(np.degrees(np.arccos(min(1, np.abs(np.reshape(direction, (3, 3))).max(1).min()))))


def require_upright(direction: Sequence[float], limit_degrees: float) -> None:
    if (degrees := obliquity_degrees(direction)) > limit_degrees:
        raise DeclinedError(
            f"The slices are oblique by {degrees:.0f}° (limit {limit_degrees}°). "
            "Send the axial reconstruction."
        )


def build_stacks(series: Series) -> list[Stack]:
    """One for each acquisition or breathing phase in the series."""
    slices = _without_copies(_largest_group(_ct_slices(series)))
    _axial_axes(slices[0].header)
    acquisitions = split_acquisitions(slices)
    stacks, problems = [], []
    for acquisition in sorted(acquisitions, key=len, reverse=True)[:_MOST_ACQUISITIONS]:
        try:
            stacks.append(_stack(acquisition))
        except DeclinedError as error:
            problems.append(error)
    if not stacks:
        raise problems[0]
    return stacks


def _stack(slices: Sequence[Slice]) -> Stack:
    if len(slices) < MIN_SLICES:
        raise DeclinedError(f"Too few slices of one orientation and size: {len(slices)}.")
    first = slices[0].header
    axes = _axial_axes(first)
    _require_hounsfield_units(slices)
    frames = {text(item.header, "FrameOfReferenceUID") for item in slices}
    if len(frames) > 1:
        raise DeclinedError("The slices differ in their FrameOfReferenceUID.")

    positions = np.array([item.position_mm for item in slices])
    offsets = (positions - positions[0]) @ axes.T
    heights, steps = offsets[:, 2], np.diff(offsets[:, 2])
    if not steps.min() > 0:
        raise DeclinedError("The slices' positions do not fit their orientation.")
    row_mm, column_mm = numbers(first, "PixelSpacing", 2)
    slice_mm = float(heights[-1] / len(steps))
    size = (int(first.Columns), int(first.Rows), len(slices))
    require_usable_grid(size, (column_mm, row_mm, slice_mm))

    thicknesses = np.array([_stated_thickness_mm(item.header) for item in slices])
    thicknesses[thicknesses == 0] = np.median(steps)
    if np.median(steps / thicknesses[1:]) > 1.6:
        raise DeclinedError(
            f"Slices {np.median(thicknesses):g} mm thick lie {np.median(steps):.3g} mm apart, so "
            "part of the chest is not imaged. Send a contiguous reconstruction."
        )
    drift = np.abs(heights - slice_mm * np.arange(len(heights))).max()
    return Stack(
        slices=tuple(slices),
        size=size,
        spacing_mm=(column_mm, row_mm, slice_mm),
        origin_mm=tuple(positions[0].tolist()),
        direction=tuple(axes.T.ravel().tolist()),
        thickness_mm=round(float(np.quantile(thicknesses, 0.75, method="nearest")), 3),
        heights_mm=heights,
        shear=_shear(offsets, max(_ROUNDING_MM, row_mm / 2)),
        even=bool(drift <= max(_ROUNDING_MM, 0.05 * slice_mm)),
        gaps=_gaps(steps, thicknesses, positions[:, 2]),
    )


def _stated_thickness_mm(header: Dataset) -> float:
    try:
        return max(0, numbers(header, "SliceThickness", 1)[0])
    except DeclinedError:  # it is type 2, and the positions say what matters
        return 0


def _shear(offsets: NDArray[np.float64], tolerance_mm: float) -> tuple[float, float]:
    if np.abs(offsets[:, :2]).max() <= tolerance_mm:
        return 0, 0
    along_rows, along_columns = shear = offsets[-1, :2] / offsets[-1, 2]
    if np.abs(offsets[:, :2] - offsets[:, 2:] * shear).max() > 2 * tolerance_mm:
        raise DeclinedError(
            "The slices do not lie on one line: the field of view moves within the series. "
            "Send a reconstruction with one centre."
        )
    if (degrees := np.degrees(np.arctan(np.hypot(*shear)))) > MAX_TILT_DEGREES:
        raise DeclinedError(f"The slices are sheared by {degrees:.0f}°, more than a gantry tilts.")
    return float(along_rows), float(along_columns)


def _gaps(
    steps: NDArray[np.float64], thicknesses: NDArray[np.float64], z_mm: NDArray[np.float64]
) -> tuple[Gap, ...]:
    """A step that is wider than those on both its sides, or than the slices at its ends."""
    gaps = []
    for index in np.flatnonzero(steps > 1.45 * steps.min() + _ROUNDING_MM):
        sides = (steps[max(0, index - 5) : index], steps[index + 1 : index + 6])
        usual = max(float(np.median(side)) for side in sides if len(side))
        usual = min(usual, 1.1 * thicknesses[index : index + 2].max())
        if steps[index] > 1.5 * usual:
            missing_mm = float(steps[index] - usual)
            gaps.append(Gap(after=int(index), z_mm=float(z_mm[index]), missing_mm=missing_mm))
    return tuple(gaps)


def _ct_slices(series: Series) -> list[Slice]:
    images = [item for instance in series.instances for item in slices_of(instance)]
    if not images:
        raise DeclinedError(f"Not CT images: {uid.UID(series.text('SOPClassUID')).name}.")
    slices = [item for item in images if not image_type(item.header) & _PROJECTIONS]
    if not slices:
        raise DeclinedError("ImageType marks it as a scout or a projection.")
    return slices


def _largest_group(slices: list[Slice]) -> list[Slice]:
    """Scanners put a scout or a planning picture under the same series UID."""
    groups: dict[tuple[float, ...], list[Slice]] = defaultdict(list)
    for item in slices:
        try:
            orientation = numbers(item.header, "ImageOrientationPatient", 6)
            plane = [*orientation, *numbers(item.header, "PixelSpacing", 2)]
            plane += numbers(item.header, "Rows", 1) + numbers(item.header, "Columns", 1)
            item.position_mm  # noqa: B018  A slice without one is left out, and shows as a gap.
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


def _without_copies(slices: list[Slice]) -> list[Slice]:
    unique: dict[tuple[str, int | None], Slice] = {}
    for item in slices:
        kept = unique.setdefault((item.uid, item.frame), item)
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
    require_upright(axes.ravel().tolist(), MAX_TILT_DEGREES)
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _require_hounsfield_units(slices: Sequence[Slice]) -> None:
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
