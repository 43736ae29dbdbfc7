"""Files that are on disk by the time the call returns."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


class Spool:
    """Names come from hashes, so no UID ever becomes a path and no file is ever changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._partial = root / "partial"
        for folder in (self._partial, root / "studies"):
            folder.mkdir(mode=0o700, exist_ok=True)
        _sync(root)

    def remove_leftovers(self) -> None:
        for leftover in self._partial.iterdir():
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink(missing_ok=True)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    @contextmanager
    def locked(self, *, deleting: bool) -> Iterator[None]:
        """Held from writing a file until its row is committed, so that no sweep falls between."""
        handle = os.open(self.root / "studies", os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX if deleting else fcntl.LOCK_SH)
            yield
        finally:
            os.close(handle)

    @contextmanager
    def temporary_copy(self, file: BinaryIO, suffix: str) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile(dir=self._partial, suffix=suffix) as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield Path(copy.name)

    def write(self, study_uid: str, content: bytes, suffix: str = ".dcm") -> str:
        """Returns the path, relative to the root."""
        folder = self._folder(study_uid)
        folder.mkdir(mode=0o700, exist_ok=True)
        path = folder / f"{digest(content)}{suffix}"
        handle, partial = tempfile.mkstemp(dir=self._partial)
        try:
            with open(handle, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(handle)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _sync(folder)
        _sync(folder.parent)
        return path.relative_to(self.root).as_posix()

    def remove(self, study_uid: str, *, keeping: Collection[str]) -> int:
        """Gives the number of files removed."""
        folder, kept = self._folder(study_uid), {self.root / path for path in keeping}
        doomed = set(folder.glob("*")) - kept
        for path in doomed:
            path.unlink()
        if folder.exists() and not any(folder.iterdir()):
            folder.rmdir()
        return len(doomed)

    def _folder(self, study_uid: str) -> Path:
        return self.root / "studies" / digest(study_uid.encode(errors="replace"))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sync(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
