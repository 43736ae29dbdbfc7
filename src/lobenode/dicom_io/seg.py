"""Writes a label map as a DICOM Segmentation on the source slices."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lobenode.dicom_io.derived import Derivation, SeriesLabel, frame_uid
from lobenode.dicom_io.seg_format import CHECKSUM_PREFIX, SegSyntax, SegType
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
    """`labels` has one plane per source slice. Segments are numbered from 1, as given."""
    comment = outline_checksum(labels)
    if [segment.value for segment in segments] != list(range(1, len(segments) + 1)):
        numbers = np.zeros(256, np.uint8)
        numbers[[segment.value for segment in segments]] = range(1, len(segments) + 1)
        labels = numbers[labels]
    # highdicom would encode it by GDCM, which aborts the process at an odd matrix.
    own_rle = (seg_type, syntax) == (SegType.LABELMAP, SegSyntax.RLE)
    seg = highdicom.seg.Segmentation(
        source_images=derivation.planes(stack),
        pixel_array=labels,
        segmentation_type=seg_type.upper(),
        segment_descriptions=[
            _describe(number, segment, derivation) for number, segment in enumerate(segments, 1)
        ],
        transfer_syntax_uid=(SegSyntax.EXPLICIT if own_rle else syntax).uid,
        omit_empty_frames=not empty_frames,
        content_label=content_label,
        content_description=notice,
        **derivation.new_series(series),
    )
    seg.ImageComments = comment
    if own_rle:
        seg.compress(syntax.uid, encoding_plugin="pydicom", generate_instance_uid=False)
    if any(item.frame is not None for item in stack.slices):
        _refer_to_frames(seg, stack)
    return seg


def outline_checksum(labels: Iterable[NDArray[np.uint8]]) -> str:
    """Tells a SEG that comes back as we wrote it, however encoded, from one that was edited."""
    checksum = 0
    for plane in filter(np.any, labels):
        checksum = zlib.crc32(plane.tobytes(), checksum)
    return f"{CHECKSUM_PREFIX} {checksum:08x}"


def _refer_to_frames(seg: Dataset, stack: Stack) -> None:
    """highdicom takes one whole multi-frame image only, so it was shown the frames as images."""
    sources = {
        item.uid if item.frame is None else frame_uid(item.uid, item.frame): item
        for item in stack.slices
    }
    references = [
        image
        for groups in seg.PerFrameFunctionalGroupsSequence
        for derivation in groups.get("DerivationImageSequence", [])
        for image in derivation.SourceImageSequence
    ]
    instances = {}
    for reference in references:
        if (item := sources.get(reference.ReferencedSOPInstanceUID)) is not None:
            reference.ReferencedSOPClassUID = item.header.SOPClassUID
            reference.ReferencedSOPInstanceUID = item.uid
            if item.frame is not None:
                reference.ReferencedFrameNumber = item.frame + 1
    for item in stack.slices:
        instances[item.uid] = instance = Dataset()
        instance.ReferencedSOPClassUID = item.header.SOPClassUID
        instance.ReferencedSOPInstanceUID = item.uid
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
