import pytest
import torch
from torch.nn import functional

from lobenode.pipeline.design import Layout
from lobenode.pipeline.training.loop import Lesson, OutOfTimeError, fit
from lobenode.pipeline.unet import UNet


def sample():
    volume = torch.randn(1, 12, 12, 12)
    return volume, (volume > 0).float()


def train(checkpoint, deadline=float("inf")):
    torch.manual_seed(0)
    network, losses = UNet(Layout(inputs=1, outputs=(1,), widths=(16, 16))), []
    loss = functional.binary_cross_entropy_with_logits
    fit(
        network,
        Lesson(name="signs", sample=sample, loss=loss, steps=80, batch=4, learning_rate=0.03),
        checkpoint=checkpoint,
        device=torch.device("cpu"),
        deadline=deadline,
        on_step=lambda step, loss: losses.append(loss),
    )
    return network.state_dict(), losses


def test_a_paused_run_learns_the_same_weights(tmp_path):
    expected, losses = train(tmp_path / "whole.pt")
    assert losses[-1] < losses[0] / 2
    for step in (1, 2, 3):
        with pytest.raises(OutOfTimeError, match=f"step {step} of 80"):
            train(tmp_path / "paused.pt", deadline=0)
    resumed, losses = train(tmp_path / "paused.pt")
    assert len(losses) == 77
    assert all(torch.equal(resumed[key], value) for key, value in expected.items())
