"""The command that scores engines and masks."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from lobenode.node import terminal
from lobenode.node.commands.options import ConfigFile, Out, engine_name, exit_status, node_config
from lobenode.node.config_section import ConfigError
from lobenode.pipeline.engine import DeviceName, OwnEngineName, load_engine


def evaluate(
    source: Annotated[
        Path, typer.Argument(exists=True, metavar="CASES", help="A CSV table, or a folder.")
    ],
    out: Out,
    engines: Annotated[
        list[str] | None,
        typer.Option("--engine", metavar="NAME[=WEIGHTS]", help="Default: the config's."),
    ] = None,
    masks: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, metavar="FOLDER", help="Another tool's masks."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Default: all that group cases.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Only this value of the column split.")] = None,
    cavity: Annotated[
        bool, typer.Option("--cavity", help="The references count effusion and pneumothorax.")
    ] = False,
    device: DeviceName | None = None,
    config_file: ConfigFile = None,
) -> None:
    """Score engines, or folders of masks, against reference outlines."""
    from lobenode.node.cases.listing import list_cases

    with exit_status():
        try:
            from lobenode.node.cases.evaluating import PAGE, SCORES, Evaluation, Method
        except ModuleNotFoundError as error:
            raise ConfigError(f"{error}. Install lobenode with its extra [evaluate].") from None
        config = node_config(config_file)
        pipeline = config.pipeline.overridden(None, device)
        if not (cases := list_cases(source, split)):
            raise ConfigError(f"{source} has no cases.")
        columns = [column.strip().lower() for column in by or ()]
        if unknown := {*columns, *["split"] * bool(split)} - set(cases[0].columns):
            raise ConfigError(f"The cases have no column '{min(unknown)}'.")

        methods = {}
        for given in engines or ([] if masks else [pipeline.engine]):
            typed, _, folder = given.partition("=")
            name = engine_name(typed)
            own = None if folder == "bundled" else Path(folder) if folder else pipeline.weights
            engine = load_engine(name, pipeline.device, own, pipeline.models)
            methods[given] = Method.of_engine(
                engine, own if name in get_args(OwnEngineName) else None, cavity=cavity
            )
        for path in masks or ():
            short = path.resolve().name
            methods[str(path) if short in methods else short] = Method.of_masks(path)

        evaluation = Evaluation(cases=cases, methods=methods)
        with terminal.progress_bar(len(cases)) as advance:
            for case in cases:
                evaluation.add(case, config.selection.patterns)
                advance("done")
        terminal.say("\n".join(evaluation.write(out, columns)).strip())
    terminal.say(f"The scores are in {out / SCORES}, and the page is {out / PAGE}", error=True)
