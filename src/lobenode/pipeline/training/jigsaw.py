"""Pre-training without labels: the encoder learns where each of 16 shuffled tiles belongs."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from lobenode.pipeline.design import SliceLayout
from lobenode.pipeline.slice_networks import DoubleConvolution, SliceUNet

_ACROSS = 4


class JigsawSolver(nn.Module):
    def __init__(self, network: SliceUNet, layout: SliceLayout) -> None:
        super().__init__()
        self.network = network
        self.classifier = nn.Sequential(
            DoubleConvolution(layout.widths[-1], layout.widths[-2]),
            nn.AdaptiveAvgPool2d(_ACROSS),
            nn.Dropout(0.25),
            nn.Conv2d(layout.widths[-2], _ACROSS**2, 1),
        )

    def forward(self, puzzles: Tensor) -> Tensor:
        places: Tensor = self.classifier(self.network.encode(puzzles)[-1])
        return places.flatten(2)


def jigsaw_sample(slices: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    shown, _ = slices()
    tile = shown.shape[-1] // _ACROSS
    places = torch.randperm(_ACROSS**2)
    tiles = functional.unfold(shown, tile, stride=tile)
    return functional.fold(tiles[:, places], shown.shape[1:], tile, stride=tile), places
