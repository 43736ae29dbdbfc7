import os

import numpy as np
import pytest

from lobenode.dicom_io.forking import fill_in_processes


@pytest.mark.parametrize("children_die", [False, True])
def test_each_plane_is_filled_in_its_place_or_named_as_lost(monkeypatch, children_die):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(3))
    planes, parent = np.zeros((50, 3, 5), np.int16), os.getpid()

    def fill(index, plane):
        if children_die and os.getpid() != parent and index % 10 == 0:
            os._exit(1)
        plane[:] = -index
        return index % 7 > 0

    filled = fill_in_processes(planes, range(50)[::-1], fill)
    assert filled == {index for index in range(50) if index % 7}
    assert all((planes[index] == -index).all() for index in filled)
