"""Which scans a folder of weights has learnt from, by hashes of their voxels."""

import json
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from lobenode.node.config_section import ConfigError

_FILE = "trained-on.json"


def scan_hash(ct: sitk.Image) -> str:
    return str(sitk.Hash(sitk.DICOMOrient(ct, "LPS")))


def trained_on(weights: Path | None) -> set[str]:
    if weights is None or not (weights / _FILE).exists():
        return set()
    return set(json.loads((weights / _FILE).read_bytes())["scans"])


def record_run(out: Path, start: Path, scans: Sequence[str], run: str) -> None:
    """Another run's checkpoints would pass for this one's, already finished."""
    if (out / _FILE).exists():
        if json.loads((out / _FILE).read_bytes())["run"] != run:
            raise ConfigError(f"{out} holds a run on other cases or settings. Give a new --out.")
    elif any(out.glob("*.safetensors")):
        raise ConfigError(f"{out} holds other weights. Give a new --out, and those as --from.")
    content = {"run": run, "scans": sorted({*scans, *trained_on(start)})}
    (out / _FILE).write_text(json.dumps(content, indent=1), encoding="utf-8")
