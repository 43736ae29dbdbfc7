"""The command that makes weights."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lobenode.node import terminal
from lobenode.node.commands.options import exit_status
from lobenode.pipeline.design import Design, Part, Preset
from lobenode.pipeline.engine import BUNDLED_WEIGHTS, DeviceName, find_device

if TYPE_CHECKING:
    from lobenode.pipeline.training.packing import Corpus


def train(
    data: Annotated[
        Path,
        typer.Option(envvar="LOBENODE_DATA", exists=True, help="A folder, or a file from --pack."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For weights and checkpoints.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="DIR|bundled", help="Weights to go on from.")
    ] = None,
    preset: Preset = Preset.COMPACT,
    added: Annotated[list[Part] | None, typer.Option("--with", help="A part to add.")] = None,
    dropped: Annotated[list[Part] | None, typer.Option("--without", help="Or leave out.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Default: all.")] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Pause after this long.")] = None,
    length: Annotated[float, typer.Option(min=0, help="A factor on the number of steps.")] = 1.0,
    pack: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only pack the data into this file.")
    ] = None,
    device: DeviceName = "auto",
) -> None:
    """Make the weights. Run it again with the same --out to resume."""
    from lobenode.pipeline.training import packing
    from lobenode.pipeline.training.loop import OutOfTimeError
    from lobenode.pipeline.training.recipe import FILES, Training

    if set(only or ()) - set(FILES):
        raise typer.BadParameter(f"the files are {', '.join(FILES)}.", param_hint="--only")
    design = Design(
        preset=preset, parts=Design().parts.union(added or ()).difference(dropped or ())
    )
    earlier = BUNDLED_WEIGHTS if start == "bundled" else Path(start) if start else None
    with exit_status(), terminal.progress() as on_stage:
        if earlier and Design.read(earlier).preset is not preset:
            raise typer.BadParameter("those weights are of another preset.", param_hint="--from")
        if any(out.glob("*.pt")) and Design.read(out) != design:
            raise typer.BadParameter("it holds a run with other parts.", param_hint="--out")
        on_stage("Preparing the training data")
        corpus = _corpus(data, out)
        if pack is not None:
            packing.pack(corpus, pack)
            terminal.say(f"{pack} holds the training data, in {pack.stat().st_size / 1e6:.0f} MB.")
            return
        training = Training(
            corpus=corpus,
            out=out,
            design=design,
            start=earlier,
            device=find_device(device),
            length=length,
            deadline=float("inf") if minutes is None else time.monotonic() + 60 * minutes,
            on_step=lambda lesson, step, loss: on_stage(
                f"Lesson '{lesson.name}': step {step} of {lesson.steps}, loss {loss:.4f}"
            ),
        )
        try:
            training.run(only or FILES)
        except OutOfTimeError as error:
            terminal.say(f"{error} Run the same command to go on.")
            return
    terminal.say(f"Weights are in {out}. Set pipeline.weights to that folder to use them.")


def _corpus(data: Path, out: Path) -> "Corpus":
    if data.is_file():
        from lobenode.pipeline.training.packing import unpack

        return unpack(data)
    from lobenode.pipeline.training.corpus import FolderCorpus

    if not (data / "manifest.json").is_file():
        raise typer.BadParameter("the folder has no manifest.json.", param_hint="--data")
    return FolderCorpus(data, out / "chests")
