"""The lessons that make a set of weights, and their order."""

import dataclasses
import shutil
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.inputs import CHEST_MM, SLICE_WINDOW_MM
from lobenode.pipeline.slice_networks import SliceUNet
from lobenode.pipeline.training.border_samples import BorderSamples
from lobenode.pipeline.training.chest import Chest, Fissures
from lobenode.pipeline.training.chest_generator import ChestGenerator
from lobenode.pipeline.training.chest_samples import CHEST_SHAPE, chest_loss, chest_sample
from lobenode.pipeline.training.fissure_labels import avoid_fissures, mark_fissures
from lobenode.pipeline.training.fissure_samples import FissureSamples, fissure_loss
from lobenode.pipeline.training.jigsaw import JigsawSolver, jigsaw_sample
from lobenode.pipeline.training.lobe_samples import lobe_loss, lobe_sample
from lobenode.pipeline.training.loop import Lesson, fit
from lobenode.pipeline.training.packing import Corpus
from lobenode.pipeline.training.slice_samples import SliceSamples, slice_loss
from lobenode.pipeline.training.templates import make_templates
from lobenode.pipeline.unet import Network, UNet

_SLICE_ENGINES = ("residual-2d", "attention-2d")
FILES = ("prior", "lobe", "fissure", "chest", "border", *_SLICE_ENGINES)
"""In the order of their making: the lobe and fissure networks label the chests for the rest."""

ENGINE_FILES = {"lobeprior": FILES[:5], **{name: (name,) for name in _SLICE_ENGINES}}

_FINE_TUNING_LENGTH, _FINE_TUNING_RATE = 0.1, 0.1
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
        names = self._possible(names)
        for name in FILES:
            path = self.out / f"{name}.safetensors"
            if name == "prior" and name in names and (mean := self.corpus.mean_lobes) is not None:
                path.write_bytes(save({"lobes": mean, **make_templates(self.corpus.shapes)}))
            elif name in names:
                network, fresh = self.network(name), self._earlier(name) is None
                if name == "fissure" and fresh:
                    self.teach(network, self._painted_fissures())
                    save_weights(network, path)
                lesson = self.lesson(name)
                if name == "attention-2d" and fresh and Part.JIGSAW in self.design.parts:
                    self._solve_jigsaws(network, lesson)
                self.teach(network, lesson)
                save_weights(network, path)
            elif (earlier := self._earlier(name)) and not path.exists():
                shutil.copyfile(earlier, path)

    def network(self, name: str) -> nn.Module:
        """What `start` lacks, such as a new decoder or input, begins without effect."""
        torch.manual_seed(0)
        flat = name in _SLICE_ENGINES
        network = (
            SliceUNet(self.design.slice_layout(name)) if flat else UNet(self.design.layout(name))
        )
        learnt = load_file(earlier) if (earlier := self._earlier(name)) else {}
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
        if name == "chest":
            scans = partial(chest_sample, self._generator(CHEST_SHAPE, CHEST_MM))
            return Lesson(
                name=name, sample=scans, loss=chest_loss, steps=5000, batch=2, learning_rate=3e-3
            )
        if name in _SLICE_ENGINES:
            voxel_mm, lobes = self.design.slice_mm(name), name == "attention-2d"
            slices = SliceSamples(
                generator=self._generator((round(SLICE_WINDOW_MM / voxel_mm),) * 3, voxel_mm),
                lobes=lobes,
                augmented=lobes and Part.EXPERT_AUGMENTATION in self.design.parts,
            )
            return Lesson(
                name=name,
                sample=slices,
                prepare=slices.prepare,
                loss=slice_loss,
                steps=8000,
                batch=16,
                learning_rate=3e-3,
            )
        chests, fissures = self._moved(self._chests), self._moved(self.fissures)
        if name == "fissure":
            whole = [chest for chest in chests if chest.whole]
            sheets = FissureSamples(whole, fissures, painted_share=0.3, disease=disease)
            return Lesson(name=name, sample=sheets, loss=fissure_loss, steps=4000, batch=6)
        prior = Part.PRIOR in self.design.parts
        templates = load_file(self.out / "prior.safetensors") if prior else None
        patches = BorderSamples(chests, fissures, self.design, templates)
        return Lesson(name=name, sample=patches, loss=patches.loss, steps=2000, batch=8)

    def teach(self, network: nn.Module, lesson: Lesson) -> None:
        steps, rate = lesson.steps * self.length, lesson.learning_rate
        if self._fine_tuning:  # gently, so that a few cases do not undo what many taught
            steps, rate = steps * _FINE_TUNING_LENGTH, rate * _FINE_TUNING_RATE
        lesson = dataclasses.replace(lesson, steps=max(1, round(steps)), learning_rate=rate)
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

    @cached_property
    def _fine_tuning(self) -> bool:
        return self.corpus.mean_lobes is None

    def _possible(self, names: Collection[str]) -> set[str]:
        """With the networks that label the chests, and without those that have no data."""
        made = {name for name in FILES if (self.out / f"{name}.safetensors").exists()}
        lacking = {name for name in FILES[:3] if name not in made and not self._earlier(name)}
        wanted = {*names, *(n for n in lacking if FILES.index(n) < max(map(FILES.index, names)))}
        if self._fine_tuning:
            wanted = {name for name in wanted if name != "prior" and self._earlier(name)}
            if not self.corpus.shapes:
                wanted.discard("lobe")
            if not any(chest.whole for chest in self.corpus.chests):
                wanted.discard("fissure")
        return wanted

    def _earlier(self, name: str) -> Path | None:
        path = self.start / f"{name}.safetensors" if self.start else None
        return path if path and path.exists() else None

    def _generator(self, shape: tuple[int, ...], voxel_mm: float) -> ChestGenerator:
        return ChestGenerator(
            *self._moved((self._chests, self.fissures, self.corpus.reshapings)),
            shape=shape,
            voxel_mm=voxel_mm,
            disease=Part.LESIONS in self.design.parts,
        )

    def _solve_jigsaws(self, network: nn.Module, lesson: Lesson) -> None:
        puzzles = dataclasses.replace(
            lesson,
            name="jigsaw",
            sample=partial(jigsaw_sample, lesson.sample),
            loss=nn.functional.cross_entropy,
            steps=lesson.steps // 10,
        )
        layout = self.design.slice_layout(lesson.name)
        self.teach(JigsawSolver(cast(SliceUNet, network), layout), puzzles)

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
        return Network(
            UNet(self.design.layout(name)), load_file(folder / f"{name}.safetensors"), _CPU
        )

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


def save_weights(network: nn.Module, path: Path) -> None:
    compact = {
        key: (value.half() if value.dim() > 3 else value).cpu().contiguous()
        for key, value in network.state_dict().items()
    }
    path.write_bytes(save(compact))
