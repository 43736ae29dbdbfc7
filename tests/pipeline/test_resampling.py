import torch
from hypothesis import given
from hypothesis import strategies as st

from lobenode.pipeline.resampling import Grid, bounding_box, regrid, resize


def ramp(grid):
    z, y, x = (
        corner + (torch.arange(size) + 0.5) * mm
        for size, mm, corner in zip(grid.shape, grid.spacing_mm, grid.corner_mm, strict=True)
    )
    return z[:, None, None] - 2 * y[:, None] + 3 * x


@given(
    spacing_mm=st.tuples(*[st.floats(0.8, 3)] * 3),
    target_mm=st.floats(0.6, 4),
    starts=st.tuples(*[st.integers(4, 9)] * 3),
)
def test_a_point_stays_where_it_is(spacing_mm, target_mm, starts):
    old = Grid((30, 32, 34), spacing_mm)
    new = old.cropped(tuple(slice(start, start + 16) for start in starts)).at(target_mm)
    eighth_voxel = sum(slope * mm / 8 for slope, mm in enumerate(spacing_mm, 1))
    assert torch.allclose(regrid(ramp(old), old, new), ramp(new), atol=eighth_voxel)
    assert old.box_of(new) == tuple(slice(start, start + 16) for start in starts)


@given(shape=st.tuples(*[st.integers(1, 20)] * 3))
def test_shrinking_keeps_the_mean(shape):
    volume = torch.rand(20, 21, 22, generator=torch.Generator().manual_seed(0))
    assert torch.isclose(resize(volume, shape).mean(), volume.mean(), atol=1e-5)


def test_past_the_edges_is_zero():
    mask = torch.ones(4, 5, 6, dtype=torch.bool)
    grid = Grid((4, 5, 6))
    padded = regrid(mask, grid, grid.cropped(bounding_box(mask, 2)))
    assert torch.equal(padded, torch.nn.functional.pad(mask.float(), [2] * 6))
