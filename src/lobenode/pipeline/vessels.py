"""The vessel connectivity map: in each vessel of a lung, the direction towards the heart.

A voxel's fuzzy connectedness is the density of the darkest voxel on its best path to the heart.
All such paths lie in a maximum spanning tree, so one tree gives them at once.
"""

from itertools import product

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from torch import Tensor
from torch.nn import functional

from lobenode.pipeline.anatomy import Side
from lobenode.pipeline.inputs import mirrored
from lobenode.pipeline.masks import grown, heaviest_piece

# Far below blood, since most vessels are narrower than a voxel.
_VESSEL_HU = -600
_BLOOD_HU = 0
_GENERATIONS = 3
_HALF_NEIGHBOURHOOD = [step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)]


def vessel_map(hu: Tensor, lung: Tensor, side: Side) -> Tensor:
    """Unit vectors as z, y and x; zero outside the vessels that reach the heart."""
    inner = ~grown(~lung, 1)
    heart = _heart(hu, lung, side)
    roots = heart & grown(lung, 2)
    vessels = (inner | grown(roots, 3) & lung) & (hu > _VESSEL_HU)
    active = functional.pad(vessels | roots, [1] * 6).cpu().numpy()
    points = np.argwhere(active)
    density = hu[vessels | roots].clamp(max=_BLOOD_HU).cpu().numpy()
    number = np.full(active.shape, -1, np.int32)
    number[active] = np.arange(len(points))

    source = len(points)
    seeds = np.flatnonzero(roots[vessels | roots].cpu().numpy())
    starts, ends, costs = [np.full_like(seeds, source)], [seeds], [np.full(len(seeds), 0.5)]
    for step in _HALF_NEIGHBOURHOOD:
        neighbours = number[tuple((points + step).T)]
        a = np.flatnonzero(neighbours >= 0)
        b = neighbours[a]
        starts.append(a)
        ends.append(b)
        costs.append(1 + _BLOOD_HU - np.minimum(density[a], density[b]))
    edges = (np.concatenate(costs), (np.concatenate(starts), np.concatenate(ends)))
    tree = minimum_spanning_tree(coo_array(edges, shape=(source + 1,) * 2))
    parents = breadth_first_order(tree, source, directed=False)[1][:source]
    parents = np.where((parents < 0) | (parents == source), np.arange(source), parents)

    ancestors = np.arange(source)
    for _ in range(_GENERATIONS):
        ancestors = parents[ancestors]
    directions = torch.from_numpy(points[ancestors] - points).to(hu.device, torch.float32)
    vectors = hu.new_zeros((3, *hu.shape))
    vectors[:, vessels | roots] = functional.normalize(directions).T
    return vectors * lung


def _heart(hu: Tensor, lung: Tensor, side: Side) -> Tensor:
    """The largest body of blood on the inner side of the lung, with the great vessels."""
    medial = mirrored(mirrored(lung, side).cumsum(-1) > 0, side) & ~lung
    return heaviest_piece(medial & (hu > _BLOOD_HU), medial)
