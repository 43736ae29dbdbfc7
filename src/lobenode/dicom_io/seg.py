"""Writes a label map as a DICOM Segmentation on the source slices."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.filewriter import correct_ambiguous_vr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lobenode.dicom_io.derived import Derivation, SeriesLabel
from lobenode.dicom_io.seg_format import CHECKSUM_PREFIX, SegSyntax, SegType
from lobenode.dicom_io.seg_frames import Frame, frame_groups, frame_pixels
from lobenode.dicom_io.stack import Stack


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    value: int
    """In the label map."""
    label: str
    category: Code = field(default_factory=lambda: codes.SCT.AnatomicalStructure)
    anatomy: Code
    laterality: Code | None = None
    rgb: tuple[int, int, int]
    automatic: bool = True
    tracking_uid: str = field(default_factory=highdicom.UID)


def build_seg(
    labels: NDArray[np.uint8],
    segments: Sequence[Segment],
    stack: Stack,
    derivation: Derivation,
    *,
    series: SeriesLabel,
    content_label: str,
    notice: str,
    seg_type: SegType = SegType.BINARY,
    syntax: SegSyntax = SegSyntax.EXPLICIT,
    empty_frames: bool = True,
) -> highdicom.seg.Segmentation:
    """`labels` has one plane per source slice. Segments are numbered from 1, as given.

    highdicom makes all but the frames, from two blank slices.
    """
    binary, shown = seg_type is SegType.BINARY, derivation.planes(stack)
    seg = highdicom.seg.Segmentation(
        source_images=shown,
        pixel_array=np.zeros((len(shown), *labels.shape[1:]), np.uint8),
        segmentation_type=seg_type.upper(),
        segment_descriptions=[
            _describe(number, segment, derivation) for number, segment in enumerate(segments, 1)
        ],
        omit_empty_frames=False,
        content_label=content_label,
        content_description=notice,
        **derivation.new_series(series),
    )
    seg.ImageComments = outline_checksum(labels)
    _refer_to_slices(seg, stack)

    values = {number: int(segment.value) for number, segment in enumerate(segments, 1)}
    numbers = np.zeros(256, np.uint8)
    numbers[list(values.values())] = list(values)

    def plane(frame: Frame) -> NDArray[np.uint8]:
        number, index = frame
        drawn = numbers.take(labels[index]) if number is None else labels[index] == values[number]
        return np.asarray(drawn).view(np.uint8)

    downwards = range(len(labels))[::-1]
    frames: list[Frame] = [
        (n, index) for n in (values if binary else [None]) for index in downwards
    ]
    if not empty_frames:
        frames = [frame for frame in frames if plane(frame).any()] or frames
    if not (stack.even and not any(stack.shear) and len(frames) == len(labels)):
        seg.pop("DimensionOrganizationType", None)
    if not stack.even:
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop(
            "SpacingBetweenSlices", None
        )
    seg.NumberOfFrames, seg.file_meta.TransferSyntaxUID = len(frames), syntax.uid
    seg.add_new("PixelData", "OB", frame_pixels(map(plane, frames), seg, syntax.uid))
    seg["PixelData"].is_undefined_length = syntax.uid.is_encapsulated
    correct_ambiguous_vr(seg, True)
    implicit = syntax.uid.is_implicit_VR
    groups = frame_groups(frames, stack.slices, seg.PerFrameFunctionalGroupsSequence[0], implicit)
    seg[groups.tag] = groups
    seg.set_original_encoding(implicit, True)
    return seg


def outline_checksum(labels: Iterable[NDArray[np.uint8]]) -> str:
    """Tells a SEG that comes back as we wrote it, however encoded, from one that was edited."""
    checksum = 0
    for plane in filter(np.any, labels):
        checksum = zlib.crc32(plane.tobytes(), checksum)
    return f"{CHECKSUM_PREFIX} {checksum:08x}"


def _refer_to_slices(seg: Dataset, stack: Stack) -> None:
    instances = {}
    for item in stack.slices:
        if item.uid not in instances:
            instances[item.uid] = instance = Dataset()
            instance.add_new("ReferencedSOPClassUID", "UI", item.header.SOPClassUID)
            instance.add_new("ReferencedSOPInstanceUID", "UI", item.uid)
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(instances.values())
    if "SourceImageSequence" in seg:
        seg.SourceImageSequence = list(instances.values())


def _describe(
    number: int, segment: Segment, derivation: Derivation
) -> highdicom.seg.SegmentDescription:
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.label,
        segmented_property_category=segment.category,
        segmented_property_type=segment.anatomy,
        algorithm_type="AUTOMATIC" if segment.automatic else "SEMIAUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name=derivation.equipment.algorithm,
            family=codes.DCM.ArtificialIntelligence,
            version=derivation.equipment.algorithm_version,
        ),
        tracking_id=segment.label,
        tracking_uid=segment.tracking_uid,
        display_color=highdicom.color.CIELabColor.from_rgb(*segment.rgb),
    )
    if segment.laterality is not None:
        modifier = highdicom.sr.CodedConcept.from_code(segment.laterality)
        anatomy = description.SegmentedPropertyTypeCodeSequence[0]
        anatomy.SegmentedPropertyTypeModifierCodeSequence = [modifier]
    return description
