"""What an engine is, and how to get one. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, get_args, runtime_checkable

from lobenode.pipeline.anatomy import Segmentation, Side

if TYPE_CHECKING:
    import SimpleITK as sitk
    import torch

OwnEngineName = Literal["lobeprior", "residual-2d", "attention-2d"]
EngineName = Literal[
    OwnEngineName, "lungmask", "lungmask-r231", "lungmask-ltrclobes", "totalsegmentator"
]
ENGINE_NAMES: tuple[EngineName, ...] = get_args(EngineName)
DeviceName = Literal["auto", "cpu", "cuda"]

BUNDLED_WEIGHTS = Path(__file__).with_name("weights")


class EngineUnavailableError(Exception):
    """The settings ask for a device or for weights that are not here."""


class Engine(Protocol):
    name: str
    version: str
    """Changes whenever the weights do."""

    def segment(self, ct: "sitk.Image") -> Segmentation:
        """Takes int16 Hounsfield units in any orientation, and labels the same grid."""


@runtime_checkable
class QuickReader(Protocol):
    """An engine that can be a second reader without drawing its lobes."""

    def volumes_ml(self, ct: "sitk.Image") -> dict[Side, tuple[float, float]]:
        """Of each lung, and of its pleural space."""


def load_engine(
    name: EngineName, device: DeviceName, weights: Path | None = None, models: Path | None = None
) -> Engine:
    """`weights` is for our own engines, and `models` for the published ones."""
    make: Callable[[torch.device], Engine]
    if name.startswith("lungmask"):
        from lobenode.pipeline.published.lungmask import Lungmask

        make = partial(Lungmask, name, models)
    elif name == "totalsegmentator":
        from lobenode.pipeline.published.totalsegmentator import TotalSegmentator

        make = partial(TotalSegmentator, models)
    else:
        from lobenode.pipeline.lobeprior import LobePrior
        from lobenode.pipeline.slice_engines import Attention2d, Residual2d

        own = {kind.name: kind for kind in (LobePrior, Residual2d, Attention2d)}
        make = partial(own[name], weights or BUNDLED_WEIGHTS)
    found = find_device(device)
    return make(found) if found.type == "cpu" else WithCpuFallback(make(found), make)


class WithCpuFallback:
    def __init__(self, engine: Engine, make: Callable[["torch.device"], Engine]) -> None:
        self.name, self.version = engine.name, engine.version
        self._engine, self._make = engine, make

    def segment(self, ct: "sitk.Image") -> Segmentation:
        import torch

        try:
            return self._engine.segment(ct)
        except torch.OutOfMemoryError:
            pass  # leaving the handler first frees what the traceback holds
        torch.cuda.empty_cache()
        return replace(self._make(torch.device("cpu")).segment(ct), fell_back=True)


def find_device(name: DeviceName) -> "torch.device":
    import torch

    cuda = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not cuda:
        raise EngineUnavailableError(
            "CUDA was asked for, but PyTorch finds no GPU. Set the device to auto or cpu, or "
            "install the NVIDIA driver and a CUDA build of torch."
        )
    return torch.device("cuda" if cuda else "cpu")
