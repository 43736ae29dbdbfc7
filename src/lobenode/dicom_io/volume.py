"""Decodes a stack's pixels into a volume of Hounsfield units."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.utils import pixel_array

from lobenode.dicom_io.forking import fill_in_processes
from lobenode.dicom_io.headers import numbers, text
from lobenode.dicom_io.refusal import MIN_SLICES, DeclinedError
from lobenode.dicom_io.slices import Slice
from lobenode.dicom_io.stack import Stack
from lobenode.dicom_io.syntaxes import EITHER, LOSSY

_INT16 = np.iinfo(np.int16)
_PADDING_HU = -2048
_DENSEST_HU = 3071
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_PLAIN_STARTS: dict[str, bytes] = {
    uid.ImplicitVRLittleEndian: b"\xe0\x7f\x10\x00",
    uid.ExplicitVRLittleEndian: b"\xe0\x7f\x10\x00OW\0\0",
}


def read_volume(stack: Stack) -> tuple[sitk.Image, Stack]:
    """Slices that cannot be decoded are left out, and the stack returned has gaps there."""
    image = with_geometry(sitk.Image(stack.size, sitk.sitkInt16), stack)
    planes = _writable(image)
    dataset_of = lru_cache(1)(_pixel_data)  # a multi-frame file is parsed once

    def fill(index: int, plane: NDArray[np.int16]) -> bool:
        item = stack.slices[index]
        with _tolerating_damage():
            stored = _plain_pixels(item, plane.shape)
            if stored is None and (dataset := dataset_of(item.path)) is not None:
                stored = _stored(dataset, item.frame or 0)
            if stored is not None and stored.shape == plane.shape:
                _hounsfield(stored, item.header, plane)
                return True
        return False

    order = sorted(range(len(planes)), key=lambda index: str(stack.slices[index].path))
    if text(stack.header.file_meta, "TransferSyntaxUID") in uid.UncompressedTransferSyntaxes:
        decoded = {index for index in order if fill(index, planes[index])}
    else:
        decoded = fill_in_processes(planes, order, fill)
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
    del image, planes
    return read_volume(stack.without(set(lost)))


def is_lossy(stack: Stack) -> bool:
    return any(
        text(item.header, "LossyImageCompression") == "01"
        or text(item.header.file_meta, "TransferSyntaxUID") in LOSSY
        for item in stack.slices
    ) or _is_irreversible_jpeg_2000(stack.slices[0])


def with_geometry(image: sitk.Image, stack: Stack) -> sitk.Image:
    image.SetSpacing(stack.spacing_mm)
    image.SetOrigin(stack.origin_mm)
    image.SetDirection(stack.direction)
    return image


def _writable(image: sitk.Image) -> NDArray[np.int16]:
    """SimpleITK's own view is read-only, and pasting a plane costs more than reading it."""
    view = sitk.GetArrayViewFromImage(image)
    memory = (ctypes.c_int16 * view.size).from_address(view.ctypes.data)
    return np.frombuffer(memoryview(memory), np.int16).reshape(view.shape)


def _plain_pixels(item: Slice, shape: tuple[int, ...]) -> NDArray[np.integer] | None:
    """Those of the usual file, without parsing its header again; None for any other."""
    header, size = item.header, 2 * shape[0] * shape[1]
    start = _PLAIN_STARTS.get(text(header.file_meta, "TransferSyntaxUID"))
    layout = [text(header, key) for key in ("BitsAllocated", "SamplesPerPixel", "NumberOfFrames")]
    if start is None or item.frame is not None or layout != ["16", "1", ""]:
        return None
    start += struct.pack("<I", size)
    with item.path.open("rb", buffering=0) as file:
        content = os.pread(file.fileno(), len(start) + size, item.pixels_at)
    unused_bits, sign = 16 - int(text(header, "BitsStored")), text(header, "PixelRepresentation")
    if not (content.startswith(start) and 0 <= unused_bits < 16 and sign in ("0", "1")):
        return None
    stored = np.frombuffer(content, "<i2" if sign == "1" else "<u2", offset=len(start))
    return (stored << unused_bits >> unused_bits if unused_bits else stored).reshape(shape)


@contextmanager
def _tolerating_damage() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception:  # each decoder has errors of its own
        return


def _pixel_data(path: Path) -> Dataset | None:
    with _tolerating_damage():
        dataset = pydicom.dcmread(path, force=True)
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
    # GDCM, which pydicom would try first, starts threads of its own and uses more CPU in all.
    wavelet = dataset.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes
    return pixel_array(dataset, index=frame, decoding_plugin="pylibjpeg" if wavelet else "")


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


def _hounsfield(stored: NDArray[np.integer], header: Dataset, hu: NDArray[np.int16]) -> None:
    [slope], [intercept] = (numbers(header, key, 1) for key in ("RescaleSlope", "RescaleIntercept"))
    whole = slope == 1 and intercept.is_integer() and abs(intercept) <= _INT16.max
    if whole and _INT16.min <= stored.min() + intercept <= stored.max() + intercept <= _INT16.max:
        np.add(stored, int(intercept), out=hu, dtype=np.int16, casting="unsafe")
    else:
        scaled = stored.astype(np.float32) * slope + intercept
        hu[:] = np.rint(scaled, out=scaled).clip(_INT16.min, _INT16.max)
    # Padding that would read as tissue or metal is made air; lower values are harmless. It may
    # equal a real density, so only what reaches in from the sides is taken.
    corner = stored[0, 0]
    declared = text(header, "PixelPaddingValue") in (str(corner), str(int(corner) ^ -0x10000))
    if hu[0, 0] > (-900 if declared else _DENSEST_HU - 1):
        for order in (slice(None), slice(None, None, -1)):
            hu[:, order][np.logical_and.accumulate(stored[:, order] == corner, 1)] = _PADDING_HU
