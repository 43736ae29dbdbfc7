"""Finds the files of a study that is given as a folder, a zip or one file."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from lobenode.dicom_io.refusal import MAX_FILES, DeclinedError

_MAX_UNPACKED_BYTES = 16 * 2**30
_MOST_INFLATION = 20  # real CT reaches about 3
_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr")


def is_volume_file(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(_VOLUME_SUFFIXES)


def files_below(folder: Path) -> Iterator[Path]:
    """Follows links to folders, but into none twice."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


@contextmanager
def study_files(source: Path, *, scratch: Path | None = None) -> Iterator[list[Path]]:
    """A zip is unpacked below `scratch`, or else the system's temporary folder."""
    if source.is_dir():
        paths = list(islice(files_below(source), MAX_FILES + 1))
        _require_count(len(paths), "folder")
        yield sorted(paths)
    elif source.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory(prefix="lobenode-", dir=scratch) as folder:
            yield _unpack(source, Path(folder))
    else:
        yield [source]


def _unpack(source: Path, folder: Path) -> list[Path]:
    """Members get numbers, not their own names, so none can land outside the folder."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _require_count(len(members), "zip")
            unpacked_bytes = sum(member.file_size for member in members)
            if unpacked_bytes > _MAX_UNPACKED_BYTES:
                raise DeclinedError("The zip unpacks to over 16 GiB. Give one study at a time.")
            if unpacked_bytes > 2**30 + _MOST_INFLATION * source.stat().st_size:
                raise DeclinedError("The zip unpacks to far more than any CT of its size.")
            paths = [folder / str(number) for number in range(len(members))]
            for member, path in zip(members, paths, strict=True):
                with archive.open(member) as packed, path.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DeclinedError(
            "The zip is damaged, encrypted or packed in an unknown way. Unpack it and give the "
            "folder."
        ) from error
    return paths


def _require_count(count: int, container: str) -> None:
    if count == 0:
        raise DeclinedError(f"The {container} is empty. Give one that holds a study's DICOM files.")
    if count > MAX_FILES:
        raise DeclinedError(f"The {container} has over {MAX_FILES} files. Give one study alone.")
