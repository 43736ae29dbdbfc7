"""Wasserthal et al. 2023, run in a process of its own.

It sets variables, prints, starts processes and rewrites its config without a lock.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import SimpleITK as sitk

from lobenode.pipeline.anatomy import TOTALSEGMENTATOR_LOBES, Segmentation
from lobenode.pipeline.published import models

if TYPE_CHECKING:
    import torch

_CT, _LABELS = "ct.nii", "labels.nii"
_SETTINGS = {"send_usage_stats": False, "prediction_counter": 0, "totalseg_id": "none"}


class TotalSegmentator:
    name = "totalsegmentator"

    def __init__(self, folder: Path | None, device: "torch.device") -> None:
        models.require_package("totalsegmentator")
        self.version = models.verified_version("totalsegmentator", folder)
        self._weights = models.folder_of("totalsegmentator", folder)
        self._device = "gpu" if device.type == "cuda" else "cpu"

    def segment(self, ct: sitk.Image) -> Segmentation:
        with tempfile.TemporaryDirectory(prefix="lobenode-") as folder:
            sitk.WriteImage(ct, Path(folder, _CT))
            Path(folder, "config.json").write_text(json.dumps(_SETTINGS), encoding="utf-8")
            self._run(Path(folder))
            found = sitk.ReadImage(Path(folder, _LABELS), sitk.sitkUInt8)
        found = sitk.Resample(found, ct, interpolator=sitk.sitkNearestNeighbor)
        numbers = dict.fromkeys(range(256), 0)
        numbers |= {number: int(lobe) for lobe, (number, _) in TOTALSEGMENTATOR_LOBES.items()}
        return Segmentation(lobes=sitk.ChangeLabel(found, numbers))

    def _run(self, folder: Path) -> None:
        places = {
            "TOTALSEG_HOME_DIR": str(folder),
            "TOTALSEG_WEIGHTS_PATH": str(self._weights),
            "TMPDIR": str(folder),
        }
        code = f"from {__name__} import predict; predict({self._device!r})"
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                cwd=folder,
                env=os.environ | places,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process,
        ):
            process.wait()
        if process.returncode:
            said = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise ChildProcessError(f"TotalSegmentator stopped ({process.returncode}): {said}")


def predict(device: str) -> None:
    # A worker ignores it, and nnU-Net ends its pools by it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    import nibabel
    from totalsegmentator import libs, python_api

    libs.download_url_and_unpack = _refuse_download
    names = [name for _, name in TOTALSEGMENTATOR_LOBES.values()]
    labels = python_api.totalsegmentator(
        Path(_CT).absolute(), ml=True, robust_crop=True, roi_subset=names, device=device, quiet=True
    )
    nibabel.save(labels, _LABELS)


def _refuse_download(*_: object) -> NoReturn:
    raise RuntimeError("This version of TotalSegmentator wants weights that are not installed.")


def _die_with_parent() -> None:
    """The parent is killed at a deadline, and the folder holds a patient's scan."""
    os.read(0, 1)
    shutil.rmtree(os.environ["TOTALSEG_HOME_DIR"], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
