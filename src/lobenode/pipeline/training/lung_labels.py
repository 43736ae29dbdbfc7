"""Training labels for the lungs and central airways, by thresholds and morphology.

These fail in dense disease, which is why they only teach the networks. Where they fail in a
training chest, corrections.json mends them.
"""

import cc3d
import edt
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lobenode.pipeline.inputs import ChestClass
from lobenode.pipeline.training.chest import SOURCE_MM

Mask = NDArray[np.bool_]

_VOXEL_ML = SOURCE_MM**3 / 1000
_LUNG_HU = -400
_CLOSING_MM = 7.0
_LARGEST_AIRWAY_ML = 75


def label_lungs(hu: NDArray[np.float32], *, whole: bool, dense_lung: Mask) -> NDArray[np.uint8]:
    """ChestClass values for a CT on the fine grid. `dense_lung` is lung whatever its density."""
    smooth = ndimage.gaussian_filter(hu, 0.5)
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in _largest(smooth > -500)])
    air = body & (smooth < _LUNG_HU)
    if whole:
        air = cc3d.dust(air, threshold=int(300 / _VOXEL_ML), connectivity=6)
        airway = _airway(smooth, air)
    else:
        components = cc3d.connected_components(air, connectivity=6)
        at_top = np.bincount(components[-1].ravel(), minlength=components.max() + 1) > 400
        air, airway = air & at_top[components], np.zeros_like(air)

    labels = np.zeros(hu.shape, np.uint8)
    air &= ~airway
    lungs = _split((air & ~_gas_pockets(smooth, air)) | dense_lung)
    for value, lung in zip((ChestClass.LEFT_LUNG, ChestClass.RIGHT_LUNG), lungs, strict=True):
        closed = ndimage.binary_fill_holes(_closed(_largest(lung)))
        labels[closed & ((labels == 0) | lung)] = value
    labels[airway] = ChestClass.AIRWAY
    return labels


def _airway(hu: NDArray[np.float32], air: Mask) -> Mask:
    """Grows from the trachea at the most generous threshold that does not leak into a lung."""
    seed = _trachea(hu, air)
    for threshold in range(-700, -1000, -20):
        core = _depth_mm(air & (hu < threshold)) > 1.5 * SOURCE_MM
        components = cc3d.connected_components(core, connectivity=6)
        tree = core & (components == np.bincount(components[seed & core], minlength=1).argmax())
        if 0 < tree.sum() * _VOXEL_ML < _LARGEST_AIRWAY_ML:
            return np.asarray(ndimage.binary_dilation(tree, iterations=4, mask=air))
    raise ValueError("The trachea cannot be told from the lungs by any threshold.")


def _trachea(hu: NDArray[np.float32], air: Mask) -> Mask:
    """In the slices through the apices: the small pocket of air nearest the midline."""
    midline = np.mean(np.flatnonzero(air.any((0, 1)))[[0, -1]])
    apex = np.flatnonzero(air.sum((1, 2)) * SOURCE_MM**2 > 3000)[-1]
    seed = np.zeros_like(air)
    for z in range(apex - 10, apex):
        pockets = cc3d.connected_components(air[z] & (hu[z] < -750), connectivity=4)
        statistics = cc3d.statistics(pockets)
        area_mm2 = statistics["voxel_counts"] * SOURCE_MM**2
        offset = np.abs(statistics["centroids"][:, 1] - midline)
        seed[z] = pockets == np.where((area_mm2 > 60) & (area_mm2 < 900), offset, np.inf).argmin()
    return seed & air


def _gas_pockets(hu: NDArray[np.float32], air: Mask) -> Mask:
    """Bowel, oesophagus and bronchi, whose thin walls the lung threshold does not see."""
    cores = cc3d.connected_components(ndimage.binary_erosion(air & (hu < -600)), connectivity=6)
    voxels = np.bincount(cores.ravel())
    mean_hu = np.bincount(cores.ravel(), hu.ravel()) / voxels
    is_lung = voxels * _VOXEL_ML > 150
    is_pocket = ~is_lung & (voxels > 20) & (mean_hu < -850)
    is_lung[0] = False
    near_lung = ndimage.binary_dilation(is_lung[cores], iterations=2)
    return np.asarray(ndimage.binary_dilation(is_pocket[cores], iterations=4, mask=~near_lung))


def _split(lungs: Mask) -> tuple[Mask, Mask]:
    """Left and right: erodes until the two come apart, then grows each back within the mask."""
    depth = _depth_mm(lungs)
    for erosion_mm in np.arange(2, 30, 1.5):
        cores = cc3d.largest_k(depth > erosion_mm, k=2, connectivity=6)
        statistics = cc3d.statistics(cores)
        sizes = statistics["voxel_counts"][1:]
        if len(sizes) == 2 and sizes.min() > 0.15 * sizes.max():
            break
    else:
        raise ValueError("The lungs do not come apart.")
    left_value = 1 + statistics["centroids"][1:, 2].argmax()
    left, right = cores == left_value, cores == 3 - left_value
    for _ in range(int(erosion_mm / SOURCE_MM) + 12):
        left = ndimage.binary_dilation(left, mask=lungs & ~right)
        right = ndimage.binary_dilation(right, mask=lungs & ~left)
    rest = lungs & ~left & ~right
    return (
        ndimage.binary_propagation(left, mask=left | rest),
        ndimage.binary_propagation(right, mask=right | rest),
    )


def _closed(mask: Mask) -> Mask:
    margin = int(_CLOSING_MM / SOURCE_MM) + 2
    padded = np.pad(mask, margin)
    closed = _depth_mm(_depth_mm(~padded) <= _CLOSING_MM) > _CLOSING_MM
    return mask | closed[(slice(margin, -margin),) * 3]


def _depth_mm(mask: Mask) -> NDArray[np.float32]:
    return np.asarray(edt.edt(mask) * SOURCE_MM)


def _largest(mask: Mask) -> Mask:
    return np.asarray(cc3d.largest_k(mask, k=1, connectivity=6) > 0)
