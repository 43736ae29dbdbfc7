"""The frames of a Segmentation: their pixels, and what each says of itself.

A frame's description repeats that of its slice and of its segment. Encoding each of those once is
several times faster than having highdicom and pydicom make and write a tree for every frame.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from highdicom.frame import encode_frame
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.pixels.encoders.base import RLELosslessEncoder
from pydicom.tag import Tag

from lobenode.dicom_io.derived import decimals
from lobenode.dicom_io.slices import Slice

Frame = tuple[int | None, int]
"""The segment's number, or None in a label map; and the slice's index."""


def frame_groups(
    frames: Sequence[Frame], slices: Sequence[Slice], model: Dataset, implicit: bool
) -> RawDataElement:
    """The PerFrameFunctionalGroupsSequence. `model` is highdicom's item for any frame."""

    def element(keyword: str, vr: bytes, value: bytes) -> bytes:
        tag = Tag(keyword)
        if implicit:
            return struct.pack("<HHI", tag.group, tag.element, len(value)) + value
        value_length = struct.pack("<2xI" if vr == b"SQ" else "<H", len(value))
        return struct.pack("<HH", tag.group, tag.element) + vr + value_length + value

    def sequence(keyword: str, *elements: bytes) -> bytes:
        return element(keyword, b"SQ", _item(*elements))

    def words(keyword: str, vr: bytes, value: str) -> bytes:
        padding = (b"\0" if vr == b"UI" else b" ") * (len(value) % 2)
        return element(keyword, vr, value.encode("ascii") + padding)

    def copied(source: Dataset, *keywords: str) -> bytes:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, implicit
        write_dataset(buffer, Dataset({Tag(key): source[key] for key in keywords}))
        return bytes(buffer.getvalue())

    [derivation] = model.DerivationImageSequence
    how = copied(derivation, "DerivationCodeSequence")
    why = copied(
        derivation.SourceImageSequence[0],
        "SpatialLocationsPreserved",
        "PurposeOfReferenceCodeSequence",
    )
    places = {}
    for rank, index in enumerate(sorted({index for _, index in frames}, reverse=True), 1):
        item = slices[index]
        source = sequence(
            "SourceImageSequence",
            words("ReferencedSOPClassUID", b"UI", item.header.SOPClassUID),
            words("ReferencedSOPInstanceUID", b"UI", item.uid),
            b""
            if item.frame is None
            else words("ReferencedFrameNumber", b"IS", str(item.frame + 1)),
            why,
        )
        position = words("ImagePositionPatient", b"DS", "\\".join(decimals(item.position_mm)))
        places[index] = (
            rank,
            sequence("DerivationImageSequence", source, how),
            sequence("PlanePositionSequence", position),
        )

    items = []
    for number, index in frames:
        rank, source, position = places[index]
        indices, segment = struct.pack("<I", rank), b""
        if number is not None:
            indices = struct.pack("<I", number) + indices
            named = element("ReferencedSegmentNumber", b"US", struct.pack("<H", number))
            segment = sequence("SegmentIdentificationSequence", named)
        content = sequence("FrameContentSequence", element("DimensionIndexValues", b"UL", indices))
        items.append(_item(source, content, position, segment))
    value = b"".join(items)
    return RawDataElement(
        Tag("PerFrameFunctionalGroupsSequence"), "SQ", len(value), value, 0, implicit, True
    )


def frame_pixels(planes: Iterable[NDArray[np.uint8]], seg: Dataset, syntax: uid.UID) -> bytes:
    if syntax.is_encapsulated:
        return encapsulate([_compressed(plane, seg, syntax) for plane in planes])
    parts = list(_packed(planes) if seg.BitsAllocated == 1 else (p.tobytes() for p in planes))
    return b"".join([*parts, b"\0" * (sum(map(len, parts)) % 2)])


def _item(*elements: bytes) -> bytes:
    content = b"".join(elements)
    return struct.pack("<HHI", 0xFFFE, 0xE000, len(content)) + content


def _packed(planes: Iterable[NDArray[np.uint8]]) -> Iterator[bytes]:
    """The bits of one frame go straight on from the last's, even within a byte."""
    left_over = np.zeros(0, np.uint8)
    for plane in planes:
        bits = np.concatenate([left_over, plane.ravel()]) if len(left_over) else plane.ravel()
        whole, left_over = np.split(bits, [len(bits) // 8 * 8])
        yield np.packbits(whole, bitorder="little").tobytes()
    yield np.packbits(left_over, bitorder="little").tobytes()


def _compressed(plane: NDArray[np.uint8], seg: Dataset, syntax: uid.UID) -> bytes:
    description = {
        "bits_allocated": seg.BitsAllocated,
        "bits_stored": seg.BitsStored,
        "photometric_interpretation": seg.PhotometricInterpretation,
        "pixel_representation": 0,
    }
    if syntax != uid.RLELossless:
        return encode_frame(plane, syntax, **description)
    # highdicom would encode it by GDCM, which aborts the process at an odd matrix.
    size = {"rows": seg.Rows, "columns": seg.Columns, "samples_per_pixel": 1, "number_of_frames": 1}
    return RLELosslessEncoder.encode(plane, encoding_plugin="pydicom", **description, **size)
