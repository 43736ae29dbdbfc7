"""The parts that a set of weights is made with, and the networks that follow from them."""

import json
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path


class Part(StrEnum):
    FISSURE_NETWORK = "fissure-network"
    """Find the fissures first, and divide each lung by them. Without it, stage 1 divides."""
    LOBE_DECODER = "lobe-decoder"
    FISSURE_DECODER = "fissure-decoder"
    PRIOR = "prior"
    VESSELS = "vessels"
    LESIONS = "lesions"
    ATTENTION_GATES = "attention-gates"
    """This and the next two are attention-2d's."""
    JIGSAW = "jigsaw"
    EXPERT_AUGMENTATION = "expert-augmentation"


class Preset(StrEnum):
    COMPACT = "compact"
    PAPER = "paper"


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    inputs: int
    outputs: tuple[int, ...]
    """The channels of each decoder."""
    widths: tuple[int, ...]
    attention: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SliceLayout:
    inputs: int = 3
    outputs: int
    widths: tuple[int, ...]
    residual: bool = False
    attention: bool = False


_FILE = "design.json"
_DEFAULT_PARTS = frozenset(Part) - {
    Part.LOBE_DECODER,
    Part.FISSURE_DECODER,
    Part.PRIOR,
    Part.VESSELS,
}
_PAPER_WIDTHS = (64, 128, 256, 512)


@dataclass(frozen=True, slots=True, kw_only=True)
class Design:
    preset: Preset = Preset.COMPACT
    parts: frozenset[Part] = _DEFAULT_PARTS

    @classmethod
    def read(cls, folder: Path) -> "Design":
        saved = json.loads((folder / _FILE).read_bytes())
        return cls(preset=Preset(saved["preset"]), parts=frozenset(map(Part, saved["parts"])))

    def write(self, folder: Path) -> None:
        text = json.dumps({"preset": self.preset, "parts": sorted(self.parts)})
        (folder / _FILE).write_text(text + "\n", encoding="utf-8")

    @property
    def fine_mm(self) -> float:
        return 1.0 if self.preset is Preset.PAPER else 1.5

    @property
    def decoders(self) -> dict[str, int]:
        """What stage 2 gives, and in how many channels."""
        decoders = {"lung": 1, "airway": 1}
        if Part.LOBE_DECODER in self.parts:
            decoders["lobes"] = 2
        if Part.FISSURE_DECODER in self.parts:
            decoders["fissure"] = 1
        return decoders

    @property
    def layouts(self) -> dict[str, Layout]:
        """Of the networks that run. Training needs all four, to label its chests."""
        cascade = ("fissure", "lobe") if Part.FISSURE_NETWORK in self.parts else ()
        return {name: self.layout(name) for name in ("chest", *cascade, "border")}

    def slice_mm(self, name: str) -> float:
        """The pixels of a 2D engine: 128 or 256 of them across, as in its paper."""
        return 1.5 if self.preset is Preset.PAPER and name == "attention-2d" else 3.0

    def slice_layout(self, name: str) -> SliceLayout:
        paper = self.preset is Preset.PAPER
        if name == "residual-2d":
            widths = (64, 64, 128, 256, 512) if paper else (32, 32, 48, 64, 96)
            return SliceLayout(outputs=6, widths=widths, residual=True)
        widths = (64, 128, 256, 512, 512) if paper else (32, 48, 64, 96, 128)
        return SliceLayout(outputs=9, widths=widths, attention=Part.ATTENTION_GATES in self.parts)

    def layout(self, name: str) -> Layout:
        extras = {Part.LOBE_DECODER: 2, Part.PRIOR: 2, Part.VESSELS: 3}
        shown = 4 + sum(extras.get(part, 0) for part in self.parts)
        divides = self.parts & {Part.LOBE_DECODER, Part.FISSURE_DECODER}
        layout = {
            "chest": Layout(inputs=2, outputs=(9,), widths=(32, 48, 96, 128), attention=True),
            "fissure": Layout(inputs=1, outputs=(1,), widths=(32, 48, 64)),
            "lobe": Layout(inputs=5, outputs=(2,), widths=(32, 48, 96, 128)),
            "border": Layout(
                inputs=shown,
                outputs=tuple(self.decoders.values()),
                widths=(32, 48, 64) if divides else (16, 32),
            ),
        }[name]
        if self.preset is Preset.PAPER:
            widths = _PAPER_WIDTHS[: max(3, len(layout.widths))]
            return replace(layout, widths=widths, attention=True)
        return layout
