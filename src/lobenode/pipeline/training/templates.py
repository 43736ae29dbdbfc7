"""The prior's templates: lobe maps grouped by likeness, registered, averaged and smoothed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.prior import TEMPLATE_GRID
from lobenode.pipeline.registration import register
from lobenode.pipeline.resampling import blur, resize, sample
from lobenode.pipeline.training.lobe_samples import LungShape

_GROUPS = 6
_ROUNDS = 10


def make_templates(shapes: Sequence[LungShape]) -> dict[str, Tensor]:
    templates = {}
    for side in Side:
        lungs = torch.stack(
            [
                torch.stack([resize(field.cpu(), TEMPLATE_GRID) for field in shape.fields])
                for shape in shapes
                if shape.side is side
            ]
        )
        templates[side.value] = torch.stack([_mean(group) for group in _groups(lungs)]).half()
    return templates


def _groups(lungs: Tensor) -> list[Tensor]:
    """k-means on the outlines, since only the outline is known when a template is chosen."""
    outlines = lungs[:, 0].flatten(1)
    centres = outlines[:_GROUPS]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(outlines, centres).argmin(1)
        centres = torch.stack([outlines[nearest == index].mean(0) for index in nearest.unique()])
    return [lungs[nearest == index] for index in nearest.unique()]


def _mean(group: Tensor) -> Tensor:
    outline = group[:, 0].mean(0)
    matches = (torch.from_numpy(register(outline, lung[0])) for lung in group)
    registered = [sample(lung, at, extend=True) for lung, at in zip(group, matches, strict=True)]
    return torch.stack([blur(field, [0.5] * 3) for field in torch.stack(registered).mean(0)])
