"""What attention gates, jigsaws and expert augmentation each add to `attention-2d`.

    python -m benchmarks.slice_ablation --out FOLDER [--length 0.1]

Each variant is trained from nothing, for the same steps on the same generated chests.
"""

import argparse
import shutil
from pathlib import Path

import torch

from benchmarks.ablation import HEADINGS, scorer
from benchmarks.accuracy import DATA
from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.engine import BUNDLED_WEIGHTS, load_engine
from lobenode.pipeline.training.corpus import FolderCorpus
from lobenode.pipeline.training.recipe import Training

_THREE = {Part.ATTENTION_GATES, Part.JIGSAW, Part.EXPERT_AUGMENTATION}
LEFT_OUT = {
    "All three": set(),
    **{f"Without `{part}`": {part} for part in sorted(_THREE)},
    "None of them": _THREE,
}


def run(corpus, out, length, fissures=None):
    cpu, score = torch.device("cpu"), scorer()
    fissures = fissures or Training(corpus=corpus, out=BUNDLED_WEIGHTS, device=cpu).fissures
    print(HEADINGS)
    for number, (name, parts) in enumerate(LEFT_OUT.items()):
        folder = shutil.copytree(BUNDLED_WEIGHTS, out / str(number), dirs_exist_ok=True)
        design = Design(parts=Design().parts - parts)
        training = Training(corpus=corpus, out=folder, device=cpu, design=design, length=length)
        training.fissures = fissures
        training.run(["attention-2d"])
        cells = score(load_engine("attention-2d", "cpu", folder))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--length", type=float, default=0.1, help="of the full training")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    run(FolderCorpus(DATA, arguments.out / "chests"), arguments.out, arguments.length)


if __name__ == "__main__":
    main()
