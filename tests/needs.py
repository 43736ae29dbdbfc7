"""Peer programs and real data: without them a test skips and says why, but in CI it fails."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.accuracy import DATA

_SCRIPTS = str(Path(sys.executable).parent)


def program(name, package):
    # pynetdicom installs scripts with the names of DCMTK's, so the system's come first.
    system = [folder for folder in os.get_exec_path() if folder != _SCRIPTS]
    search = os.pathsep.join(["/usr/bin", "/usr/sbin", *system, _SCRIPTS])
    return shutil.which(name, path=search) or _lack(f"{name} is not installed (from {package})")


def file(path, package):
    return path if Path(path).exists() else _lack(f"{path} is not installed (from {package})")


def real_data():
    if not (DATA / "manifest.json").exists():
        _lack("no real CT: set LOBENODE_DATA to the data folder")
    return DATA


def _lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
