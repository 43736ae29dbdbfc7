"""The lessons that make the bundled weights, and their order."""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lobenode.pipeline.training import corpus
from lobenode.pipeline.training.fissure_labels import avoid_fissures, mark_fissures
from lobenode.pipeline.training.fissure_samples import FissureSamples, fissure_loss
from lobenode.pipeline.training.lobe_samples import lobe_loss, lobe_sample
from lobenode.pipeline.training.loop import Lesson, fit
from lobenode.pipeline.training.lung_samples import (
    BorderSamples,
    Chest,
    ChestSamples,
    border_loss,
    chest_loss,
)
from lobenode.pipeline.unet import LAYOUTS, Network, UNet

Value = TypeVar("Value")

PARTS = ("prior", "chest", "border", "lobe", "fissure")

_CPU = torch.device("cpu")


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Training:
    data: Path
    out: Path
    device: torch.device
    length: float = 1.0
    """A factor on every lesson's steps."""
    deadline: float = float("inf")
    on_step: Callable[[Lesson, int, float], None] = lambda lesson, step, loss: None

    def run(self, parts: Collection[str]) -> None:
        """Writes PART.safetensors for each part. The fissure network needs the lobe one."""
        torch.set_flush_denormal(True)  # the tails of soft masks would slow a CPU tenfold
        (self.out / "chests").mkdir(parents=True, exist_ok=True)
        if "prior" in parts:
            lobes = corpus.mean_lobes(corpus.training_maps(self.data))
            save_file({"lobes": lobes}, self.out / "prior.safetensors")
        makers = {
            "chest": self._chest,
            "border": self._border,
            "lobe": self._lobe,
            "fissure": self._fissure,
        }
        for name in (name for name in makers if name in parts):
            state = makers[name]().state_dict()
            compact = {
                key: (value.half() if value.dim() == 5 else value).cpu().contiguous()
                for key, value in state.items()
            }
            save_file(compact, self.out / f"{name}.safetensors")

    def _chest(self) -> UNet:
        samples = ChestSamples([self._moved(chest) for chest in self._chests()])
        lesson = Lesson(name="chest", sample=samples, loss=chest_loss, steps=9000, batch=2)
        return self._fit(_untrained("chest"), lesson)

    def _border(self) -> UNet:
        samples = BorderSamples([self._moved(chest) for chest in self._chests()])
        lesson = Lesson(name="border", sample=samples, loss=border_loss, steps=3000, batch=8)
        return self._fit(_untrained("border"), lesson)

    def _lobe(self) -> UNet:
        maps = corpus.training_maps(self.data)
        shapes = [self._moved(shape) for path in maps for shape in corpus.lung_shapes(path)]
        samples = partial(lobe_sample, shapes)
        lesson = Lesson(name="lobe", sample=samples, loss=lobe_loss, steps=3500, batch=4)
        return self._fit(_untrained("lobe"), lesson)

    def _fissure(self) -> UNet:
        lobe_network = Network("lobe", load_file(self.out / "lobe.safetensors"), _CPU)
        chests = self._chests(whole=True)
        labels = [self._moved(avoid_fissures(chest, lobe_network)) for chest in chests]
        samples = FissureSamples(labels, painted_share=0.9)
        lesson = Lesson(
            name="painted fissure", sample=samples, loss=fissure_loss, steps=3000, batch=6
        )
        network = self._fit(_untrained("fissure"), lesson)

        detector = Network("fissure", network.state_dict(), _CPU)
        labels = [self._moved(mark_fissures(chest, lobe_network, detector)) for chest in chests]
        samples = FissureSamples(labels, painted_share=0.3)
        lesson = Lesson(name="real fissure", sample=samples, loss=fissure_loss, steps=6000, batch=6)
        return self._fit(network, lesson)

    def _fit(self, network: UNet, lesson: Lesson) -> UNet:
        lesson = dataclasses.replace(lesson, steps=max(1, round(lesson.steps * self.length)))
        fit(
            network,
            lesson,
            checkpoint=self.out / f"{lesson.name.replace(' ', '-')}.pt",
            device=self.device,
            deadline=self.deadline,
            on_step=partial(self.on_step, lesson),
        )
        return network

    def _chests(self, *, whole: bool = False) -> list[Chest]:
        chests = []
        for case in corpus.training_cases(self.data):
            if whole and case.lung_cover != "whole":
                continue
            cache = self.out / "chests" / f"{case.name}.pt"
            if not cache.exists():
                torch.save(
                    dataclasses.asdict(corpus.labelled_chest(case)), cache.with_suffix(".new")
                )
                cache.with_suffix(".new").replace(cache)
            chests.append(Chest(**torch.load(cache)))
        return chests

    def _moved(self, value: Value) -> Value:
        """A copy of a dataclass, with its tensors on the training device."""
        changes = {}
        for field in dataclasses.fields(value):  # type: ignore[arg-type]
            item = getattr(value, field.name)
            if isinstance(item, Tensor):
                changes[field.name] = item.to(self.device)
            elif isinstance(item, Chest):
                changes[field.name] = self._moved(item)  # type: ignore[assignment]
        return dataclasses.replace(value, **changes)  # type: ignore[type-var]


def _untrained(name: str) -> UNet:
    torch.manual_seed(0)
    return UNet(LAYOUTS[name])
