"""The whole corpus in one small file, which needs neither SimpleITK nor pydicom to train from.

Like JPEG, it keeps rounded cosine coefficients of 8×8×8 blocks. Labels are kept exactly.
"""

import io
import lzma
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.training.chest import Chest
from lobenode.pipeline.training.lobe_samples import LungShape
from lobenode.pipeline.training.reshaping import Reshaping

_BLOCK = 8
_HU_STEP = 110.0
_FIELD_STEPS = (0.8, 4.0, 4.0)
_WARP_STEP = 2.0


class Corpus(Protocol):
    @property
    def chests(self) -> Sequence[Chest]: ...
    @property
    def shapes(self) -> Sequence[LungShape]: ...
    @property
    def reshapings(self) -> Mapping[str, Sequence[Reshaping]]: ...
    @property
    def mean_lobes(self) -> Tensor | None:
        """None in a site's own cases, which are too few to make a prior of."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PackedCorpus:
    chests: Sequence[Chest]
    shapes: Sequence[LungShape]
    reshapings: Mapping[str, Sequence[Reshaping]]
    mean_lobes: Tensor | None


def pack(corpus: Corpus, path: Path) -> None:
    content = {
        "chests": [
            (
                c.name,
                _coded(c.hu.clamp(-1024, 1024), _HU_STEP),
                c.labels,
                c.lobes,
                c.slice_mm,
                c.whole,
            )
            for c in corpus.chests
        ],
        "shapes": [
            (shape.side.value, list(map(_coded, shape.fields, _FIELD_STEPS)))
            for shape in corpus.shapes
        ],
        "reshapings": {
            name: [
                (
                    [_coded(axis, _WARP_STEP) for axis in r.steps],
                    r.target_voxel_mm,
                    r.chest_voxel_mm,
                )
                for r in reshapings
            ]
            for name, reshapings in corpus.reshapings.items()
        },
        "mean_lobes": corpus.mean_lobes,
    }
    with lzma.open(path, "wb", preset=2) as file:
        torch.save(content, file)


def unpack(path: Path) -> PackedCorpus:
    content = torch.load(io.BytesIO(lzma.decompress(path.read_bytes())))
    return PackedCorpus(
        chests=[
            Chest(
                name=name,
                hu=_decoded(hu).round().short(),
                labels=labels,
                lobes=lobes,
                slice_mm=mm,
                whole=whole,
            )
            for name, hu, labels, lobes, mm, whole in content["chests"]
        ],
        shapes=[
            LungShape(side=Side(side), fields=_stacked(fields).half())
            for side, fields in content["shapes"]
        ],
        reshapings={
            name: [
                Reshaping(steps=_stacked(steps), target_voxel_mm=target, chest_voxel_mm=chest)
                for steps, target, chest in reshapings
            ]
            for name, reshapings in content["reshapings"].items()
        },
        mean_lobes=content["mean_lobes"],
    )


def _cosines() -> Tensor:
    index = torch.arange(_BLOCK)
    return functional.normalize(torch.cos(math.pi / _BLOCK * index[:, None] * (index + 0.5)))


def _coded(volume: Tensor, step: float) -> dict[str, Any]:
    padding = [n for size in reversed(volume.shape) for n in (0, -size % _BLOCK)]
    blocks = functional.pad(volume[None].float(), padding, mode="replicate")[0]
    for axis in range(3):
        blocks = blocks.unfold(axis, _BLOCK, _BLOCK) @ _cosines().T
    # Rounding a little towards zero saves more bytes than it adds error.
    levels = (blocks.abs() / step + 0.4).floor() * blocks.sign()
    levels = levels.permute(3, 4, 5, 0, 1, 2).contiguous().short()
    large = levels.abs() > 127
    return {
        "levels": levels.masked_fill(large, -128).char(),
        "large": levels[large],
        "step": step,
        "shape": list(volume.shape),
    }


def _decoded(coded: dict[str, Any]) -> Tensor:
    blocks = coded["levels"].float()
    blocks[blocks == -128] = coded["large"].float()
    for _ in range(3):
        blocks = torch.tensordot(blocks, _cosines(), dims=([0], [0]))
    volume = blocks.permute(0, 3, 1, 4, 2, 5).reshape([_BLOCK * n for n in blocks.shape[:3]])
    decoded: Tensor = volume[tuple(map(slice, coded["shape"]))] * coded["step"]
    return decoded


def _stacked(coded: Sequence[dict[str, Any]]) -> Tensor:
    return torch.stack([_decoded(channel) for channel in coded])
