"""One CT slice, whether it is a file or a frame of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from lobenode.dicom_io.headers import Instance, numbers, text
from lobenode.dicom_io.refusal import MAX_FILES, DeclinedError

_MULTI_FRAME_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
CT_CLASSES = (uid.CTImageStorage, *_MULTI_FRAME_CT)


@dataclass(frozen=True)
class Slice:
    path: Path
    header: Dataset
    """For a frame, as a single-frame file would state it."""
    frame: int | None = None
    """From 0."""
    pixels_at: int = 0

    @cached_property
    def position_mm(self) -> tuple[float, ...]:
        return tuple(numbers(self.header, "ImagePositionPatient", 3))

    @cached_property
    def height_mm(self) -> float:
        """Along the normal of its plane."""
        a, b, c, d, e, f = numbers(self.header, "ImageOrientationPatient", 6)
        return float(np.dot(self.position_mm, (b * f - c * e, c * d - a * f, a * e - b * d)))

    @cached_property
    def order(self) -> tuple[int, int]:
        """As the scanner numbered it."""
        number = text(self.header, "InstanceNumber").strip()
        return int(number) if number.isdecimal() else 0, self.frame or 0

    @cached_property
    def uid(self) -> str:
        return text(self.header, "SOPInstanceUID")


def image_type(header: Dataset) -> set[str]:
    return set((text(header, "FrameType") or text(header, "ImageType")).upper().split("\\"))


def slices_of(instance: Instance) -> Iterator[Slice]:
    header = instance.header
    if header.SOPClassUID == uid.CTImageStorage:
        yield Slice(instance.path, header, None, instance.pixels_at)
    elif header.SOPClassUID in _MULTI_FRAME_CT:
        if numbers(header, "NumberOfFrames", 1)[0] > MAX_FILES:
            raise DeclinedError(f"It has over {MAX_FILES} frames. Send the chest alone.")
        for frame, flat in enumerate(frame_headers(header)):
            yield Slice(instance.path, flat, frame)


def frame_headers(header: Dataset) -> list[Dataset]:
    """Each frame's functional groups, and the shared ones, lifted to the top level."""
    frames = header.get("PerFrameFunctionalGroupsSequence", [])
    if [len(frames)] != numbers(header, "NumberOfFrames", 1):
        raise DeclinedError("The multi-frame image does not describe each of its frames.")
    shared = Dataset()
    shared.update({element.tag: element for element in header if element.tag.group != 0x5200})
    del shared.NumberOfFrames
    for groups in header.get("SharedFunctionalGroupsSequence", []):
        _lift(groups, shared)
    flattened = []
    for groups in frames:
        flat = Dataset(dict(shared.items()))
        flat.file_meta = header.file_meta
        _lift(groups, flat)
        flattened.append(flat)
    return flattened


def _lift(groups: Dataset, target: Dataset) -> None:
    for macro in groups:
        if macro.VR == "SQ" and macro.value and not macro.tag.is_private:
            target.update({e.tag: e for e in macro.value[0] if not e.tag.is_private})
