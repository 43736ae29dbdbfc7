"""Decodes a stack's pixels into a volume of Hounsfield units."""

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import uid

from lobenode.dicom_io.headers import Instance, text
from lobenode.dicom_io.refusal import DeclinedError
from lobenode.dicom_io.stack import Stack, numbers

_INT16 = np.iinfo(np.int16)
_PADDING_HU = -2048
_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)


def read_volume(stack: Stack) -> sitk.Image:
    hu = np.empty(stack.size[::-1], np.int16)
    for plane, instance in zip(hu, stack.slices, strict=True):
        try:
            plane[:] = _read_slice(instance)
        except OSError:
            raise
        except Exception as error:  # each decoder has errors of its own
            syntax = uid.UID(text(instance.header.file_meta, "TransferSyntaxUID"))
            z_mm = numbers(instance.header, "ImagePositionPatient", 3)[2]
            raise DeclinedError(
                f"The pixels of the slice at z = {z_mm:.1f} mm cannot be decoded"
                f"{f' as {syntax.name}' if syntax else ''}. Resend the series, uncompressed if "
                "this happens again."
            ) from error
    image = sitk.GetImageFromArray(hu)
    image.SetSpacing(stack.spacing_mm)
    image.SetOrigin(stack.origin_mm)
    image.SetDirection(stack.direction)
    return image


def is_lossy(stack: Stack) -> bool:
    return any(
        text(item.header, "LossyImageCompression") == "01"
        or text(item.header.file_meta, "TransferSyntaxUID") in _LOSSY
        for item in stack.slices
    )


def _read_slice(instance: Instance) -> NDArray[np.float32]:
    image = pydicom.dcmread(instance.path, force=True)
    image.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    stored = image.pixel_array
    hu = stored.astype(np.float32)
    hu *= float(image.RescaleSlope)
    hu += float(image.RescaleIntercept)
    # Padding that would read as tissue or metal is made air; lower values are harmless.
    padding = image.get("PixelPaddingValue")
    if isinstance(padding, int) and padding > 4095:
        hu[stored == padding] = _PADDING_HU
    return np.clip(np.rint(hu, out=hu), _INT16.min, _INT16.max, out=hu)
