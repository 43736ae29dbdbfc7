"""The ways in which a SEG can be written. Importing this does not import highdicom."""

from enum import StrEnum

from pydicom import uid


class SegType(StrEnum):
    BINARY = "binary"
    LABELMAP = "labelmap"


class SegSyntax(StrEnum):
    EXPLICIT = "explicit"
    IMPLICIT = "implicit"
    RLE = "rle"
    JPEG_LS = "jpeg-ls"
    JPEG_2000 = "jpeg-2000"

    @property
    def uid(self) -> uid.UID:
        return _UIDS[self]


_UIDS = {
    SegSyntax.EXPLICIT: uid.ExplicitVRLittleEndian,
    SegSyntax.IMPLICIT: uid.ImplicitVRLittleEndian,
    SegSyntax.RLE: uid.RLELossless,
    SegSyntax.JPEG_LS: uid.JPEGLSLossless,
    SegSyntax.JPEG_2000: uid.JPEG2000Lossless,
}
WRITABLE = {
    SegType.BINARY: (SegSyntax.EXPLICIT, SegSyntax.IMPLICIT, SegSyntax.JPEG_2000),
    SegType.LABELMAP: tuple(SegSyntax),
}
SEG_CLASSES = (uid.SegmentationStorage, uid.UID("1.2.840.10008.5.1.4.1.1.66.7"))
CHECKSUM_PREFIX = "Outline checksum"
"""Begins the ImageComments of our own."""
