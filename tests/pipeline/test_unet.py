import pytest
import torch

from lobenode.pipeline.design import Design, Part
from lobenode.pipeline.unet import UNet, fuse_normalisation

LAYOUTS = Design(parts=frozenset(Part)).layouts


@pytest.mark.parametrize("name", LAYOUTS)
def test_fusing_the_normalisation_changes_nothing_at_any_size(name):
    torch.manual_seed(0)
    layout = LAYOUTS[name]
    network, batch = UNet(layout), torch.randn(2, layout.inputs, 19, 22, 17)
    with torch.no_grad():
        network(3 * batch + 1)
        expected = network.eval()(batch)
        fuse_normalisation(network)
        assert expected.shape == (2, sum(layout.outputs), 19, 22, 17)
        assert torch.allclose(network(batch), expected, atol=1e-4)
