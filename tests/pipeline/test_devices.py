"""That every tensor follows the engine's device, as far as that can be shown without a GPU.

A tensor on `meta` has no values, and the engines branch on values. So each one here carries its
values on the CPU, and refuses what CUDA refuses: to be mixed with a CPU tensor, or read by NumPy.
"""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lobenode.pipeline import unet
from lobenode.pipeline.engine import BUNDLED_WEIGHTS
from lobenode.pipeline.lobeprior import LobePrior
from lobenode.pipeline.slice_engines import Attention2d, Residual2d

CPU, META = torch.device("cpu"), torch.device("meta")
aten = torch.ops.aten


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=META
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} ran outside the mode")


class Card(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.voxels_fetched = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        given = any(isinstance(t, OnCard) for t in tensors)
        if given and func not in (aten.copy_.default, aten.index.Tensor):
            assert all(isinstance(t, OnCard) or not t.dim() for t in tensors), (
                f"{func} mixes devices"
            )
        stays = kwargs["device"] == META if kwargs.get("device") else given
        if kwargs.get("device"):
            kwargs["device"] = CPU
        plain, named = tree_map_only(OnCard, lambda t: t.held, (args, kwargs))
        result = func(*plain, **named)
        if given and not stays:
            self.voxels_fetched += result.numel()
        for tensor in tensors:
            if getattr(tensor, "held", None) is result:
                return tensor
        return tree_map_only(torch.Tensor, OnCard, result) if stays else result


class Literals(TorchFunctionMode):
    """These would go to `meta` before any operator is called, and so lose their values."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=args[0].dtype).to(args[0].device)
        if func is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return args[0][torch.tensor(args[1])]
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", [LobePrior, Residual2d, Attention2d])
def test_an_engine_on_another_device_gives_the_same_labels(monkeypatch, small_chest, kind):
    dtype = unet.fastest_dtype(CPU)
    monkeypatch.setattr(unet, "fastest_dtype", lambda device: dtype)
    expected = kind(BUNDLED_WEIGHTS, CPU).segment(small_chest).lobes
    with Literals(), Card() as card:
        found = kind(BUNDLED_WEIGHTS, META).segment(small_chest).lobes
    assert card.voxels_fetched > 0
    assert np.mean(sitk.GetArrayFromImage(found) != sitk.GetArrayFromImage(expected)) < 1e-4


def test_the_stand_in_refuses_what_a_gpu_refuses():
    with Card():
        there = torch.ones(3, device=META)
        assert there.cpu().sum() == 3
        with pytest.raises(AssertionError, match="mixes devices"):
            there + torch.arange(3)
        with pytest.raises((RuntimeError, TypeError)):
            there.numpy()
