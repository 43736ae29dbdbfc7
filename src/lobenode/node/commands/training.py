"""The command that makes weights."""

import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lobenode.node import terminal
from lobenode.node.commands.options import ConfigFile, exit_status, node_config
from lobenode.pipeline.design import Design, Part, Preset
from lobenode.pipeline.engine import (
    BUNDLED_WEIGHTS,
    DeviceName,
    EngineName,
    OwnEngineName,
    find_device,
    load_engine,
)

if TYPE_CHECKING:
    from lobenode.pipeline.training.packing import Corpus


def train(
    data: Annotated[
        Path,
        typer.Option(
            envvar="LOBENODE_DATA",
            exists=True,
            help="Your cases, as a folder or a CSV table; or the project's data, or its --pack.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For weights and checkpoints.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="DIR|bundled", help="Weights to go on from.")
    ] = None,
    engine: Annotated[OwnEngineName | None, typer.Option(help="Default: all three.")] = None,
    teacher: Annotated[
        EngineName | None, typer.Option(help="Labels those of your cases that have no reference.")
    ] = None,
    most_cases: Annotated[int, typer.Option(min=1, help="Of your cases; 0.2 GB each.")] = 50,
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
    config_file: ConfigFile = None,
) -> None:
    """Make weights, or fine-tune them on your own cases. The same --out resumes."""
    from lobenode.pipeline.training import packing
    from lobenode.pipeline.training.loop import OutOfTimeError
    from lobenode.pipeline.training.recipe import ENGINE_FILES, FILES, Training

    if set(only or ()) - set(FILES):
        raise typer.BadParameter(f"the files are {', '.join(FILES)}.", param_hint="--only")
    design = Design(
        preset=preset, parts=Design().parts.union(added or ()).difference(dropped or ())
    )
    own_cases = data.suffix.lower() == ".csv" or (
        data.is_dir() and not (data / "manifest.json").is_file()
    )
    if own_cases and out.resolve() == data.resolve():
        raise typer.BadParameter("it must not be the folder of --data.", param_hint="--out")
    if teacher and not own_cases:
        raise typer.BadParameter("it labels your own cases only.", param_hint="--teacher")
    start = start or ("bundled" if own_cases else None)
    earlier = BUNDLED_WEIGHTS if start == "bundled" else Path(start) if start else None
    if earlier and earlier.resolve() == out.resolve():
        raise typer.BadParameter("it must not be the folder of --from.", param_hint="--out")
    with exit_status(), terminal.progress() as on_stage:
        if earlier and Design.read(earlier).preset is not preset:
            raise typer.BadParameter("those weights are of another preset.", param_hint="--from")
        if any(out.glob("*.pt")) and Design.read(out) != design:
            raise typer.BadParameter("it holds a run with other parts.", param_hint="--out")
        on_stage("Preparing the training data")
        if own_cases:
            from lobenode.node.cases.site_corpus import CACHE, site_corpus

            config = node_config(config_file)
            models = config.pipeline.models
            corpus: Corpus = site_corpus(
                data,
                out,
                helper=load_engine("lobeprior", device),
                teacher=teacher and load_engine(teacher, device, config.pipeline.weights, models),
                patterns=config.selection.patterns,
                most=most_cases,
                start=earlier or BUNDLED_WEIGHTS,
                say=lambda message: terminal.say(message, error=True),
            )
        else:
            corpus = _project_corpus(data, out)
        if corpus.mean_lobes is None:  # also in a packed file of own cases
            earlier = earlier or BUNDLED_WEIGHTS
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
            training.run(only or (ENGINE_FILES[engine] if engine else FILES))
        except OutOfTimeError as error:
            terminal.say(f"{error} Run the same command to go on.")
            return
        if own_cases:
            shutil.rmtree(out / CACHE)
    terminal.say(f"Weights are in {out}. Set pipeline.weights to that folder to use them.")


def _project_corpus(data: Path, out: Path) -> "Corpus":
    if data.is_file():
        from lobenode.pipeline.training.packing import unpack

        return unpack(data)
    from lobenode.pipeline.training.corpus import FolderCorpus

    return FolderCorpus(data, out / "chests")
