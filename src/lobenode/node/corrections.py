"""Outlines that a person has corrected: which they are, and their lobes on our slices."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import SimpleITK as sitk

from lobenode.dicom_io.derived import MANUFACTURER
from lobenode.dicom_io.headers import Instance, Series, read_series, text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.regridding import on_slices
from lobenode.dicom_io.seg import outline_checksum
from lobenode.dicom_io.seg_format import CHECKSUM_PREFIX, SEG_CLASSES
from lobenode.dicom_io.seg_reading import (
    SegmentCodes,
    own_planes,
    read_seg,
    referenced_frames,
    referenced_instances,
    referenced_series,
    segment_codes,
)
from lobenode.dicom_io.selection import Candidate
from lobenode.dicom_io.stack import Stack
from lobenode.node.study_files import is_volume_file
from lobenode.node.volume_files import placed_labels, read_volume_file, require_kept
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import ENGINE_NAMES
from lobenode.reports.coding import lobes_coded
from lobenode.reports.report import Region, Revision

_AERATED_HU = -500
_LEAST_PRESENT = 0.9
_OUR_LABELS = {Region.of(lobe).label.lower() for lobe in Lobe}


class Correction(Protocol):
    @property
    def revision(self) -> Revision: ...

    def fits(self, series: Series, stack: Stack) -> bool: ...

    def on_stack(self, ct: sitk.Image, stack: Stack) -> tuple[sitk.Image, set[int]]:
        """The lobes on the planes of `ct`, and the slices that the outline was made without."""


@dataclass(frozen=True, slots=True)
class SegCorrection:
    seg: Instance

    @property
    def revision(self) -> Revision:
        header = self.seg.header
        return Revision(
            corrected=True,
            corrected_by=text(header, "ContentCreatorName") or None,
            correction=text(header, "SOPInstanceUID"),
        )

    def is_ours(self, stacks: Sequence[Stack]) -> bool:
        """Whether it is one that we wrote, unedited, whatever an archive has done to it since."""
        stated = text(self.seg.header, "ImageComments")
        if not stated.startswith(CHECKSUM_PREFIX):
            return False
        with suppress(DeclinedError):
            values = _lobe_values(segment_codes(self.seg.header))
            if stacks:
                return any(
                    outline_checksum(read_seg(self.seg, values, s)) == stated for s in stacks
                )
            planes = own_planes(self.seg, values)
            return stated in (outline_checksum(planes), outline_checksum(planes[::-1]))
        return False

    def fits(self, series: Series, stack: Stack) -> bool:
        if stack.slices[0].frame is not None and (frames := referenced_frames(self.seg.header)):
            own = {(item.uid, item.frame) for item in stack.slices}
            return len(frames & own) > _LEAST_PRESENT * len(frames)
        if images := referenced_instances(self.seg.header):
            return len(images & {item.uid for item in stack.slices}) > _LEAST_PRESENT * len(images)
        if named := referenced_series(self.seg.header):
            return series.uid in named
        return series.text("FrameOfReferenceUID") == text(self.seg.header, "FrameOfReferenceUID")

    def on_stack(self, ct: sitk.Image, stack: Stack) -> tuple[sitk.Image, set[int]]:
        labels = read_seg(self.seg, _lobe_values(segment_codes(self.seg.header)), stack)
        image = sitk.GetImageFromArray(labels)
        image.CopyInformation(ct)
        if not len(drawn := np.flatnonzero(labels.any((1, 2)))):
            return image, set()
        # Slices that came after the outline was made would read as no lung: a volume too small.
        unseen = set(range(drawn[0], drawn[-1])) - set(drawn.tolist())
        known, hu = referenced_instances(self.seg.header), sitk.GetArrayViewFromImage(ct)
        for end, beyond in (
            (drawn[0], range(drawn[0])[::-1]),
            (drawn[-1], range(drawn[-1] + 1, len(hu))),
        ):
            late = beyond and stack.slices[beyond[0]].uid not in known
            if late and np.median(hu[beyond[0]][labels[end] > 0]) < _AERATED_HU:
                unseen |= set(beyond)
        return image, unseen


@dataclass(frozen=True, slots=True)
class FileCorrection:
    path: Path

    @property
    def revision(self) -> Revision:
        return Revision(corrected=True, correction=self.path.name)

    def fits(self, series: Series, stack: Stack) -> bool:
        return True

    def on_stack(self, ct: sitk.Image, stack: Stack | None) -> tuple[sitk.Image, set[int]]:
        given = read_volume_file(self.path)
        values = sitk.GetArrayViewFromImage(given)
        if values.min() < 0 or values.max() > max(Lobe):
            raise DeclinedError(
                "The labels must be 0 for background, 1 left upper, 2 left lower, 3 right upper, "
                "4 right middle and 5 right lower."
            )
        given = sitk.Cast(given, sitk.sitkUInt8)
        if stack is None or stack.regular:
            return placed_labels(given, ct), set()
        placed = on_slices(given, ct, stack)
        require_kept(given, placed, uneven=not stack.even)
        return placed, set()


def given_correction(path: Path) -> Correction:
    if is_volume_file(path):
        return FileCorrection(path)
    [seg] = read_series([path])[0].instances
    if seg.header.SOPClassUID not in SEG_CLASSES:
        raise DeclinedError("The labels are not a DICOM Segmentation, a NIfTI or an NRRD file.")
    return SegCorrection(seg)


def find_corrections(
    study: Sequence[Series], candidates: Sequence[Candidate] = ()
) -> Iterator[SegCorrection]:
    """The latest first."""
    segs = [
        item
        for series in study
        for item in series.instances
        if item.header.SOPClassUID in SEG_CLASSES
    ]
    times = ("ContentDate", "ContentTime", "InstanceCreationDate", "InstanceCreationTime")
    segs.sort(key=lambda item: item.path.stat().st_mtime, reverse=True)  # for those of one time
    segs.sort(key=lambda item: [text(item.header, key) for key in times], reverse=True)
    for correction in map(SegCorrection, filter(_is_correction, segs)):
        stacks = [s for c in candidates for s in c.stacks if correction.fits(c.series, s)]
        if not correction.is_ours(stacks):
            yield correction


def _is_correction(seg: Instance) -> bool:
    """It outlines lobes, and is a person's work or may be ours, edited."""
    try:
        lobes = [
            item
            for item in segment_codes(seg.header)
            if lobes_coded(item.kind, item.modifiers) or item.label.lower() in _OUR_LABELS
        ]
        checked = text(seg.header, "ImageComments").startswith(CHECKSUM_PREFIX)
        exported = checked or text(seg.header, "Manufacturer") != MANUFACTURER
        return any(not s.automatic or (exported and s.algorithm in ENGINE_NAMES) for s in lobes)
    except Exception:  # somebody else's damaged SEG must not stop the analysis
        return False


def _lobe_values(segments: Sequence[SegmentCodes]) -> Mapping[int, int]:
    values = {}
    for item in segments:
        lobes = lobes_coded(item.kind, item.modifiers)
        if len(lobes) > 1 or (not lobes and item.label.lower() in _OUR_LABELS):
            raise DeclinedError(
                f"Segment {item.number} of the corrected SEG is not coded as one lobe of one side. "
                "Export it with its anatomical codes and laterality."
            )
        if lobes:
            values[item.number] = lobes[0].value
    if not values:
        raise DeclinedError("No segment of the SEG is coded as a lobe of the lung.")
    return values
