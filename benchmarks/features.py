"""Times the other features by their commands, each against a plain `lobenode analyze` in one run.

    python -m benchmarks.features

The study is LIDC-IDRI-0001 as it was published, 133 slices; the cohort is eight other chests.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import SimpleITK as sitk

from benchmarks.accuracy import DATA, read_study, unpack_study
from benchmarks.studies import median_seconds, show
from lobenode.dicom_io.ct_series import write_ct_series
from tests.peers import LOBENODE, Node, wait_for
from tests.servers import add_user, console_client

_COHORT = 8


def write_pair(ct, folder):
    """With the same voxels, smaller, as the expiration."""
    expired = sitk.Image(ct)
    expired.SetSpacing([0.85 * mm for mm in ct.GetSpacing()])
    write_ct_series(ct, folder / "in", StudyInstanceUID="2.25.1", SeriesDescription="Chest insp")
    write_ct_series(
        expired, folder / "ex", StudyInstanceUID="2.25.1", SeriesDescription="Chest exp"
    )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def seconds(*arguments):
            def run():
                shutil.rmtree(folder / "out", ignore_errors=True)
                command = [*LOBENODE, *arguments, "--out", "out"]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)

            return median_seconds(run, 1)

        write_pair(read_study(unpack_study("LIDC-IDRI-0001", folder / "study")), folder / "pair")
        (folder / "reader.yaml").write_text("pipeline: {second_reader: residual-2d}")
        (folder / "alone.yaml").write_text("pipeline: {second_reader: none}")
        reference = DATA / "dicom/LIDC-IDRI-0001/lobes.nii.gz"
        (folder / "cases.csv").write_text(f"case,reference\nstudy,{reference}")
        (folder / "cohort").mkdir()
        for path in sorted(DATA.glob("volumes/QIN*/ct.nii.gz"))[:_COHORT]:
            shutil.copy(path, folder / "cohort" / f"{path.parent.name}.nii.gz")

        seconds("analyze", "study")
        show("`analyze`", plain := seconds("analyze", "study"))
        rows = {
            "Without a second reader": ("analyze", "study", "--config=alone.yaml"),
            "With `residual-2d` as second reader": ("analyze", "study", "--config=reader.yaml"),
            "`--engine residual-2d`": ("analyze", "study", "--engine=residual-2d"),
            "`--engine attention-2d`": ("analyze", "study", "--engine=attention-2d"),
            "With an expiratory series": ("analyze", "pair"),
            "`evaluate`, one case": ("evaluate", "cases.csv"),
        }
        for row, arguments in rows.items():
            show(row, seconds(*arguments), "analyze", plain)
        show("`batch`, for each case", seconds("batch", "cohort") / _COHORT, "analyze", plain)

        zipped = Path(shutil.make_archive(folder / "donor", "zip", folder / "study"))
        with Node(folder, {}) as node:
            add_user(node, "a", "clinician")
            http = console_client(node, "a")

            def upload():
                http.post("/api/studies/upload", files={"file": zipped.read_bytes()})
                wait_for(lambda: http.get("/api/studies/1").json()["report"])

            show("From an upload to its result", median_seconds(upload, 1), "analyze", plain)


if __name__ == "__main__":
    main()
