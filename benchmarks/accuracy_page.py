"""Runs `lobenode evaluate` for our three engines, on every real patient with a reference.

    python -m benchmarks.accuracy_page --out FOLDER

It scores the test split too, so it is for a release, never for tuning.
"""

import argparse
import subprocess
from pathlib import Path
from typing import get_args

from benchmarks.accuracy import DATA, unpack_study
from lobenode.pipeline.engine import OwnEngineName
from tests.peers import LOBENODE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out.absolute()
    for name in ("LIDC-IDRI-0001", "LUNG1-001"):
        unpack_study(name, out / name)
    tumour, test = DATA / "dicom/LUNG1-001", DATA / "volumes/LIDC-IDRI-0009"
    rows = [
        "case,ct,reference,tumour",
        f"LIDC-IDRI-0001,,{DATA}/dicom/LIDC-IDRI-0001/lobes.nii.gz,",
        f"LUNG1-001,,{tumour}/lungs.nii.gz,{tumour}/tumour.nii.gz",
        f"LIDC-IDRI-0009,{test}/ct.nii.gz,{test}/lobes.nii.gz,",
    ]
    (out / "cases.csv").write_text("\n".join(rows))
    engines = [f"--engine={name}" for name in get_args(OwnEngineName)]
    subprocess.run([*LOBENODE, "evaluate", out / "cases.csv", "--out", out, *engines], check=True)


if __name__ == "__main__":
    main()
