"""Decodes a stack's pixels into a volume of Hounsfield units."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import iter_pixels

from lobenode.dicom_io.headers import numbers, text
from lobenode.dicom_io.refusal import MIN_SLICES, DeclinedError
from lobenode.dicom_io.slices import Slice
from lobenode.dicom_io.stack import Stack
from lobenode.dicom_io.syntaxes import EITHER, LOSSY

_INT16 = np.iinfo(np.int16)
_PADDING_HU = -2048
_DENSEST_HU = 3071
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)


def read_volume(stack: Stack) -> tuple[sitk.Image, Stack]:
    """Slices that cannot be decoded are left out, and the stack returned has gaps there."""
    image = _empty(stack)
    decoded = set()
    by_file = sorted(enumerate(stack.slices), key=lambda pair: pair[1].path)
    for _, group in groupby(by_file, key=lambda pair: pair[1].path):
        indices, slices = zip(*group, strict=True)
        try:
            for index, item, stored in zip(indices, slices, _planes(slices), strict=True):
                image[:, :, index] = sitk.GetImageFromArray(_hounsfield(stored, item.header))
                decoded.add(index)
        except (FileNotFoundError, PermissionError, MemoryError):
            raise
        except Exception:  # each decoder has errors of its own
            continue
    if not (lost := sorted(set(range(len(stack.slices))) - decoded)):
        return image, stack
    if len(lost) > len(stack.slices) / 2 or len(decoded) < MIN_SLICES:
        item = stack.slices[lost[0]]
        syntax = uid.UID(text(item.header.file_meta, "TransferSyntaxUID"))
        raise DeclinedError(
            f"The pixels of {len(lost)} slices, from z = {item.position_mm[2]:.1f} mm, cannot be "
            f"decoded{f' as {syntax.name}' if syntax else ''}. Resend the series, uncompressed if "
            "this happens again."
        )
    del image
    return read_volume(stack.without(set(lost)))


def is_lossy(stack: Stack) -> bool:
    return any(
        text(item.header, "LossyImageCompression") == "01"
        or text(item.header.file_meta, "TransferSyntaxUID") in LOSSY
        for item in stack.slices
    ) or _is_irreversible_jpeg_2000(stack.slices[0])


def _empty(stack: Stack) -> sitk.Image:
    image = sitk.Image(stack.size, sitk.sitkInt16)
    image.SetSpacing(stack.spacing_mm)
    image.SetOrigin(stack.origin_mm)
    image.SetDirection(stack.direction)
    return image


def _planes(slices: Sequence[Slice]) -> Iterator[NDArray[np.integer]]:
    """Of slices that share a file."""
    dataset = pydicom.dcmread(slices[0].path, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    for codestream in _codestreams(dataset):
        # A decoder allocates whatever the codestream asks for, before anything is compared.
        if _coded_shape(codestream) != (dataset.Rows, dataset.Columns):
            raise ValueError("The codestream is not of the size that the header states.")
    yield from iter_pixels(dataset, indices=[item.frame or 0 for item in slices])


def _codestreams(dataset: Dataset) -> Iterator[bytes]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_encapsulated and syntax != uid.RLELossless:
        frames = int(dataset.get("NumberOfFrames") or 1)
        yield from generate_frames(dataset.PixelData, number_of_frames=frames)


def _coded_shape(codestream: bytes) -> tuple[int, int]:
    if not codestream.startswith(b"\xff\xd8"):
        size_marker = codestream.index(b"\xff\x4f\xff\x51")
        right, bottom, left, top = struct.unpack_from(">4I", codestream, size_marker + 8)
        return bottom - top, right - left
    offset = 2
    while (marker := codestream[offset + 1]) not in _JPEG_FRAME_MARKERS:
        offset += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", codestream, offset + 2)[0]
    return struct.unpack_from(">HH", codestream, offset + 5)


def _is_irreversible_jpeg_2000(item: Slice) -> bool:
    """These two syntaxes may or may not lose, and not every encoder says which in the header."""
    if text(item.header.file_meta, "TransferSyntaxUID") not in EITHER:
        return False
    codestream = next(_codestreams(pydicom.dcmread(item.path)))
    coding_style = codestream.index(b"\xff\x52", codestream.index(b"\xff\x4f\xff\x51") + 40)
    return codestream[coding_style + 13] == 0


def _hounsfield(stored: NDArray[np.integer], header: Dataset) -> NDArray[np.int16]:
    hu = stored.astype(np.float32)
    hu *= numbers(header, "RescaleSlope", 1)[0]
    hu += numbers(header, "RescaleIntercept", 1)[0]
    # Padding that would read as tissue or metal is made air; lower values are harmless. It may
    # equal a real density, so only what reaches in from the sides is taken.
    corner = stored[0, 0]
    declared = text(header, "PixelPaddingValue") in (str(corner), str(int(corner) ^ -0x10000))
    if hu[0, 0] > (-900 if declared else _DENSEST_HU - 1):
        for order in (slice(None), slice(None, None, -1)):
            hu[:, order][np.logical_and.accumulate(stored[:, order] == corner, 1)] = _PADDING_HU
    return np.clip(np.rint(hu, out=hu), _INT16.min, _INT16.max, out=hu).astype(np.int16)
