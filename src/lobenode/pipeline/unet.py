"""The 3D network, and what readies any network for use."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lobenode.pipeline.design import Layout


class Convolution(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(
            nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm3d(outputs),
            nn.ReLU(inplace=True),
        )


class AttentionGate(nn.Conv3d):
    """Weighs a skip connection, voxel by voxel. It starts out passing everything."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1, 1, bias=False)
        nn.init.zeros_(self.weight)

    def merge(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return coarse.addcmul(skip, 2 * self((coarse + skip).relu_()).sigmoid())


class Decoder(nn.Module):
    def __init__(self, layout: Layout, outputs: int) -> None:
        super().__init__()
        upward = list(pairwise(reversed(layout.widths)))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose3d(a, b, 2, 2) for a, b in upward)
        self.gates = nn.ModuleList(
            AttentionGate(b) if layout.attention else nn.Identity() for _, b in upward
        )
        self.levels = nn.ModuleList(Convolution(b, b) for _, b in upward)
        self.head = nn.Conv3d(layout.widths[0], 8 * outputs, 1)

    def forward(self, encoded: list[Tensor]) -> Tensor:
        features, *skips = reversed(encoded)
        steps = zip(self.upsamplers, self.gates, self.levels, skips, strict=True)
        for upsample, gate, level, skip in steps:
            merge = gate.merge if isinstance(gate, AttentionGate) else torch.add
            features = level(merge(upsample(features), skip))
        return _unfold(self.head(features))


class UNet(nn.Module):
    """A 3D U-Net, of one encoder and any number of decoders, that folds 2×2×2 voxels into one.

    Folding loses no voxel, and is over three times faster on a CPU than a narrow first level
    at full resolution.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        widths = layout.widths
        self.multiple = 2 ** len(widths)
        self.encoder = nn.ModuleList(
            nn.Sequential(Convolution(a, b, stride=2 if level else 1), Convolution(b, b))
            for level, (a, b) in enumerate(pairwise((8 * layout.inputs, *widths)))
        )
        self.decoders = nn.ModuleList(Decoder(layout, outputs) for outputs in layout.outputs)

    def forward(self, batch: Tensor) -> Tensor:
        depth, height, width = batch.shape[2:]
        padding = [n for size in (width, height, depth) for n in (0, -size % self.multiple)]
        if any(padding):
            batch = functional.pad(batch, padding, mode="replicate")
        encoded = [_fold(batch)]
        for level in self.encoder:
            encoded.append(level(encoded[-1]))
        logits = [decoder(encoded[1:]) for decoder in self.decoders]
        return (torch.cat(logits, 1) if logits[1:] else logits[0])[:, :, :depth, :height, :width]


class Network:
    """A trained network, ready to be applied."""

    def __init__(self, module: nn.Module, state: dict[str, Tensor], device: torch.device) -> None:
        self._dtype = fastest_dtype(device)
        module.load_state_dict(state)
        fuse_normalisation(module)
        self._module = channels_last(module).to(device, self._dtype)

    def __call__(self, channels: Tensor) -> Tensor:
        return self.batch(channels[None])[0]

    @torch.no_grad()
    def batch(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self._module(inputs.to(self._dtype))
        return logits.float()


def fuse_normalisation(network: nn.Module) -> None:
    for block in [m for m in network.eval().modules() if isinstance(m, nn.Sequential)]:
        convolution, *rest = block
        if isinstance(convolution, nn.Conv2d | nn.Conv3d) and isinstance(
            normalisation := rest[0], nn.BatchNorm2d | nn.BatchNorm3d
        ):
            block[0], block[1] = fuse_conv_bn_eval(convolution, normalisation), nn.Identity()


def channels_last(network: nn.Module) -> nn.Module:
    solid = isinstance(network, UNet)
    network.to(memory_format=torch.channels_last_3d if solid else torch.channels_last)  # type: ignore[call-overload]
    return network


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def _fold(batch: Tensor) -> Tensor:
    n, c, d, h, w = batch.shape
    blocks = batch.reshape(n, c, d // 2, 2, h // 2, 2, w // 2, 2).permute(0, 2, 4, 6, 1, 3, 5, 7)
    return blocks.reshape(n, d // 2, h // 2, w // 2, 8 * c).permute(0, 4, 1, 2, 3)


def _unfold(batch: Tensor) -> Tensor:
    n, c, d, h, w = batch.shape
    blocks = batch.reshape(n, c // 8, 2, 2, 2, d, h, w).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return blocks.reshape(n, c // 8, 2 * d, 2 * h, 2 * w)
