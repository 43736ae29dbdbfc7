"""What the speed benchmarks share: their studies, and how a time is taken."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from benchmarks.accuracy import DATA, read_study, unpack_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.dicom_io.headers import read_series
from lobenode.pipeline.phantom import generated_chest

_OWN = ("Pixel", "Rescale", "Image", "Slice", "SOP", "Instance", "Bits", "HighBit", "Spacing")


def source_study():
    """LUNG1-001 and its header, or without the real data the generated chest. Says which."""
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    print(f"{cpu}, {os.cpu_count()} cores, torch {torch.__version__}")
    if not (DATA / "manifest.json").exists():
        print("The study is the generated chest.")
        return generated_chest()[0], {}
    print("The study is LUNG1-001.")
    with tempfile.TemporaryDirectory() as folder:
        series = read_series(unpack_study("LUNG1-001", Path(folder)).rglob("*.dcm"))
        header = max(series, key=lambda one: len(one.instances)).instances[0].header
        kept = {
            element.keyword: element.value
            for element in header
            if element.keyword and not element.keyword.startswith(_OWN) and element.VR != "UI"
        }
        return read_study(Path(folder)), kept


def write_study(source, slices, folder):
    """Gives the volume, 512 × 512, and its files."""
    ct, header = source
    size = (512, 512, slices)
    spacing = np.multiply(ct.GetSpacing(), ct.GetSize()) / size
    ct = sitk.Resample(
        ct,
        size,
        outputOrigin=ct.GetOrigin(),
        outputSpacing=spacing.round(4).tolist(),
        outputDirection=ct.GetDirection(),
        useNearestNeighborExtrapolator=True,
    )
    return ct, write_ct_series(ct, folder, **header)


def median_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def show(name, seconds, peer=None, peer_seconds=None):
    against = f" {peer_seconds / seconds:7.1f}× {peer} ({peer_seconds:.2f} s)" if peer else ""
    print(f"  {name:44} {seconds:7.2f} s{against}", flush=True)
