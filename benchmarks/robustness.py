"""Scores an engine on real chests with generated disease and altered acquisition.

    python -m benchmarks.robustness [--engine NAME] [--weights FOLDER] [--more-chests]

The chest is LIDC-IDRI-0001. Errors are against its reference lobes, altered alike; for the last
three rows, against the engine's own result on the unaltered scan. The further chests have no
reference lobes, so the engine's own on the unaltered scan stand in.
"""

import argparse
import tempfile
from bisect import bisect
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks import alterations as alter
from benchmarks.accuracy import DATA, dice, on_grid, read_study, unpack_study
from lobenode.node.analysis import analyse_volume
from lobenode.node.request import Request
from lobenode.node.second_reader import second_opinion
from lobenode.pipeline.anatomy import Lobe, Side
from lobenode.pipeline.engine import load_engine
from lobenode.pipeline.training.corpus import HELD_OUT_CHESTS
from lobenode.reports.report import Region

LEFT, RIGHT = Side
_COVID = "MIDRC-RICORD-1A-419639-001012"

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


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    errors: dict
    dice: float
    findings: list
    differences: dict
    """The second reader's volume of each lung over the first's, less 1."""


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


def more_chests(engine):
    images = [
        sitk.ReadImage(DATA / "volumes" / name / "ct.nii.gz", sitk.sitkInt16)
        for name in (*HELD_OUT_CHESTS, _COVID)
    ]
    with tempfile.TemporaryDirectory() as folder:
        images.append(
            sitk.BinShrink(read_study(unpack_study("LUNG1-001", Path(folder))), (2, 2, 1))
        )
    for ct in (sitk.DICOMOrient(image, "LPS") for image in images):
        hu, lobes = map(sitk.GetArrayFromImage, (ct, engine.segment(ct).lobes))
        yield alter.Chest(hu.astype(np.float32), lobes, ct.GetSpacing()[::-1])


def trials(base, request, reader):
    """For each alteration: the errors of the volumes, the lobe Dice, and the findings."""
    regions = analyse_volume(as_image(base), request).report.regions
    own_ml = {name: figures.volume_ml for name, figures in regions.items()}
    for name, change in (DISEASE | ACQUISITION).items():
        chest = change(base)
        expected_ml = own_ml if name in ACQUISITION else true_volumes(chest)
        results = analyse_volume(ct := as_image(chest), request)
        found, given = sitk.GetArrayFromImage(results.lobes), results.report.regions
        present = [lobe for lobe in Lobe if (chest.lobes == lobe).any()]
        second_ml = second_opinion(reader, ct).volumes_ml
        yield Trial(
            name=name,
            errors={
                region: given[region].volume_ml / true - 1
                for region, true in expected_ml.items()
                if true and given[region].volume_ml
            },
            dice=np.mean([dice(found == lobe, chest.lobes == lobe) for lobe in present]),
            findings=[f.code for f in results.report.quality.findings if f.verdict != "pass"],
            differences={
                Region.of(side): second_ml[side][0] / ml - 1
                for side in Side
                if (ml := given[Region.of(side)].volume_ml)
            },
        )


def row(same):
    """Of one alteration in each chest."""

    def worst(regions):
        errors = [t.errors[region] for region in regions for t in same if region in t.errors]
        return f"{100 * max(errors, key=abs):+.1f}" if errors else "-"

    scores, counts = [t.dice for t in same], Counter(c for t in same for c in set(t.findings))
    cells = [
        same[0].name,
        worst(map(Region.of, Side)),
        worst(map(Region.cavity, Side)),
        worst(map(Region.of, Lobe)),
        f"{np.mean(scores):.3f}" + (f", {min(scores):.3f}" if same[1:] else ""),
        ", ".join(code + f" {counts[code]}" * bool(same[1:]) for code in sorted(counts)) or "none",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="lobeprior")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--more-chests", action="store_true")
    arguments = parser.parse_args()
    engine = load_engine(arguments.engine, "auto", arguments.weights)
    request, reader = Request(engine=lambda: engine), load_engine("residual-2d", "auto")
    with tempfile.TemporaryDirectory() as folder:
        groups = [[reference_chest(unpack_study("LIDC-IDRI-0001", Path(folder)))]]
    lungs = Counter()
    for chests in [*groups, *[more_chests(engine)] * arguments.more_chests]:
        print("\n| Case | Worst lung, % | Worst cavity, % | Worst lobe, % | Lobe Dice | Findings |")
        print("|---|--:|--:|--:|--:|---|")
        for same in zip(*(list(trials(chest, request, reader)) for chest in chests), strict=True):
            print(row(same), flush=True)
            lungs.update(
                (abs(t.errors[lung]) > 0.05, bisect((0.05, 0.15), abs(difference)))
                for t in same
                for lung, difference in t.differences.items()
                if lung in t.errors
            )
    print("\n| `residual-2d` as second reader | Agrees | `review` | `fail` |\n|---|--:|--:|--:|")
    for wrong, name in ((True, "Lungs over 5 % wrong"), (False, "The other lungs")):
        print(f"| {name} | {' | '.join(str(lungs[wrong, verdict]) for verdict in range(3))} |")


if __name__ == "__main__":
    main()
