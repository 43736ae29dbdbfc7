"""Morphology on boolean tensors."""

import cc3d
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def grown(mask: Tensor, voxels: int) -> Tensor:
    values = functional.pad(mask.view(torch.uint8), [voxels] * 6)
    for axis, size in enumerate(mask.shape):
        shifts = [values.narrow(axis, start, size) for start in range(2 * voxels + 1)]
        values = torch.stack(shifts).amax(0)
    return values.view(torch.bool)


def heaviest_piece(mask: Tensor, weights: Tensor) -> Tensor:
    """The connected piece of the mask over which `weights` has the greatest sum."""
    labels = cc3d.connected_components(mask.cpu().numpy(), connectivity=6, out_dtype=np.uint32)
    pieces = torch.from_numpy(labels.view(np.int32)).to(mask.device)
    sums = torch.bincount(pieces[mask], weights[mask].float(), minlength=1)
    return mask & (pieces == sums.argmax())


def specks(mask: Tensor, fewer_than_voxels: int) -> Tensor:
    kept = cc3d.dust(mask.cpu().numpy(), threshold=fewer_than_voxels, connectivity=26)
    return mask & ~torch.from_numpy(kept).to(mask.device)


def positive(field: Tensor) -> Tensor:
    return (field > 0).view(torch.uint8)
