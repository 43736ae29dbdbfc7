"""Reads the headers of a study's files and groups them into series."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue

from lobenode.dicom_io.refusal import DeclinedError


@dataclass(frozen=True, slots=True)
class Instance:
    path: Path
    header: Dataset


@dataclass(frozen=True, slots=True)
class Series:
    uid: str
    instances: tuple[Instance, ...]

    def text(self, keyword: str) -> str:
        return text(self.instances[0].header, keyword)


def text(header: Dataset, keyword: str) -> str:
    """An attribute as DICOM writes it; empty when absent."""
    try:
        value = header.get(keyword)
    except Exception as error:  # pydicom parses an element only now, and may raise anything
        raise DeclinedError(f"A file's {keyword} is damaged. Resend the study.") from error
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def read_series(paths: Iterable[Path]) -> list[Series]:
    """Passes over what is not a DICOM object; a slice lost that way shows as a gap."""
    found: dict[str, list[Instance]] = defaultdict(list)
    for path in paths:
        with path.open("rb") as file:
            # Old archives omit the preamble, and start with group 0002 or 0008 straight away.
            start = file.read(132)
            if start[128:] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00"):
                continue
            file.seek(0)
            try:
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                uid = text(header, "SeriesInstanceUID")
                identified = all(text(header, key) for key in _IDENTIFIERS)
            except Exception:  # pydicom raises errors of many kinds on damaged files
                continue
        if identified:
            found[uid].append(Instance(path, header))
    if not found:
        raise DeclinedError("None of the files is a DICOM object. Give the study's DICOM files.")
    return [Series(uid, tuple(instances)) for uid, instances in sorted(found.items())]


_IDENTIFIERS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
