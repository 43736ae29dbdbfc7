"""A generated chest for the demo and the tests, built around the mean shape of the lobes."""

import edt
import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from safetensors.numpy import load_file

from lobenode.pipeline.anatomy import Lobe
from lobenode.pipeline.engine import BUNDLED_WEIGHTS

Volume = NDArray[np.float32]

_SHAPE = (160, 192, 224)
_SPACING_MM = (2.0, 1.6, 1.6)
_LUNGS_MM = (255, 185, 265)


def generated_chest(seed: int = 0) -> tuple[sitk.Image, sitk.Image]:
    """The CT and its true lobes."""
    random = np.random.default_rng(seed)
    lobes = _mean_lobes()
    lungs = lobes > 0
    z, y, x = np.ix_(
        *((np.arange(n) - n / 2) * mm for n, mm in zip(_SHAPE, _SPACING_MM, strict=True))
    )
    outside_mm = _distance_mm(lungs)

    trunk = (np.abs(x) / 162) ** 2.6 + (np.abs(y) / 122) ** 2.6
    hu = np.broadcast_to(np.select([trunk < 0.82, trunk < 1], [45, -100], -1000), _SHAPE).copy()
    wall = ~_hull(lungs)
    hu[
        wall
        & (np.abs(outside_mm - 6) < 4)
        & ((z + 0.5 * np.abs(y - 90)) % 28 < 12)
        & (z > -110)
        & (np.hypot(x / 1.35, y) > 75)
    ] = 500
    hu[(np.hypot(x, y - 58) < 18) & (z % 26 < 21)] = 300
    hu[np.broadcast_to((np.abs(x) < 5) & (np.abs(y - 92) < 16), _SHAPE)] = 400

    fissure_mm = _distance_mm(_fissures(lobes))
    a, b = (_smooth_noise(random, 5) for _ in range(2))
    vessels = np.exp(-25 * (a**2 + b**2)) * np.clip(fissure_mm / 5 - 0.6, 0, 1)
    hu[lungs] = (-870 + 850 * vessels + 70 * (fissure_mm == 0))[lungs]

    below_carina = np.clip(45 - z, 0, None)
    airway_mm = np.hypot(np.abs(x) - 0.9 * below_carina, y - 8)
    airway = (airway_mm < np.where(below_carina > 0, 6.5, 9)) & (z > 5) & ~lungs
    hu[airway] = -1000

    blurred = _blurred(hu.astype(np.float32), 0.8) + random.normal(0, 12, _SHAPE)
    return _image(blurred.round().astype(np.int16)), _image(lobes)


def _mean_lobes() -> NDArray[np.uint8]:
    shares = load_file(BUNDLED_WEIGHTS / "prior.safetensors")["lobes"]
    fields = []
    for share in shares:
        image = sitk.GetImageFromArray(share.astype(np.float32) / 255)
        spacing = np.divide(_LUNGS_MM, share.shape)
        image.SetSpacing(spacing[::-1].tolist())
        image.SetOrigin(((spacing - _LUNGS_MM) / 2)[::-1].tolist())
        fields.append(
            sitk.GetArrayFromImage(sitk.Resample(image, _image(np.zeros(_SHAPE, np.uint8))))
        )
    lobes = (np.argmax(fields, 0) + Lobe.LUL) * (np.sum(fields, 0) > 0.45)
    return np.asarray(lobes, np.uint8)


def _fissures(lobes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    above, behind = np.roll(lobes, 1, 0), np.roll(lobes, 1, 1)
    return np.asarray(
        (lobes > 0) & ((above > 0) & (above != lobes) | (behind > 0) & (behind != lobes))
    )


def _hull(lungs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The lungs with all that lies below them, where no rib belongs."""
    return np.logical_or.accumulate(lungs[::-1], axis=0)[::-1]


def _distance_mm(mask: NDArray[np.bool_]) -> Volume:
    return np.asarray(edt.edt(~mask, anisotropy=_SPACING_MM))


def _smooth_noise(random: np.random.Generator, sigma_mm: float) -> Volume:
    field = _blurred(random.standard_normal(_SHAPE, np.float32), sigma_mm)
    return np.asarray(field / field.std())


def _blurred(volume: Volume, sigma_mm: float) -> Volume:
    return np.asarray(
        sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(_image(volume), sigma_mm))
    )


def _image(volume: NDArray[np.generic]) -> sitk.Image:
    image = sitk.GetImageFromArray(volume)
    image.SetSpacing(_SPACING_MM[::-1])
    image.SetOrigin((-np.multiply(_SHAPE, _SPACING_MM) / 2)[::-1].tolist())
    return image
