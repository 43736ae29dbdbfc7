"""Decodes a stack's pixels into a volume of Hounsfield units."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.utils import pixel_array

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
        pairs = list(group)
        if (dataset := _pixel_data(pairs[0][1])) is None:
            continue
        for index, item in pairs:
            with _tolerating_damage():
                plane = _hounsfield(_stored(dataset, item.frame or 0), item.header)
                image[:, :, index] = sitk.GetImageFromArray(plane)
                decoded.add(index)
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


@contextmanager
def _tolerating_damage() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception:  # each decoder has errors of its own
        return


def _pixel_data(item: Slice) -> Dataset | None:
    with _tolerating_damage():
        dataset = pydicom.dcmread(item.path, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
        return dataset
    return None


def _stored(dataset: Dataset, frame: int) -> NDArray[np.integer]:
    if codestream := _codestream(dataset, frame):
        # A decoder allocates whatever the codestream asks for, before anything is compared.
        if _coded_shape(codestream) != (dataset.Rows, dataset.Columns):
            raise ValueError("The codestream is not of the size that the header states.")
        if b"\xff\xd9" not in codestream[-10:]:  # JPEG 2000 would decode the part that is there
            raise ValueError("The codestream has lost its end.")
    return pixel_array(dataset, index=frame)


def _codestream(dataset: Dataset, frame: int) -> bytes:
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_encapsulated or syntax == uid.RLELossless:
        return b""
    frames = int(dataset.get("NumberOfFrames") or 1)
    return get_frame(dataset.PixelData, frame, number_of_frames=frames)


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
    codestream = _codestream(pydicom.dcmread(item.path), item.frame or 0)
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
