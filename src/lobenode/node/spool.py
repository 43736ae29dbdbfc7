"""Files that are on disk by the time the call returns."""

import hashlib
import os
import tempfile
from pathlib import Path


class Spool:
    """Names come from hashes, so no UID ever becomes a path and no file is ever changed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._partial = root / "partial"
        for folder in (self._partial, root / "studies"):
            folder.mkdir(mode=0o700, exist_ok=True)
        for leftover in self._partial.iterdir():
            leftover.unlink()
        _sync(root)

    def write(self, study_uid: str, content: bytes) -> str:
        """Returns the path, relative to the root."""
        folder = self.root / "studies" / _digest(study_uid.encode())
        folder.mkdir(mode=0o700, exist_ok=True)
        path = folder / f"{_digest(content)}.dcm"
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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sync(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
