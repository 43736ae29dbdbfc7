"""The training loop: seeded, resumable, and able to stop at a deadline."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from lobenode.pipeline.unet import channels_last, fastest_dtype

_CHECKPOINT_STEPS = 100


class OutOfTimeError(Exception):
    """The deadline passed; the checkpoint holds all that was learnt."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Lesson:
    name: str
    sample: Callable[[], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    steps: int
    batch: int
    learning_rate: float = 4e-3
    prepare: Callable[[int], None] = lambda step: None


def fit(
    network: nn.Module,
    lesson: Lesson,
    *,
    checkpoint: Path,
    device: torch.device,
    deadline: float,
    on_step: Callable[[int, float], None],
) -> None:
    channels_last(network).to(device).train()
    # Muon takes matrices only. These views share their storage with the kernels that are 3 wide.
    kernels = [p for p in network.parameters() if set(p.shape[2:]) == {3}]
    matrices = [nn.Parameter(_as_matrix(kernel.data)) for kernel in kernels]
    others = [p for p in network.parameters() if set(p.shape[2:]) != {3}]
    optimisers = [
        torch.optim.Muon(matrices, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.0),
    ]
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        network.load_state_dict(saved["network"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        done = saved["step"]

    dtype = fastest_dtype(device)
    for step in range(done + 1, lesson.steps + 1):
        with device:
            lesson.prepare(step)
            torch.manual_seed(zlib.crc32(f"{lesson.name} {step}".encode()))
            samples = [lesson.sample() for _ in range(lesson.batch)]
        inputs, targets = (torch.stack(part) for part in zip(*samples, strict=True))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network(inputs.to(dtype))
        loss = lesson.loss(logits.float(), targets)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
        for kernel, matrix in zip(kernels, matrices, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        rate = lesson.learning_rate * min(1, step / 30, 1.6 * (1.01 - step / lesson.steps))
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        on_step(step, loss.item())

        late = time.monotonic() > deadline and step < lesson.steps
        if late or step % _CHECKPOINT_STEPS == 0 or step == lesson.steps:
            partial = checkpoint.with_suffix(".partial")
            states = [optimiser.state_dict() for optimiser in optimisers]
            saved = {"network": network.state_dict(), "optimisers": states, "step": step}
            torch.save(saved, partial)
            partial.replace(checkpoint)
        if late:
            raise OutOfTimeError(f"Stopped at step {step} of {lesson.steps} of '{lesson.name}'.")


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
