"""How healthy patients, scanners and the things around a patient differ."""

import torch
from torch import Tensor

from lobenode.pipeline.resampling import blur, bounding_box
from lobenode.pipeline.training.fields import chance, choice, coordinates, noise, thicken, uniform
from lobenode.pipeline.training.lesions import densify


def vary_scanner(hu: Tensor, voxel_mm: float) -> Tensor:
    """Slice thickness, kernel, dose and calibration."""
    if chance(0.25):
        hu = thicken(hu, uniform(2, 7) / voxel_mm)
    if chance(0.5):
        hu = hu.lerp(blur(hu, (0, 0.7, 0.7)), uniform(-0.9, 0.7))
    noise_hu = 75 / voxel_mm * uniform(0, 1) ** 3
    return hu + noise_hu * torch.randn_like(hu) + uniform(-10, 10)


def vary_body(hu: Tensor, lungs: Tensor, voxel_mm: float) -> Tensor:
    if chance(0.25):  # expiration, densest at the back
        dependent = torch.sigmoid(coordinates(hu.shape)[1] * voxel_mm / 40)
        hu = densify(hu, lungs * (uniform(0, 0.25) + uniform(0, 0.25) * dependent))
    if chance(0.2):  # oedema and wasting leave no fat to outline the organs
        fat = torch.exp(-((hu + 90) / 70).clamp(-6, 6).square())
        hu = hu + uniform(30, 100) * fat * (1 - lungs)
    if chance(0.3):  # more or less contrast medium and calcium
        hu = hu + uniform(-0.4, 0.5) * (hu - 60).clamp(min=0)
    return hu


def add_surroundings(hu: Tensor, lungs: Tensor) -> Tensor:
    """A couch, cushions and coverings, which the training scans are mostly cropped free of."""
    body = (hu > -500) | (lungs > 0)
    behind, before = body.flip(1).cumsum(1).flip(1) == 0, body.cumsum(1) == 0
    _, y, x = coordinates(hu.shape)
    rows = body.float().mean((0, 2)) > 0.2
    back = float(y.flatten()[rows].max()) if rows.any() else uniform(-40, 0)
    depth = y - back + uniform(0, 0.004) * x**2
    width = x.abs() < uniform(45, 90)
    things = torch.zeros_like(hu)
    for _ in range(choice([1, 2, 3])):
        top, thickness = uniform(-2, 25), uniform(2, 18)
        shell = torch.exp(-(((depth - top).abs() - thickness / 2) / uniform(0.4, 1.2)).square())
        foam = (depth - top).abs() < thickness / 2
        things += (uniform(200, 1400) * shell + uniform(20, 300) * foam) * width
    things *= behind
    if chance(0.5):
        folds = torch.exp(-(uniform(3, 10) * noise(hu.shape, uniform(10, 40))).square())
        pieces = torch.sigmoid(4 * (noise(hu.shape, uniform(6, 30)) - uniform(0, 1.5)))
        things += uniform(50, 1200) * choice([folds * pieces, pieces]) * (before | behind)
    return hu + things


def unenhance(hu: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Takes the contrast medium out of the heart and great vessels."""
    between = (right.cumsum(2) > 1) & (left.flip(2).cumsum(2).flip(2) > 1)
    return hu - between * uniform(0.7, 1) * (hu - uniform(35, 70)).clamp(0, 500)


def widen_aorta(hu: Tensor, left: Tensor, voxel_mm: float) -> tuple[Tensor, Tensor]:
    """A wide, winding descending aorta, which presses into the left lung and is no part of it."""
    if (left[::2, ::2, ::2] > 0.5).sum() < 1000:
        return hu, left
    zs, ys, xs = bounding_box(left > 0.5)
    height, depth, width = (span.stop - span.start for span in (zs, ys, xs))
    level = left[zs.start + height // 2]
    enclosed = blur(level, [15 / voxel_mm] * 2) * (level < 0.1)
    top, inner = ys.start + round(0.55 * depth), xs.start + width // 2
    groove = enclosed[top : ys.start + round(0.85 * depth), :inner]
    row, column = divmod(int(groove.argmax()), inner)

    z, y, x = torch.meshgrid(*(torch.arange(n) for n in hu.shape), indexing="ij")
    wind_y, wind_x = (
        uniform(2, 9) / voxel_mm * noise(hu.shape[:1], 70 / voxel_mm)[:, None, None]
        for _ in range(2)
    )
    arch = (z - zs.start - uniform(0.7, 0.8) * height).clamp(min=0)
    away = ((y - top - row - wind_y) ** 2 + (x - column - wind_x) ** 2 + arch**2).sqrt()
    aorta = torch.sigmoid(1.6 * (uniform(12, 22) - away * voxel_mm)) * (z > zs.start)
    blood = choice([uniform(30, 55)] * 3 + [uniform(80, 300)]) + 4 * torch.randn_like(hu)
    return hu.lerp(blood.maximum(hu), aorta), left * (1 - aorta)
