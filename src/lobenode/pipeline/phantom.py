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
    hu = _body(lungs)

    fissure_mm = _distance_mm(_fissures(lobes))
    a, b = (_smooth_noise(random, 5) for _ in range(2))
    vessels = np.exp(-25 * (a**2 + b**2)) * np.clip(fissure_mm / 5 - 0.6, 0, 1)
    hu[lungs] = (-870 + 850 * vessels + 70 * (fissure_mm == 0))[lungs]

    noisy = _blurred(hu, 0.8) + random.normal(0, 12, _SHAPE)
    return _image(noisy.round().astype(np.int16)), _image(lobes)


def _body(lungs: NDArray[np.bool_]) -> Volume:
    z, y, x = np.ix_(
        *((np.arange(n) - n / 2) * mm for n, mm in zip(_SHAPE, _SPACING_MM, strict=True))
    )
    from_lungs_mm = _distance_mm(lungs)
    shoulders = np.clip((190 - z) / 90, 0, 1) ** 0.4
    trunk = ((np.abs(x) / 165) ** 2.6 + (np.abs(y) / 125) ** 2.6) / shoulders**2.6
    under_lungs = np.logical_or.accumulate(lungs[::-1], axis=0)[::-1]
    wall = ~under_lungs & ((np.hypot(x / 1.35, y) > 72) | (z > 105) & (np.abs(x) > 28))
    below_carina = np.clip(45 - z, 0, None)
    airway_mm = np.hypot(np.abs(x) - 0.9 * below_carina, y - 8)

    def organ(centre_mm: tuple[int, int, int], radii_mm: tuple[int, int, int]) -> Volume:
        axes = zip((z, y, x), centre_mm, radii_mm, strict=True)
        return np.asarray(sum(((axis - middle) / radius) ** 2 for axis, middle, radius in axes))

    # The first that holds a voxel gives it its density.
    tissues = [
        (trunk > 1, -1000),
        ((airway_mm < np.where(below_carina > 0, 6.5, 9)) & (z > 5), -1000),
        ((np.hypot(x, y - 58) < 18) & (z % 26 < 21), 300),  # vertebrae
        ((np.abs(x) < 5) & (np.abs(y - 92) < 16), 400),
        (wall & (np.abs(from_lungs_mm - 6) < 4) & ((z + 0.5 * np.abs(y - 90)) % 28 < 12), 500),
        (organ((-30, -25, 15), (55, 48, 58)) < 1, 150),  # heart
        ((np.hypot(x - 22, y - 36) < 13) & (z < 75), 170),  # aorta
        (organ((-110, 0, -50), (70, 80, 80)) < 1, 90),  # liver
        (wall & (from_lungs_mm < 10), 30),
        ((trunk > 0.7) & (trunk < 0.86), 50),  # muscle
    ]
    masks = [np.broadcast_to(mask, _SHAPE) for mask, _ in tissues]
    return np.select(masks, [hu for _, hu in tissues], -100).astype(np.float32)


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
