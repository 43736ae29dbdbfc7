"""The two networks that see one slice at a time."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lobenode.pipeline.design import SliceLayout


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class DoubleConvolution(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(
            convolution(inputs, outputs, stride=stride),
            nn.ReLU(inplace=True),
            convolution(outputs, outputs),
            nn.ReLU(inplace=True),
        )


class ResidualUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        last = convolution(outputs, outputs)
        nn.init.zeros_(last.get_parameter("1.weight"))  # so that each unit starts as its shortcut
        self.path = nn.Sequential(convolution(inputs, outputs, stride=stride), nn.PReLU(), last)
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else convolution(inputs, outputs, 1, stride)
        self.activation = nn.PReLU()

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.activation(self.path(features) + self.shortcut(features))
        return result


class AttentionGate(nn.Module):
    """Oktay et al. 2018: the coarser level says which pixels of a skip connection matter."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            nn.Conv2d(2 * channels, channels // 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, 1, 1),
            nn.Sigmoid(),
        )

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        gated: Tensor = skip * self.weigh(torch.cat([coarse, skip], 1))
        return gated


class SliceUNet(nn.Module):
    """Five levels, from a half to a thirty-second of the slice's size."""

    def __init__(self, layout: SliceLayout) -> None:
        super().__init__()
        self.encoder = _residual_encoder(layout) if layout.residual else _plain_encoder(layout)
        upward = list(pairwise(reversed(layout.widths)))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in upward)
        self.gates = nn.ModuleList(AttentionGate(b) for _, b in upward if layout.attention)
        self.levels = nn.ModuleList(DoubleConvolution(2 * b, b) for _, b in upward)
        self.head = nn.Conv2d(layout.widths[0], 4 * layout.outputs, 1)

    def encode(self, slices: Tensor) -> list[Tensor]:
        encoded = [slices.contiguous(memory_format=torch.channels_last)]
        for level in self.encoder:
            encoded.append(level(encoded[-1]))
        return encoded[1:]

    def forward(self, slices: Tensor) -> Tensor:
        features, *skips = reversed(self.encode(slices))
        for depth, skip in enumerate(skips):
            features = self.upsamplers[depth](features)
            passed = self.gates[depth](features, skip) if self.gates else skip
            features = self.levels[depth](torch.cat([features, passed], 1))
        return functional.pixel_shuffle(self.head(features), 2)


def _plain_encoder(layout: SliceLayout) -> nn.ModuleList:
    steps = pairwise((layout.inputs, *layout.widths))
    return nn.ModuleList(DoubleConvolution(a, b, stride=2) for a, b in steps)


def _residual_encoder(layout: SliceLayout) -> nn.ModuleList:
    """ResNet-34's."""
    stem = nn.Sequential(convolution(layout.inputs, layout.widths[0], 7, 2), nn.PReLU())
    blocks = [
        nn.Sequential(
            *([] if block else [nn.MaxPool2d(2)]),
            ResidualUnit(a, b, stride=2 if block else 1),
            *(ResidualUnit(b, b) for _ in range(units - 1)),
        )
        for block, ((a, b), units) in enumerate(
            zip(pairwise(layout.widths), (3, 4, 6, 3), strict=True)
        )
    ]
    return nn.ModuleList([stem, *blocks])
