"""Coarse deformable registration, by DIPY."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def register(
    fixed: ArrayLike, moving: ArrayLike, iterations: Sequence[int] = (30, 15, 4)
) -> NDArray[np.float32]:
    """For each voxel of `fixed`, the z, y and x of its match in `moving`, of the same shape."""
    from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
    from dipy.align.metrics import SSDMetric

    syn = SymmetricDiffeomorphicRegistration(
        SSDMetric(3, smooth=4, inner_iter=3), level_iters=list(iterations), inv_iter=3
    )
    syn.verbosity = 0
    steps = syn.optimize(np.asarray(fixed), np.asarray(moving)).get_forward_field()
    return np.asarray(np.indices(steps.shape[:3]) + np.moveaxis(steps, -1, 0), np.float32)
