"""Separates the acquisitions or breathing phases that share a series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pydicom
from numpy.typing import NDArray

from lobenode.dicom_io.attributes import positive_number
from lobenode.dicom_io.headers import text
from lobenode.dicom_io.refusal import MAX_SLICE_SPACING_MM, MIN_SLICES, DeclinedError
from lobenode.dicom_io.slices import Slice

_SAME_MM = 0.05
_MOST_PARTS = 600
_TELLING = (
    "AcquisitionNumber",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "NominalPercentageOfRespiratoryPhase",
    "NominalPercentageOfCardiacPhase",
    "StackID",
    "ConvolutionKernel",
    "ImageType",
    "FrameType",
    "SliceThickness",
    "KVP",
)
_MIXED = (
    "Slices of several acquisitions are mixed, and nothing tells them apart. Send each "
    "acquisition as a series of its own."
)


def split_acquisitions(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Each is in the order of its normal, and has one slice at a position."""
    ordered = _ordered(slices)
    steps = _steps(ordered)
    even = len(steps) == 0 or (steps.min() > _SAME_MM and steps.min() > 0.7 * steps.max())
    if even and not _interleaved(ordered):
        return [ordered]
    groups = defaultdict(list)
    for item in slices:
        groups[tuple(text(item.header, keyword) for keyword in _TELLING)].append(item)
    if len(groups) > len(slices) / 2:  # some scanners count every slice as an acquisition
        groups = defaultdict(list, {(): list(slices)})
    parts = [phase for group in groups.values() for run in _runs(group) for phase in _phases(run)]
    if len(parts) > _MOST_PARTS:
        raise DeclinedError(_MIXED)
    stacks = _joined(parts)
    if any(_alternates(_steps(stack)) for stack in stacks):
        raise DeclinedError(_MIXED)
    return stacks


def _interleaved(ordered: Sequence[Slice]) -> bool:
    """Two scans, half a slice apart, that each cover the patient by themselves."""
    thickness_mm = positive_number(ordered[0].header, "SliceThickness") or 0
    if len(ordered) < 2 * MIN_SLICES or np.median(_steps(ordered)) > 0.7 * thickness_mm:
        return False
    middle = ordered[len(ordered) // 2 - 3 : len(ordered) // 2 + 3]
    numbers = [text(item.header, "AcquisitionNumber") for item in middle]
    return numbers[0] != numbers[1] and numbers[:2] * 3 == numbers


def _runs(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Cuts where the scanner's numbering jumps back over the patient."""
    numbered = sorted(slices, key=lambda item: item.order)
    steps = np.diff([item.height_mm for item in numbered])
    if len({item.order for item in slices}) < len(slices) or len(steps) == 0:
        return [numbered]
    runs, direction = [[numbered[0]]], 0
    for item, step in zip(numbered[1:], steps, strict=True):
        sign = int(np.sign(step)) if abs(step) > _SAME_MM else 0
        if sign * direction < 0:
            turned = (
                len(runs[-1]) > 1
                and abs(runs[-1][-1].height_mm - runs[-1][-2].height_mm) <= _SAME_MM
            )
            runs.append([runs[-1].pop()] if turned and abs(step) <= MAX_SLICE_SPACING_MM else [])
            direction = 0
        else:
            direction = sign or direction
        runs[-1].append(item)
    return runs if len(slices) / len(runs) >= MIN_SLICES else [numbered]


def _phases(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Where most positions repeat, the nth slice at each belongs to the nth phase."""
    positions: list[list[Slice]] = []
    for item in _ordered(slices):
        if not positions or item.height_mm - positions[-1][0].height_mm > _SAME_MM:
            positions.append([])
        positions[-1].append(item)
    repeats = [sorted(here, key=lambda item: item.order) for here in positions]
    if sum(len(here) > 1 for here in repeats) < max(MIN_SLICES, len(repeats) / 5):
        return [[here[0] for here in repeats]]
    if all(_are_copies(here) for here in repeats):
        return [[here[0] for here in repeats]]
    # Numbered position by position, as in a cine scan, and none missing; or it is a guess.
    orders = [[item.order for item in here] for here in repeats]
    spans = sorted((here[0], here[-1]) for here in orders)
    if (
        len({len(here) for here in orders}) > 1
        or any(len(set(here)) < len(here) for here in orders)
        or any(earlier[1] >= later[0] for earlier, later in pairwise(spans))
    ):
        raise DeclinedError(_MIXED)
    return [list(phase) for phase in zip(*repeats, strict=True)]


def _are_copies(slices: Sequence[Slice]) -> bool:
    if len(slices) == 1:
        return True
    if any(item.frame is not None for item in slices):
        return False
    return len({pydicom.dcmread(item.path, force=True).PixelData for item in slices}) == 1


def _joined(parts: Iterable[list[Slice]]) -> list[list[Slice]]:
    """Parts that continue each other are one scan; of a short overlap, one copy is kept."""
    stacks: list[list[Slice]] = []
    for part in sorted(parts, key=lambda part: (min(item.order for item in part), -len(part))):
        heights = np.array([item.height_mm for item in part])
        for stack in reversed(stacks):  # once a second pass has begun, what follows is of it
            covered = _covered(stack, heights)
            alike = len({text(own[0].header, "ConvolutionKernel") for own in (stack, part)}) == 1
            if alike and covered.sum() <= max(2, len(part) / 5):
                stack += [item for item, hidden in zip(part, covered, strict=True) if not hidden]
                stack.sort(key=lambda item: item.height_mm)
                break
        else:
            stacks.append(list(part))
    return stacks


def _covered(stack: Sequence[Slice], heights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which heights lie within the stack's slices, rather than past its ends or in a hole."""
    own = np.array([item.height_mm for item in stack])
    reach = 0.6 * np.median(np.diff(own)) if len(own) > 1 else _SAME_MM
    return np.asarray(np.searchsorted(own, heights - reach) < np.searchsorted(own, heights + reach))


def _alternates(steps: NDArray[np.float64]) -> bool:
    """As the steps do when two scans at slightly different positions are shuffled together."""
    return len(steps) > MIN_SLICES and bool(
        np.mean(np.abs(np.diff(steps)) > np.maximum(0.15, 0.25 * steps[1:])) > 0.5
    )


def _ordered(slices: Sequence[Slice]) -> list[Slice]:
    return sorted(slices, key=lambda item: item.height_mm)


def _steps(ordered: Sequence[Slice]) -> NDArray[np.float64]:
    return np.diff([item.height_mm for item in ordered])
