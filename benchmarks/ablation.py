"""What each part of the engine adds, each variant trained from nothing for the same CPU time.

    python -m benchmarks.ablation --out FOLDER [--minutes 3] [--weights FOLDER]

What a variant does not train, it takes from --weights, whose networks also label the chests.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from benchmarks.accuracy import DATA, dice, read_study, score_lobes, score_tumour, unpack_study
from benchmarks.robustness import DISEASE, as_image, reference_chest
from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.engine import BUNDLED_WEIGHTS, load_engine
from lobenode.pipeline.training.corpus import FolderCorpus
from lobenode.pipeline.training.recipe import Training, save_weights

_DECODERS = {Part.LESIONS, Part.LOBE_DECODER, Part.FISSURE_DECODER}
_CASCADE = {Part.LESIONS, Part.FISSURE_NETWORK}
VARIANTS = {
    "Stage 1's lobes alone": ({Part.LESIONS}, []),
    "Lobe decoder": ({Part.LESIONS, Part.LOBE_DECODER}, ["border"]),
    "Lobe and fissure decoders": (_DECODERS, ["border"]),
    "Both decoders, prior": (_DECODERS | {Part.PRIOR}, ["border"]),
    "Both decoders, vessel map": (_DECODERS | {Part.VESSELS}, ["border"]),
    "Fissure network first": (_CASCADE, ["fissure", "lobe"]),
    "The given weights": (_CASCADE, []),
    "The given weights, lobe decoder": (_CASCADE | {Part.LOBE_DECODER}, ["border"]),
    "Stage 1 with lesions": (_CASCADE, ["chest"]),
    "Stage 1 without lesions": ({Part.FISSURE_NETWORK}, ["chest"]),
}
_SHIFTED = ("Fissures 5 cm up", "Fissures 5 cm down")
_AIRLESS = ("Left lower lobe airless", "Back 60 % of the right lung airless")
_TRIAL_STEPS = 12
HEADINGS = (
    "| Variant | Lobe Dice | Middle lobe | Distance, mm | Shifted | Airless | Tumour, % |\n"
    "|---|--:|--:|--:|--:|--:|--:|"
)


def train(training, name, seconds):
    lesson, times = training.lesson(name), []
    with tempfile.TemporaryDirectory() as folder:
        trial = replace(
            training, out=Path(folder), on_step=lambda *_: times.append(time.process_time())
        )
        trial.teach(training.network(name), replace(lesson, steps=_TRIAL_STEPS))
    steps = round(seconds / np.diff(times[1:]).mean())
    network = training.network(name)
    training.teach(network, replace(lesson, steps=steps))
    save_weights(network, training.out / f"{name}.safetensors")


def scorer():
    with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
        healthy = read_study(unpack_study("LIDC-IDRI-0001", Path(a)))
        base, tumour = reference_chest(Path(a)), read_study(unpack_study("LUNG1-001", Path(b)))
    altered = {name: DISEASE[name](base) for name in _SHIFTED + _AIRLESS}

    def score(engine):
        def lobe_dice(chest):
            found = sitk.GetArrayFromImage(engine.segment(as_image(chest)).lobes)
            return np.mean([dice(found == lobe, chest.lobes == lobe) for lobe in Lobe])

        lobes = score_lobes(
            engine.segment(healthy).lobes, DATA / "dicom/LIDC-IDRI-0001/lobes.nii.gz"
        )
        kept = score_tumour(engine.segment(tumour).lobes, DATA / "dicom/LUNG1-001")
        return [
            f"{lobes['mean lobe Dice']:.3f}",
            f"{lobes['RML']:.3f}",
            f"{lobes['mean distance from the true fissures, mm']:.1f}",
            *(
                f"{np.mean([lobe_dice(altered[n]) for n in names]):.3f}"
                for names in (_SHIFTED, _AIRLESS)
            ),
            f"{100 * kept['share of the tumour inside']:.0f}",
        ]

    return score


def run(corpus, out, weights, minutes, fissures=None, names=VARIANTS):
    torch.set_flush_denormal(True)
    cpu, score = torch.device("cpu"), scorer()
    fissures = fissures or Training(corpus=corpus, out=weights, device=cpu).fissures
    print(HEADINGS)
    for name in names:
        parts, networks = VARIANTS[name]
        folder = out / str(list(VARIANTS).index(name))
        shutil.copytree(weights, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pt"))
        training = Training(
            corpus=corpus, out=folder, device=cpu, design=Design(parts=frozenset(parts))
        )
        training.design.write(folder)
        training.fissures = fissures
        for network in networks:
            train(training, network, 60 * minutes / len(networks))
        print(
            f"| {name} | {' | '.join(score(load_engine('lobeprior', 'cpu', folder)))} |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weights", type=Path, default=BUNDLED_WEIGHTS)
    parser.add_argument("--minutes", type=float, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    corpus = FolderCorpus(DATA, arguments.out / "chests")
    run(corpus, arguments.out, arguments.weights, arguments.minutes)


if __name__ == "__main__":
    main()
