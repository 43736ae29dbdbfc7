"""Scores the engine on LIDC-IDRI-0001 with generated disease and altered acquisition.

    python -m benchmarks.robustness [--weights FOLDER]

Errors are against the reference lobes, altered alike; for the last three rows, against the
engine's own result on the unaltered scan.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks import alterations as alter
from benchmarks.accuracy import DATA, dice, on_grid, read_study, unpack_study
from lobenode.node.analysis import analyse_volume
from lobenode.node.request import Request
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import load_engine
from lobenode.reports.report import Region

LEFT, RIGHT = Side

DISEASE = {
    "Unaltered": lambda c: c,
    "Left lower lobe airless": lambda c: alter.airless(c, c.lobes == Lobe.LLL),
    "Left upper lobe airless": lambda c: alter.airless(c, c.lobes == Lobe.LUL),
    "Right upper and middle lobes airless": lambda c: alter.airless(c, np.isin(c.lobes, (3, 4))),
    "Back 60 % of the right lung airless": lambda c: alter.airless(
        c, alter.dependent(c, RIGHT, 0.6)
    ),
    "Right effusion, 30 %": lambda c: alter.pleural_space(c, RIGHT, 0.3, 10),
    "Left pneumothorax, 30 %": lambda c: alter.pleural_space(c, LEFT, 0.3, -1000),
    "Fissures 5 cm up": lambda c: alter.shifted_fissures(c, 50),
    "Fissures 5 cm down": lambda c: alter.shifted_fissures(c, -50),
    "Expiration": alter.expired,
    "Left lung removed": lambda c: alter.without_lung(c, LEFT),
    "Left upper lobe removed": lambda c: alter.without_upper_lobe(c, LEFT),
    "Right upper lobe removed": lambda c: alter.without_upper_lobe(c, RIGHT),
}
ACQUISITION = {
    "5 mm slices": alter.thickened,
    "Sharpened": alter.sharpened,
    "Noise of 50 HU": alter.noisy,
}


def reference_chest(folder):
    """At half the matrix, which the engine would average down to in any case."""
    ct = sitk.BinShrink(read_study(folder), (2, 2, 1))
    lobes = on_grid(DATA / "dicom/LIDC-IDRI-0001/lobes.nii.gz", ct)
    return alter.Chest(sitk.GetArrayFromImage(ct).astype(np.float32), lobes, ct.GetSpacing()[::-1])


def as_image(chest):
    ct = sitk.GetImageFromArray(np.maximum(chest.hu, -3024).round().astype(np.int16))
    ct.SetSpacing([float(mm) for mm in chest.spacing_mm[::-1]])
    return ct


def true_volumes(chest):
    masks = {Region.of(lobe): chest.lobes == lobe for lobe in Lobe}
    for side in Side:
        masks |= {Region.of(side): chest.lung(side), f"{side}_cavity": chest.cavity(side)}
    return {name: mask.sum() * np.prod(chest.spacing_mm) / 1000 for name, mask in masks.items()}


def row(name, chest, results, expected_ml):
    report, found = results.report, sitk.GetArrayFromImage(results.lobes)

    def worst_error(regions):
        pairs = [(report.regions[region].volume_ml, expected_ml[region]) for region in regions]
        errors = [given / true - 1 for given, true in pairs if given and true]
        return f"{100 * max(errors, key=abs):+.1f}" if errors else "-"

    present = [lobe for lobe in Lobe if (chest.lobes == lobe).any()]
    cells = [
        name,
        worst_error(map(Region.of, Side)),
        worst_error(f"{side}_cavity" for side in Side),
        worst_error(map(Region.of, Lobe)),
        f"{np.mean([dice(found == lobe, chest.lobes == lobe) for lobe in present]):.3f}",
        ", ".join(dict.fromkeys(f.code for f in report.quality.findings if f.verdict != "pass"))
        or "none",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path)
    engine = load_engine("lobeprior", "auto", parser.parse_args().weights)
    request = Request(engine=lambda: engine)
    with tempfile.TemporaryDirectory() as folder:
        base = reference_chest(unpack_study("LIDC-IDRI-0001", Path(folder)))
    regions = analyse_volume(as_image(base), request).report.regions
    own_ml = {name: figures.volume_ml for name, figures in regions.items()}

    print("| Case | Worst lung, % | Worst cavity, % | Worst lobe, % | Lobe Dice | Findings |")
    print("|---|--:|--:|--:|--:|---|")
    for name, change in (DISEASE | ACQUISITION).items():
        chest = change(base)
        expected_ml = own_ml if name in ACQUISITION else true_volumes(chest)
        print(row(name, chest, analyse_volume(as_image(chest), request), expected_ml), flush=True)


if __name__ == "__main__":
    main()
