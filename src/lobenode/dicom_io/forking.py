"""Fills a volume's planes on several cores. The decoders hold the GIL, so threads gain nothing."""

import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

Fill = Callable[[int, NDArray[np.int16]], bool]
"""Writes the plane of that index into the array, and says whether it could."""

_MOST_PROCESSES = 8
_FEWEST_PLANES_EACH = 16


def fill_in_processes(planes: NDArray[np.int16], order: Sequence[int], fill: Fill) -> set[int]:
    """Gives the indices that were filled.

    A forked child needs no imports and no task, and ends by itself even if this process is killed.
    """
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(order) // _FEWEST_PLANES_EACH)
    own, *shares = (part.tolist() for part in np.array_split(order, max(1, count)))
    children = []
    with ExitStack() as waiting:
        for share in shares:
            theirs = _shared((len(share), *planes.shape[1:]))
            done = _shared((len(share),))
            if (pid := os.fork()) == 0:
                try:
                    for place, index in enumerate(share):
                        done[place] = fill(index, theirs[place])
                finally:
                    os._exit(0)
            waiting.callback(os.waitpid, pid, 0)
            children.append((share, theirs, done))
        filled = {index for index in own if fill(index, planes[index])}
    for share, theirs, done in children:
        for place, index in enumerate(share):
            if done[place]:
                planes[index] = theirs[place]
            if done[place] or fill(index, planes[index]):  # so that an error is raised here
                filled.add(index)
    return filled


def _shared(shape: tuple[int, ...]) -> NDArray[np.int16]:
    return np.frombuffer(mmap.mmap(-1, 2 * int(np.prod(shape))), np.int16).reshape(shape)
