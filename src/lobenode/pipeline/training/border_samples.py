"""Samples for stage 2: patches of real chests, with the errors of the stage before simulated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.division import Division, distance, log_odds
from lobenode.pipeline.inputs import ChestClass, border_input
from lobenode.pipeline.prior import warped_prior
from lobenode.pipeline.resampling import blur, bounding_box
from lobenode.pipeline.training.chest import Chest, Fissures
from lobenode.pipeline.training.fields import chance, choice, noise, patch_around, uniform
from lobenode.pipeline.training.fissure_samples import fissure_loss
from lobenode.pipeline.training.lesions import add_disease
from lobenode.pipeline.training.lobe_samples import lobe_loss
from lobenode.pipeline.training.variation import vary_body, vary_scanner

_SHAPE = (40, 40, 40)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Lung:
    chest: Chest
    side: Side
    places: list[Tensor]
    """Voxels to centre patches on; each kind is as likely as its repeats."""
    fissures: Fissures | None
    division: Division | None
    prior: Division | None
    vessels: Tensor | None


class BorderSamples:
    def __init__(
        self,
        chests: Sequence[Chest],
        fissures: Mapping[str, Fissures],
        design: Design,
        templates: Mapping[str, Tensor] | None,
    ) -> None:
        self._design = design
        self._lungs = [
            _lung(chest, side, fissures.get(chest.name), design, templates)
            for chest in chests
            for side in Side
            if chest.lung(side).any()
        ]

    def __call__(self) -> tuple[Tensor, Tensor]:
        item = choice(self._lungs)
        chest, places, parts = item.chest, choice(item.places), self._design.parts
        box = patch_around(places[int(uniform(0, len(places) - 1))], _SHAPE, chest.hu.shape)
        patch = chest.cropped(box)
        lung, airway = (
            blur(mask.float(), [0.4] * 3)
            for mask in (patch.lungs, patch.labels == ChestClass.AIRWAY)
        )
        hu = vary_body(patch.hu.float(), lung, chest.voxel_mm)
        if Part.LESIONS in parts and chance(0.4):
            hu, pleural_space = add_disease(hu, lung, chest.voxel_mm)
            lung = lung - pleural_space
        grid, nothing = chest.grid.cropped(box), torch.zeros(2, *_SHAPE)
        own = lung * patch.lung(item.side)

        targets, guesses = [lung[None], airway[None]], []
        if Part.LOBE_DECODER in parts:
            true = item.division.shown(grid) if item.division else nothing
            errors = torch.stack([noise(_SHAPE, uniform(20, 50)) for _ in true])
            guesses.append(log_odds(distance(true) + choice([0.5, 1, 2, 3]) * errors) * (true != 0))
            weights = own * (true != 0) * torch.stack([torch.ones_like(own), true[0] < 0])
            targets += [true, weights, guesses[0]]
        if Part.PRIOR in parts:
            guesses.append(item.prior.shown(grid) if item.prior else nothing)
        if Part.FISSURE_DECODER in parts:
            marked = item.fissures
            targets.append(
                torch.stack([marked.band[box] * lung, marked.known[box]]) if marked else nothing
            )
        flips = [axis for axis in (1, 2, 3) if chance(0.3)]
        vessels = None
        if item.vessels is not None:
            vessels = item.vessels[slice(None), *box] / 127 * (hu - patch.hu < 250)
            vessels[[axis - 1 for axis in flips]] *= -1
        hu = vary_scanner(hu, chest.voxel_mm)
        shown = border_input(hu, _roughly(lung), _roughly(airway), guesses, vessels)
        return shown.flip(flips), torch.cat(targets).flip(flips)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        loss = 2 * functional.binary_cross_entropy_with_logits(logits[:, :2], target[:, :2])
        if Part.LOBE_DECODER in self._design.parts:
            loss = loss + 0.5 * lobe_loss(logits[:, 2:4] + target[:, 6:8], target[:, 2:6])
        if Part.FISSURE_DECODER in self._design.parts:
            loss = loss + 2 * fissure_loss(logits[:, -1:], target[:, -2:])
        return loss


def _lung(
    chest: Chest,
    side: Side,
    fissures: Fissures | None,
    design: Design,
    templates: Mapping[str, Tensor] | None,
) -> _Lung:
    lung = chest.lung(side)
    places = [(lung ^ lung.roll((1, 1, 1), (0, 1, 2))).nonzero()] * 4
    places.append((chest.labels == ChestClass.AIRWAY).nonzero())
    if fissures and design.parts & {Part.LOBE_DECODER, Part.FISSURE_DECODER}:
        places += [(lung & (fissures.band > 0.5)).nonzero()] * 10
    vessels = None
    if Part.VESSELS in design.parts:
        from lobenode.pipeline.vessels import vessel_map

        box = tuple(slice(max(0, span.start), span.stop) for span in bounding_box(lung, 6))
        vessels = lung.new_zeros((3, *lung.shape), dtype=torch.int8)
        vessels[slice(None), *box] = (
            127 * vessel_map(chest.hu[box].float(), lung[box], side)
        ).char()
    divisions = fissures.divisions if fissures else ()
    return _Lung(
        chest=chest,
        side=side,
        places=[voxels for voxels in places if len(voxels)],
        fissures=fissures,
        division=next((division for division in divisions if division.side is side), None),
        prior=warped_prior(templates, lung, chest.grid, side) if templates else None,
        vessels=vessels,
    )


def _roughly(mask: Tensor) -> Tensor:
    rough = blur(mask, [uniform(1, 2.2)] * 3) - 0.5 + uniform(-0.06, 0.06)
    rough += uniform(0.02, 0.14) * noise(_SHAPE, uniform(4, 14))
    return torch.sigmoid(uniform(7, 14) * rough)
