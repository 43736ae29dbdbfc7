"""The lessons that make a set of weights, and their order."""

import dataclasses
import shutil
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.training.border_samples import BorderSamples
from lobenode.pipeline.training.chest import Chest, Fissures
from lobenode.pipeline.training.chest_samples import ChestSamples, chest_loss
from lobenode.pipeline.training.fissure_labels import avoid_fissures, mark_fissures
from lobenode.pipeline.training.fissure_samples import FissureSamples, fissure_loss
from lobenode.pipeline.training.lobe_samples import lobe_loss, lobe_sample
from lobenode.pipeline.training.loop import Lesson, fit
from lobenode.pipeline.training.packing import Corpus
from lobenode.pipeline.training.templates import make_templates
from lobenode.pipeline.unet import Network, UNet

FILES = ("prior", "lobe", "fissure", "chest", "border")
"""In the order of their making: the lobe and fissure networks label the chests for the rest."""

_CPU = torch.device("cpu")


@dataclasses.dataclass(kw_only=True)
class Training:
    corpus: Corpus
    out: Path
    device: torch.device
    design: Design = dataclasses.field(default_factory=Design)
    start: Path | None = None
    """Weights to go on from, of the same preset."""
    length: float = 1.0
    """A factor on every lesson's steps."""
    deadline: float = float("inf")
    on_step: Callable[[Lesson, int, float], None] = lambda lesson, step, loss: None

    def run(self, names: Collection[str] = FILES) -> None:
        torch.set_flush_denormal(True)  # the tails of soft masks would slow a CPU tenfold
        self.out.mkdir(parents=True, exist_ok=True)
        self.design.write(self.out)
        for name in FILES:
            path = self.out / f"{name}.safetensors"
            if name == "prior" and name in names:
                templates = make_templates(self.corpus.shapes)
                save_file({"lobes": self.corpus.mean_lobes, **templates}, path)
            elif name in names:
                network = self.network(name)
                if name == "fissure" and self.start is None:
                    self.teach(network, self._painted_fissures())
                    save_weights(network, path)
                self.teach(network, self.lesson(name))
                save_weights(network, path)
            elif self.start is not None and not path.exists():
                shutil.copyfile(self.start / path.name, path)

    def network(self, name: str) -> UNet:
        """What `start` lacks, such as a new decoder or input, begins without effect."""
        torch.manual_seed(0)
        network = UNet(self.design.layout(name))
        learnt = load_file(self.start / f"{name}.safetensors") if self.start else {}
        for key, values in network.state_dict().items():
            if key in learnt:
                shared = tuple(map(slice, map(min, values.shape, learnt[key].shape)))
                values.zero_()[shared] = learnt[key][shared]
        return network

    def lesson(self, name: str) -> Lesson:
        disease = Part.LESIONS in self.design.parts
        if name == "lobe":
            samples = partial(lobe_sample, self._moved(self.corpus.shapes))
            return Lesson(name=name, sample=samples, loss=lobe_loss, steps=9000, batch=4)
        chests, fissures = self._moved(self._chests), self._moved(self.fissures)
        if name == "fissure":
            whole = [chest for chest in chests if chest.whole]
            sheets = FissureSamples(whole, fissures, painted_share=0.3, disease=disease)
            return Lesson(name=name, sample=sheets, loss=fissure_loss, steps=4000, batch=6)
        if name == "chest":
            reshapings = self._moved(self.corpus.reshapings)
            scans = ChestSamples(chests, fissures, reshapings, disease=disease)
            return Lesson(
                name=name, sample=scans, loss=chest_loss, steps=5000, batch=2, learning_rate=3e-3
            )
        prior = Part.PRIOR in self.design.parts
        templates = load_file(self.out / "prior.safetensors") if prior else None
        patches = BorderSamples(chests, fissures, self.design, templates)
        return Lesson(name=name, sample=patches, loss=patches.loss, steps=2000, batch=8)

    def teach(self, network: UNet, lesson: Lesson) -> None:
        lesson = dataclasses.replace(lesson, steps=max(1, round(lesson.steps * self.length)))
        fit(
            network,
            lesson,
            checkpoint=self.out / f"{lesson.name.replace(' ', '-')}.pt",
            device=self.device,
            deadline=self.deadline,
            on_step=partial(self.on_step, lesson),
        )

    @cached_property
    def fissures(self) -> Mapping[str, Fissures]:
        labellers = [self._labeller("lobe"), self._labeller("fissure")]
        return {c.name: mark_fissures(c, *labellers) for c in self._chests if c.whole}

    @cached_property
    def _chests(self) -> list[Chest]:
        return [chest.at(self.design.fine_mm) for chest in self.corpus.chests]

    def _painted_fissures(self) -> Lesson:
        whole, lobes = [chest for chest in self._chests if chest.whole], self._labeller("lobe")
        samples = FissureSamples(
            self._moved(whole),
            self._moved({chest.name: avoid_fissures(chest, lobes) for chest in whole}),
            painted_share=0.9,
            disease=Part.LESIONS in self.design.parts,
        )
        return Lesson(
            name="painted fissure", sample=samples, loss=fissure_loss, steps=3000, batch=6
        )

    def _labeller(self, name: str) -> Network:
        # A resumed run must label as it did before, so `start` is preferred to a half-taught one.
        folder = self.start if self.start and name == "fissure" else self.out
        return Network(self.design.layout(name), load_file(folder / f"{name}.safetensors"), _CPU)

    def _moved(self, value: Any) -> Any:
        """A copy with every tensor in it on the training device."""
        if isinstance(value, Tensor):
            return value.to(self.device)
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._moved, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return type(value)(**self._moved(fields))
        return value


def save_weights(network: UNet, path: Path) -> None:
    compact = {
        key: (value.half() if value.dim() == 5 else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    save_file(compact, path)
