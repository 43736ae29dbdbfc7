"""Reads the headers of a study's files and groups them into series."""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue

from lobenode.dicom_io.refusal import MAX_FILE_BYTES, DeclinedError

_IDENTIFIERS = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_DEFLATED = uid.DeflatedExplicitVRLittleEndian.encode()
_CHUNK_BYTES = 2**14
_MOST_INFLATION = 200  # a blank slice reaches 1,000, but only for its own half megabyte
_SMALL_BYTES = 2**24
_SHORT_BYTES = 256


@dataclass(frozen=True, slots=True)
class Instance:
    path: Path
    header: Dataset
    pixels_at: int = 0
    """Where in the file the header ends."""


@dataclass(frozen=True, slots=True)
class Series:
    uid: str
    instances: tuple[Instance, ...]

    def text(self, keyword: str) -> str:
        return text(self.instances[0].header, keyword)


def text(header: Dataset, keyword: str) -> str:
    """An attribute as DICOM writes it; empty when absent."""
    try:
        if (raw := header.get_item(tag_for_keyword(keyword) or 0)) is None:
            return ""
        if isinstance(raw, RawDataElement) and raw.length <= _SHORT_BYTES and _is_plain(raw.tag):
            return _plain_text(raw._replace(value_tell=0))
        return _text(header.get(keyword))
    except Exception as error:  # pydicom parses an element only now, and may raise anything
        raise DeclinedError(f"A file's {keyword} is damaged. Resend the study.") from error


@cache
def _is_plain(tag: int) -> bool:
    """Whether it reads the same in any character set."""
    return dictionary_VR(tag) in ("CS", "DS", "IS", "UI", "US")


@lru_cache(256)
def _plain_text(raw: RawDataElement) -> str:
    """Most values are the same in every slice, and pydicom takes long over each."""
    return _text(convert_raw_data_element(raw).value)


def _text(value: object) -> str:
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def numbers(header: Dataset, keyword: str, count: int) -> list[float]:
    try:
        values = [float(part) for part in text(header, keyword).split("\\")]
    except ValueError:
        values = []
    if len(values) != count or not all(map(math.isfinite, values)):
        raise DeclinedError(f"A slice's {keyword} is missing or malformed.")
    return values


def read_series(paths: Iterable[Path]) -> list[Series]:
    """Passes over what is not a DICOM object; a slice lost that way shows as a gap."""
    found: dict[str, list[Instance]] = defaultdict(list)
    for path in paths:
        with path.open("rb") as file:
            if (header := read_header(file)) is not None:
                found[text(header, "SeriesInstanceUID")].append(Instance(path, header, file.tell()))
    if not found:
        raise DeclinedError("None of the files is a DICOM object. Give the study's DICOM files.")
    return [Series(key, tuple(instances)) for key, instances in sorted(found.items())]


def read_header(file: BinaryIO) -> Dataset | None:
    start = file.read(1024)
    # Old archives omit the preamble, and start with group 0002 or 0008 straight away.
    if start[128:132] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00"):
        return None
    try:
        if _DEFLATED in start:
            file.seek(144 + int.from_bytes(start[140:144], "little"))
            require_modest_inflation(file)
        file.seek(0)
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        uids = [text(header, keyword) for keyword in _IDENTIFIERS]
        return header if all(re.fullmatch(r"[!-\[\]-~]+", value) for value in uids) else None
    except OversizedError:
        raise
    except Exception:  # pydicom raises errors of many kinds on damaged files
        return None


class OversizedError(DeclinedError):
    pass


def require_modest_inflation(deflated: BinaryIO) -> None:
    """pydicom inflates a whole data set into memory, even to read its header."""
    inflater, packed, inflated = zlib.decompressobj(-zlib.MAX_WBITS), 0, 0
    while not inflater.eof and (chunk := deflated.read(_CHUNK_BYTES)):
        packed += len(chunk)
        inflated += len(inflater.decompress(chunk))
        if inflated > min(MAX_FILE_BYTES, _SMALL_BYTES + _MOST_INFLATION * packed):
            raise OversizedError("A deflated file unpacks to far more than any CT. Leave it out.")
