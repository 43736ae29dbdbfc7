"""Times lobenode beside lungmask's two networks, in one run.

    python -m benchmarks.speed [--slices 60 300] [--peer-slices 40]

The study is LUNG1-001's 512 × 512 chest resampled to that many slices, or without the real data
the generated one. lungmask has random weights, which cost the same. Only its two forward passes
are timed, on --peer-slices and scaled, which leaves out its reading and its pre- and
post-processing and so favours it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from lungmask.resunet import UNet

from benchmarks.accuracy import DATA, read_study, unpack_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.node.analysis import analyse_study
from lobenode.node.request import Request
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.phantom import generated_chest

# A child's peak memory starts from its parent's, so the command is run from a small process.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def lungmask_seconds_per_slice(slices):
    """As lungmask builds and calls LTRCLobes (6 classes) and R231 (3)."""
    seconds = 0
    for classes in (6, 3):
        network = UNet(
            n_classes=classes, padding=True, depth=5, up_mode="upsample", batch_norm=True
        ).eval()
        with torch.inference_mode():
            network(torch.rand(1, 1, 256, 256))
            started = time.perf_counter()
            for batch in torch.rand(slices, 1, 256, 256).split(20):
                torch.max(network(batch), 1)
            seconds += time.perf_counter() - started
    return seconds / slices


def resampled(ct, slices):
    size = (512, 512, slices)
    spacing = np.multiply(ct.GetSpacing(), ct.GetSize()) / size
    return sitk.Resample(
        ct,
        size,
        outputOrigin=ct.GetOrigin(),
        outputSpacing=spacing.round(4).tolist(),
        outputDirection=ct.GetDirection(),
        useNearestNeighborExtrapolator=True,
    )


def median_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(ct, folder, peer_seconds):
    paths = write_ct_series(ct, folder / "study")
    command = [sys.executable, "-m", "lobenode", "analyze", folder / "study"]
    command += ["--out", folder / "out", "--device", "cpu"]
    peaks = []
    engine = load_engine("lobeprior", "cpu")
    request = Request(engine=lambda: engine)
    rows = {
        "`lobenode analyze`, cold process": lambda: peaks.append(
            int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, *command]))
        ),
        "Files to all results, warm": lambda: analyse_study(paths, request),
        "Segmentation alone, warm": lambda: engine.segment(ct),
    }
    print(f"\n{len(paths)} slices; lungmask's networks take {peer_seconds:.0f} s")
    for name, work in rows.items():
        seconds = median_seconds(work)
        print(f"  {name:34} {seconds:6.2f} s {peer_seconds / seconds:6.0f}×")
    print(f"  Peak memory of `lobenode analyze`  {max(peaks) / 1e9:6.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, nargs="+", default=[60, 300])
    parser.add_argument("--peer-slices", type=int, default=40)
    arguments = parser.parse_args()
    real = (DATA / "manifest.json").exists()
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    print(f"{cpu}, {os.cpu_count()} cores, torch {torch.__version__}")
    print(f"The study is {'LUNG1-001' if real else 'the generated chest'}.")
    with tempfile.TemporaryDirectory() as folder:
        ct = read_study(unpack_study("LUNG1-001", Path(folder))) if real else generated_chest()[0]
    per_slice = lungmask_seconds_per_slice(arguments.peer_slices)
    for slices in arguments.slices:
        with tempfile.TemporaryDirectory() as folder:
            measure(resampled(ct, slices), Path(folder), per_slice * slices)


if __name__ == "__main__":
    main()
