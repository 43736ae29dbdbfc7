"""Times lobenode beside lungmask's two networks, in one run.

    python -m benchmarks.speed [--slices 60 300 3000] [--peer-slices 20]

The study is LUNG1-001's 512 × 512 chest resampled to that many slices, or without the real data
the generated one. lungmask has random weights, which cost the same. Only its two forward passes
are timed, on --peer-slices and scaled, which leaves out its reading and its pre- and
post-processing and so favours it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import SimpleITK as sitk
import torch
from lungmask.resunet import UNet

from benchmarks.studies import median_seconds, show, source_study, write_study
from lobenode.dicom_io.ct_series import write_ct_series
from lobenode.pipeline.engine import load_engine
from tests.peers import LOBENODE, Node, send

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


def measure(ct, header, paths, folder, peer_seconds):
    repeats, peaks = 3 if len(paths) <= 300 else 1, []
    command = [*LOBENODE, "analyze", folder / "study", "--out", folder / "out", "--device", "cpu"]
    engine = load_engine("lobeprior", "cpu")
    engine.segment(ct)

    def cold():
        peaks.append(int(subprocess.check_output([sys.executable, "-c", _PEAK_MEMORY, *command])))

    print(f"{len(paths)} slices")
    peer = ("lungmask", peer_seconds)
    show("Segmentation, warm", median_seconds(lambda: engine.segment(ct), repeats), *peer)
    with Node(folder, {}, pipeline={"device": "cpu"}, scheduler={"quiet_seconds": 2}) as node:
        # Each is of another size, since oneDNN is quicker with shapes that it has met.
        for number, scale in enumerate([1.04, 1, 0.98, 1.02][: repeats + 1], 1):
            other = sitk.Image(ct if number > 1 else ct[:, :, :: len(paths) // 60])
            other.SetSpacing([round(scale * mm, 4) for mm in other.GetSpacing()])
            send(node.port, write_ct_series(other, folder / "routed" / str(number), **header))
            jobs = node.settled_jobs(number)[1:]
        middle = sorted((job.seconds for job in jobs), key=lambda s: sum(s.values()))[repeats // 2]
        show("Complete study, in the warm node", sum(middle.values()), *peer)
        print("    " + ", ".join(f"{stage} {seconds}" for stage, seconds in middle.items()))
    show("`lobenode analyze`, cold", median_seconds(cold, repeats), *peer)
    print(f"    with a peak of {max(peaks) / 1e9:.2f} GB")
    donor = ["--donor-sex=M", "--donor-age=40", "--donor-height=180"]
    light = {
        "--help": [],
        "status": ["--config", node.config],
        "series": [folder / "study"],
        "match": [
            *donor,
            "--recipient",
            folder / "out",
            "--recipient-age=50",
            "--recipient-height=170",
        ],
    }
    for name, options in light.items():
        run = partial(subprocess.run, [*LOBENODE, name, *options], capture_output=True, check=True)
        show(f"`lobenode {name}`", median_seconds(run))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, nargs="+", default=[60, 300, 3000])
    parser.add_argument("--peer-slices", type=int, default=20)
    arguments = parser.parse_args()
    source = source_study()
    per_slice = lungmask_seconds_per_slice(arguments.peer_slices)
    for slices in arguments.slices:
        with tempfile.TemporaryDirectory() as folder:
            ct, paths = write_study(source, slices, Path(folder, "study"))
            measure(ct, source[1], paths, Path(folder), per_slice * slices)


if __name__ == "__main__":
    main()
