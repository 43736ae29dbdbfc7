"""Writes a label map as a binary DICOM Segmentation on the source slices."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from lobenode.dicom_io.derived import Derivation

SERIES_NUMBER = 9001


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    value: int
    """In the label map."""
    label: str
    anatomy: Code
    laterality: Code | None
    rgb: tuple[int, int, int]
    tracking_uid: str = field(default_factory=highdicom.UID)


def build_seg(
    labels: NDArray[np.uint8],
    segments: Sequence[Segment],
    derivation: Derivation,
    *,
    description: str,
    notice: str,
) -> highdicom.seg.Segmentation:
    """`labels` has one plane per source slice. Segments are numbered from 1, as given."""
    if [segment.value for segment in segments] != list(range(1, len(segments) + 1)):
        numbers = np.zeros(256, np.uint8)
        numbers[[segment.value for segment in segments]] = range(1, len(segments) + 1)
        labels = numbers[labels]
    return highdicom.seg.Segmentation(
        source_images=derivation.sources,
        pixel_array=labels,
        segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[
            _describe(number, segment, derivation) for number, segment in enumerate(segments, 1)
        ],
        omit_empty_frames=False,  # some viewers shift the overlay without them
        content_label="LOBES",
        content_description=notice,
        **derivation.new_series(SERIES_NUMBER, description),
    )


def _describe(
    number: int, segment: Segment, derivation: Derivation
) -> highdicom.seg.SegmentDescription:
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.label,
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=segment.anatomy,
        algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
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
