"""Reads a folder of weights, and names what was read by its hash."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from lobenode.pipeline.design import Design
from lobenode.pipeline.engine import EngineUnavailableError


class WeightFiles:
    def __init__(self, folder: Path) -> None:
        self.design = Design.read(folder)
        self._folder, self._digest = folder, hashlib.sha256()

    def state(self, name: str) -> dict[str, Tensor]:
        content = (self._folder / f"{name}.safetensors").read_bytes()
        self._digest.update(content)
        return load(content)

    @property
    def version(self) -> str:
        return self._digest.hexdigest()[:12]


@contextmanager
def reading_weights(folder: Path) -> Iterator[WeightFiles]:
    try:
        yield WeightFiles(folder)
    except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
        raise EngineUnavailableError(
            f"The weights in {folder} cannot be loaded ({error}). Reinstall lobenode, or "
            "name a folder that `lobenode train` has finished."
        ) from error
